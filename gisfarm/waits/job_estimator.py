"""Learns how long each class of jobs waits in one queue, and scores what it has published.

A class's wait is a weighted mean of the queue's estimate and of three witnesses, each of which
counts as far as it has seen jobs:

- the jobs of this class that met the same backlog of their class;
- the jobs of this class that met as many waiting jobs in the whole queue;
- the jobs of any class that met the same backlog of their class, and as many waiting jobs of it.
  This one only fills in for what the first lacks.
"""

from __future__ import annotations

import math
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, Optional

from gisfarm.frozen import field, mutable
from gisfarm.model.waits import LONGEST_WAIT_SECONDS, PERIOD_SECONDS, DayScore
from gisfarm.waits.estimator import (
    BLIND_AFTER_SECONDS,
    BOUND_QUANTILE,
    LEAST_WAIT_SECONDS,
    ONE_JOB,
    Estimate,
    Estimator,
    Start,
    bursts_of,
    level_of,
)
from gisfarm.waits.table import JobClass, class_of, classes_around, look_up, settled

DAY_SECONDS = 86400
SCORED_DAYS = 30

_BINS_PER_DOUBLING = 4
# A witness's weights are halved when they pass this, so that old waits fade.
_MEMORY = 300 * ONE_JOB
# A witness that has seen this many jobs has a say of a half, and one that has seen many of 1.
_FAMILIAR_JOBS = 20
_SAY_OF_THE_QUEUE = 0.2
# While a backlog grows, its longest waits have not ended, and so are not yet learnt.
_LEAST_BOUND_IN_BACKLOGS = 3
# How far one job that misses its bound raises the logarithm of later bounds, and the limit of that.
_CORRECTION_STEP = 0.01
_LARGEST_CORRECTION = math.log(4)


