"""Scores each job on the last value that would have been published before it was submitted."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from statistics import median
from typing import NamedTuple

from gisfarm.waits.estimator import BOUND_QUANTILE, PERIOD_SECONDS, Estimator
from gisfarm.waits.replay import PastJob, Poll, poll_before, polls

ESTIMATOR = "gisfarm"
WARM_UP_STARTS = 100
_HIT_SECONDS = 300
_LONG_SECONDS = 600
_WINDOW = 1000


class Forecast(NamedTuple):
    """The values of one poll by method, and the waits of the jobs submitted before the next."""

    time: int
    points: dict[str, float]
    bounds: dict[str, float]
    waits: list[int]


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


def forecasts(jobs: Sequence[PastJob]) -> Iterator[Forecast]:
    """Replay one queue."""
    waits_by_poll: dict[int, list[int]] = defaultdict(list)
    for job in jobs:
        if job.ran:
            waits_by_poll[poll_before(job.submit_time)].append(job.wait_seconds)
    # A poll with no job to come and none just gone would change nothing, and is left out.
    instants = {poll_before(job.submit_time) for job in jobs}
    instants |= {poll_before(job.leave_time) + PERIOD_SECONDS for job in jobs}
    estimator, baselines = Estimator(), Baselines()
    for poll in polls(jobs, instants):
        estimator.observe(*poll)
        baselines.observe(poll)
        if estimator.starts >= WARM_UP_STARTS and poll.now in waits_by_poll:
            median, bound = estimator.estimate()
            yield Forecast(
                poll.now,
                {ESTIMATOR: median, **baselines.points()},
                {ESTIMATOR: bound, **baselines.bounds()},
                waits_by_poll[poll.now],
            )


def score(made: Iterable[Forecast]) -> dict[str, Score]:
    """Each method's score, the estimator's first. Empty if no job could be scored."""
    scores: dict[str, Score] = defaultdict(Score)
    for forecast in made:
        for method, point in forecast.points.items():
            scores[method].add_point(point, forecast.waits)
        for method, bound in forecast.bounds.items():
            scores[method].add_bound(bound, forecast.waits)
    return dict(scores)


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
