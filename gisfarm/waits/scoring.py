"""Scores each job on the last value that would have been published before it was submitted."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from statistics import median
from typing import NamedTuple

from gisfarm.model.waits import PERIOD_SECONDS
from gisfarm.waits.estimator import BOUND_QUANTILE, Estimate
from gisfarm.waits.job_estimator import JobEstimator
from gisfarm.waits.memory import QueueMemory
from gisfarm.waits.replay import PastJob, Poll, Replay, poll_before
from gisfarm.waits.table import look_up

ESTIMATOR = "gisfarm"
WARM_UP_STARTS = 100
_HIT_SECONDS = 300
_LONG_SECONDS = 600
_WINDOW = 1000
_LARGE_SHARE = 0.1


class Forecast(NamedTuple):
    """The values of one poll by method, and the waits of the jobs submitted before the next."""

    time: int
    points: dict[str, float]
    bounds: dict[str, float]
    waits: list[int]
    # For each of those jobs, its CPUs and what the table told it.
    told: list[tuple[int, Estimate]]


@dataclass
class Score:
    """Sums for one method. The figures are None where there is nothing to divide by."""

    points: int = 0
    hits: int = 0
    long_waits: int = 0
    long_hits: int = 0
    bounds: int = 0
    covered: int = 0
    seconds_to_spare: float = 0
    seconds_over: float = 0

    def add_point(self, point: float, waits: Sequence[int]) -> None:
        self.points += len(waits)
        for wait in waits:
            hit = abs(point - wait) <= _HIT_SECONDS or wait / 2 <= point <= 2 * wait
            self.hits += hit
            if wait > _LONG_SECONDS:
                self.long_waits += 1
                self.long_hits += hit

    def add_bound(self, bound: float, waits: Sequence[int]) -> None:
        self.bounds += len(waits)
        for wait in waits:
            if wait <= bound:
                self.covered += 1
                self.seconds_to_spare += bound - wait
            else:
                self.seconds_over += wait - bound

    def figures(self) -> dict[str, float | None]:
        loss = BOUND_QUANTILE * self.seconds_over + (1 - BOUND_QUANTILE) * self.seconds_to_spare
        return {
            "hit": _ratio(self.hits, self.points),
            "hit_long": _ratio(self.long_hits, self.long_waits),
            "coverage": _ratio(self.covered, self.bounds),
            "pinball_minutes": _ratio(loss / 60, self.bounds),
        }


@dataclass
class Scores:
    # Of the figures for the queue as a whole, by method, the estimator's first.
    methods: dict[str, Score] = field(default_factory=lambda: defaultdict(Score))
    # Of the table, and of the table by the CPUs that jobs asked for.
    job: Score = field(default_factory=Score)
    by_cpus: dict[int, Score] = field(default_factory=lambda: defaultdict(Score))

    def job_figures(self) -> dict[str, float | None]:
        return {**self.job.figures(), "coverage_large": self._coverage_of_large_jobs()}

    def _coverage_of_large_jobs(self) -> float | None:
        """Where jobs of one size straddle the edge of the tenth, they count in proportion."""
        large = room = _LARGE_SHARE * self.job.bounds
        covered = 0.0
        for _, one in sorted(self.by_cpus.items(), reverse=True):
            covered += min(room, one.bounds) * one.covered / one.bounds
            room -= min(room, one.bounds)
        return min(1, covered / large) if large else None


def forecasts(jobs: Sequence[PastJob]) -> Iterator[Forecast]:
    """Replay one queue."""
    arrivals: dict[int, list[PastJob]] = defaultdict(list)
    for job in jobs:
        if job.ran:
            arrivals[poll_before(job.submit_time)].append(job)
    memory, baselines, replay = QueueMemory(), Baselines(), Replay(jobs)
    estimator, job_estimator = memory.estimator, memory.by_job
    for now in _instants(jobs, job_estimator):
        poll = replay.poll(now)
        memory.observe(poll)
        baselines.observe(poll)
        if estimator.starts >= WARM_UP_STARTS and now in arrivals:
            median, bound = estimator.estimate()
            yield Forecast(
                now,
                {ESTIMATOR: median, **baselines.points()},
                {ESTIMATOR: bound, **baselines.bounds()},
                [job.wait_seconds for job in arrivals[now]],
                [(job.cpus, look_up(job_estimator.table, job.job_class)) for job in arrivals[now]],
            )


def _instants(jobs: Sequence[PastJob], job_estimator: JobEstimator) -> Iterator[int]:
    """The periodic polls, but for those that no job meets and that would change nothing."""
    before = {poll_before(job.submit_time) for job in jobs}
    after = {
        time + PERIOD_SECONDS for time in (*before, *(poll_before(j.leave_time) for j in jobs))
    }
    for instant in sorted(before | after):
        while (due := job_estimator.due) is not None and due <= instant - PERIOD_SECONDS:
            yield poll_before(due - 1) + PERIOD_SECONDS
        yield instant


def score(made: Iterable[Forecast]) -> Scores:
    scores = Scores()
    for forecast in made:
        for method, point in forecast.points.items():
            scores.methods[method].add_point(point, forecast.waits)
        for method, bound in forecast.bounds.items():
            scores.methods[method].add_bound(bound, forecast.waits)
        for wait, (cpus, estimate) in zip(forecast.waits, forecast.told):
            scores.job.add_point(estimate.median_seconds, (wait,))
            for one in scores.job, scores.by_cpus[cpus]:
                one.add_bound(estimate.bound_seconds, (wait,))
    return scores


def _ratio(part: float, whole: int) -> float | None:
    return part / whole if whole else None


class Baselines:
    """Simple estimates that the estimator is scored against."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque()
        self._sorted: list[int] = []
        self._oldest_age = 0

    def observe(self, poll: Poll) -> None:
        for submit_time, start_time in sorted(poll.started, key=itemgetter(1, 0)):
            self._recent.append(start_time - submit_time)
            insort(self._sorted, start_time - submit_time)
            if len(self._recent) > _WINDOW:
                del self._sorted[bisect_left(self._sorted, self._recent.popleft())]
        self._oldest_age = poll.now - poll.waiting[0] if poll.waiting else 0

    def points(self) -> dict[str, float]:
        return {
            "zero": 0,
            "last_wait": self._recent[-1],
            "median_of_20": median(islice(reversed(self._recent), 20)),
            "oldest_age": self._oldest_age,
            "lesser_of_both": min(self._recent[-1], self._oldest_age),
        }

    def bounds(self) -> dict[str, float]:
        return {"rolling_quantile": self._sorted[math.ceil(BOUND_QUANTILE * len(self._sorted)) - 1]}