class Witness:
    """The waits of the jobs that met one situation. Bin 0 has those of up to a minute."""

    __slots__ = ("_testimony", "weights")

    def __init__(self, weights: list[int] | None = None) -> None:
        self.weights = weights or []
        self._testimony: tuple[float, float, float] | None = None

    def add(self, position: int, weight: int) -> None:
        if position >= len(self.weights):
            self.weights += [0] * (position + 1 - len(self.weights))
        self.weights[position] += weight
        if sum(self.weights) > _MEMORY:
            self.weights = [old // 2 for old in self.weights]
        self._testimony = None

    def testimony(self) -> tuple[float, float, float]:
        """Its say and, multiplied by that, the position of its median and its bound in seconds."""
        if self._testimony is None:
            sums = list(accumulate(self.weights))
            say = sums[-1] / (sums[-1] + _FAMILIAR_JOBS * ONE_JOB)
            median = max(0, bisect_left(sums, sums[-1] / 2) - 0.5)
            bound = _seconds(bisect_left(sums, sums[-1] * BOUND_QUANTILE))
            self._testimony = say, say * median, say * bound
        return self._testimony


_NOBODY = Witness([0])


class Promise(NamedTuple):
    """The bound that stood for a class when jobs of it arrived, and the levels that they met."""

    bound_seconds: int
    backlog: int
    line: int
    crowd: int


@mutable
class ClassMemory:
    starts: int = 0
    # The latest submit time of a job that has started: older jobs have been overtaken.
    front: int = 0
    by_backlog: dict[int, Witness] = field(default_factory=dict)
    by_crowd: dict[int, Witness] = field(default_factory=dict)
    # From when each promise stood. None: nothing was published.
    promise_times: list[int] = field(default_factory=list)
    promises: list[Optional[Promise]] = field(default_factory=list)

    def note(self, since: int, promise: Promise | None) -> None:
        if not self.promises or self.promises[-1] != promise:
            self.promise_times.append(since)
            self.promises.append(promise)


class Line(NamedTuple):
    """The waiting jobs of a class."""

    jobs: int
    # The submit time of the oldest that no later job of the class has overtaken.
    head: Optional[int]

    def backlog_seconds(self, now: int) -> int:
        return 0 if self.head is None else max(0, now - self.head)


_NO_LINE = Line(0, None)


@mutable
class JobEstimator:
    # Everything before this instant has been observed.
    seen_until: int | None = None
    classes: dict[JobClass, ClassMemory] = field(default_factory=dict)
    # By the levels of a class's backlog and line.
    pooled: dict[tuple[int, int], Witness] = field(default_factory=dict)
    # By the class of GPUs and of CPUs, the logarithm of the factor on its bounds.
    corrections: dict[tuple[int, int], float] = field(default_factory=dict)
    # By the number of the day, how many of the jobs that started were covered, and how many in all.
    scores: dict[int, list[int]] = field(default_factory=dict)
    # Jobs that came before this met a replay's bounds, which were never published.
    scored_from: int = 0

    # The table, and when and from what it was made.
    table: dict[JobClass, Estimate] = field(default_factory=dict)
    made_at: int = 0
    lines: dict[JobClass, Line] = field(default_factory=dict)
    # When the backlogs will have grown so far that it is made again, though nothing happens.
    due: int | None = None
    # What was published in its place, where known facts overrode it. The caller sets this.
    overridden: dict[JobClass, Estimate] = field(default_factory=dict)

    @property
    def starts(self) -> int:
        return sum(one.starts for one in self.classes.values())

    def knows_backlogs(self, job_class: JobClass) -> bool:
        """Whether a job of this class that met a backlog has started."""
        return job_class in self.classes and any(self.classes[job_class].by_backlog)

    def day_scores(self) -> tuple[DayScore, ...]:
        return tuple(
            DayScore(time.strftime("%Y-%m-%d", time.gmtime(day * DAY_SECONDS)), *counts)
            for day, counts in sorted(self.scores.items())
        )

    def observe(
        self,
        now: int,
        started: Mapping[JobClass, Sequence[Start]],
        waiting: Mapping[JobClass, Sequence[int]],
        queue: Estimator,
    ) -> None:
        """Take in the starts since `seen_until`, and the sorted submit times of waiting jobs.

        No sequence is empty, and `queue` has observed the same.
        """
        known = len(self.classes)
        for job_class, starts in started.items():
            self._note_arrival(job_class, max(starts).submit_time)
        for job_class, submit_times in waiting.items():
            self._note_arrival(job_class, submit_times[-1])
        for job_class in sorted(started):
            self._learn(job_class, started[job_class], waiting.get(job_class, ()))
        lines = {}
        for job_class, submit_times in waiting.items():
            jobs, head = len(submit_times), bisect_left(submit_times, self.classes[job_class].front)
            lines[job_class] = Line(jobs, submit_times[head] if head < jobs else None)
        if not self.table or len(self.classes) > known:
            grid = classes_around(*self.classes or [class_of(None, None, None)])
        elif started or lines != self.lines or (self.due is not None and now >= self.due):
            grid = list(self.table)
        else:
            grid = []
        if grid:
            self.made_at, self.lines = now, lines
            self.table = self._new_table(grid, queue.estimate())
            ages = [line.backlog_seconds(now) for line in lines.values() if line.head is not None]
            self.due = now + max(PERIOD_SECONDS, min(ages) // 4) if ages else None
        self.seen_until = now

    def lean_on(self, queue: Estimator) -> None:
        """Make the table afresh, with another estimator of the queue."""
        grid, self.table = list(self.table), {}
        self.table = self._new_table(grid, queue.estimate())

    def forget(self, waiting: Mapping[JobClass, Sequence[int]]) -> None:
        """Keep only recent scores, and the promises that were made to jobs which still wait."""
        for job_class, own in self.classes.items():
            submit_times = waiting.get(job_class, ())
            edges = [bisect_left(submit_times, since) for since in own.promise_times]
            edges.append(len(submit_times))
            kept = [index for index in range(len(own.promises)) if edges[index] < edges[index + 1]]
            own.promise_times = [own.promise_times[index] for index in kept]
            own.promises = [own.promises[index] for index in kept]
        today = (self.seen_until or 0) // DAY_SECONDS
        self.scores = {day: one for day, one in self.scores.items() if day > today - SCORED_DAYS}

    def _note_arrival(self, job_class: JobClass, latest_submit_time: int) -> None:
        if (own := self.classes.get(job_class)) is None:
            own = self.classes[job_class] = ClassMemory()
        if self.seen_until is None or latest_submit_time < self.seen_until:
            return
        bound = look_up(self.overridden or self.table, job_class).bound_seconds
        line = self.lines.get(job_class, _NO_LINE)
        own.note(self.seen_until, Promise(bound, *self._levels(line), self._crowd()))
        if latest_submit_time >= self.seen_until + BLIND_AFTER_SECONDS:
            own.note(self.seen_until + BLIND_AFTER_SECONDS, None)

    def _levels(self, line: Line) -> tuple[int, int]:
        return level_of(line.backlog_seconds(self.made_at)), level_of(line.jobs, 1)

    def _crowd(self) -> int:
        return level_of(sum(line.jobs for line in self.lines.values()), 1)

    def _learn(self, job_class: JobClass, starts: Sequence[Start], waiting: Sequence[int]) -> None:
        own, correction = self.classes[job_class], self.corrections.get(job_class[:2], 0.0)
        own.starts += len(starts)
        own.front = max(own.front, max(starts).submit_time)
        bursts = bursts_of(starts, waiting)
        weights: Counter[tuple[Promise, int]] = Counter()
        for submit_time, start_time in sorted(starts):
            index = bisect_right(own.promise_times, submit_time) - 1
            if index < 0 or (promise := own.promises[index]) is None:
                continue
            # Jobs that arrive together share one fate, so their weight grows as the root of n.
            weight = bursts[submit_time // PERIOD_SECONDS] ** -0.5
            wait = start_time - submit_time
            weights[promise, math.ceil(_position(wait))] += math.ceil(ONE_JOB * weight)
            is_covered = wait <= promise.bound_seconds
            correction += _CORRECTION_STEP * weight * (BOUND_QUANTILE - is_covered)
            if submit_time >= self.scored_from:
                score = self.scores.setdefault(start_time // DAY_SECONDS, [0, 0])
                score[0] += is_covered
                score[1] += 1
        self.corrections[job_class[:2]] = min(
            max(correction, -_LARGEST_CORRECTION), _LARGEST_CORRECTION
        )
        for (promise, position), total in weights.items():
            own.by_backlog.setdefault(promise.backlog, Witness()).add(position, total)
            own.by_crowd.setdefault(promise.crowd, Witness()).add(position, total)
            self.pooled.setdefault((promise.backlog, promise.line), Witness()).add(position, total)

    def _new_table(self, grid: Sequence[JobClass], queue: Estimate) -> dict[JobClass, Estimate]:
        table, crowd, unseen = {}, self._crowd(), ClassMemory()
        factors = {size: math.exp(value) for size, value in self.corrections.items()}
        raw: dict[tuple[int, int, int], tuple[float, float]] = {}
        for job_class in grid:
            own, line = self.classes.get(job_class, unseen), self.lines.get(job_class)
            backlog = line.backlog_seconds(self.made_at) if line else 0
            levels = self._levels(line) if line else (0, 0)
            say, position, bound = own.by_backlog.get(levels[0], _NOBODY).testimony()
            others = (own.by_crowd.get(crowd), 1), (self.pooled.get(levels), 1 - say)
            for witness, share in others:
                if witness:
                    its_say, its_position, its_bound = witness.testimony()
                    say += share * its_say
                    position += share * its_position
                    bound += share * its_bound
            say += _SAY_OF_THE_QUEUE
            position += _SAY_OF_THE_QUEUE * _position(max(queue.median_seconds, backlog))
            bound += _SAY_OF_THE_QUEUE * queue.bound_seconds
            # Up to a first bin's middle, the median is in the bin that means no wait.
            median = _seconds(position / say) if line or position > say / 2 else 0
            bound = max(
                bound / say * factors.get(job_class[:2], 1),
                _LEAST_BOUND_IN_BACKLOGS * backlog,
                LEAST_WAIT_SECONDS,
            )
            if own.starts < _FAMILIAR_JOBS:
                # Until it shows otherwise, a class waits as long as its smaller neighbours.
                gpus, cpus, span = job_class
                for near in (gpus - 1, cpus, span), (gpus, cpus - 1, span), (gpus, cpus, span - 1):
                    if smaller := raw.get(near):
                        median, bound = max(median, smaller[0]), max(bound, smaller[1])
            raw[job_class] = median, bound
            table[job_class] = settled(self.table.get(job_class), median, max(median, bound))
        return table


def _position(seconds: int) -> float:
    if seconds <= LEAST_WAIT_SECONDS:
        return 0
    return _BINS_PER_DOUBLING * math.log2(min(seconds, LONGEST_WAIT_SECONDS) / LEAST_WAIT_SECONDS)


def _seconds(position: float) -> float:
    return LEAST_WAIT_SECONDS * math.pow(2, position / _BINS_PER_DOUBLING)
