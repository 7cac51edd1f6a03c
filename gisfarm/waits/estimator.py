"""Learns how long the jobs of one queue wait, given the backlog that they met.

The backlog is the age of the oldest waiting job that no later job has overtaken. The plain age
of the oldest job would not do: some jobs sit for weeks while the rest flow past them.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from gisfarm.frozen import field, mutable
from gisfarm.model.waits import PERIOD_SECONDS

# What is published at the least while jobs wait, so that a backlog never reads as "no wait".
LEAST_WAIT_SECONDS = 60
BOUND_QUANTILE = 0.95

_BINS_PER_DOUBLING = 4
# Weights are whole numbers, so that a stored estimator goes on exactly as it would have.
ONE_JOB = 1000
# The weights of a level are halved when they pass this, so that old waits fade.
_MEMORY = 1000 * ONE_JOB
# A backlog that was seen longer ago than this says nothing about what a job met.
BLIND_AFTER_SECONDS = 2 * 3600
_UNSEEN = -1


class Estimate(NamedTuple):
    median_seconds: int
    bound_seconds: int


class Start(NamedTuple):
    submit_time: int
    start_time: int


@mutable
class Estimator:
    # Everything before this instant has been observed.
    seen_until: int | None = None
    starts: int = 0
    # The latest submit time of a job that has started: older jobs have been overtaken.
    front: int = 0
    backlog_seconds: int = 0
    has_waiting_jobs: bool = False
    # When the backlog's level changed, and to what.
    level_times: list[int] = field(default_factory=list)
    levels: list[int] = field(default_factory=list)
    # For each level, the weight of each bin of waits.
    histograms: dict[int, dict[int, int]] = field(default_factory=dict)

    def observe(self, now: int, started: Sequence[Start], waiting: Sequence[int]) -> None:
        """Take in the starts since `seen_until`, and the sorted submit times of waiting jobs."""
        if self.seen_until is not None and now - self.seen_until > BLIND_AFTER_SECONDS:
            self._note_level(self.seen_until + BLIND_AFTER_SECONDS, _UNSEEN)
        if started:
            self._learn(started, waiting)
        head = bisect_left(waiting, self.front)
        self.backlog_seconds = max(0, now - waiting[head]) if head < len(waiting) else 0
        self.has_waiting_jobs = bool(waiting)
        self._note_level(now, level_of(self.backlog_seconds))
        self.seen_until = now

    def estimate(self) -> Estimate:
        """The wait of a job submitted now."""
        backlog = self.backlog_seconds
        weights = Counter(self.histograms.get(level_of(backlog), {}))
        # Two made-up jobs speak for a level that has seen few real ones.
        weights[_bin(backlog)] += ONE_JOB
        weights[_bin(4 * backlog)] += ONE_JOB
        bins = sorted(weights.items())
        median = round(_seconds(_quantile(bins, 0.5) - 0.5))
        if self.has_waiting_jobs:
            median = max(median, LEAST_WAIT_SECONDS)
        bound = math.ceil(_seconds(_quantile(bins, BOUND_QUANTILE)))
        # While a backlog grows, its longest waits have not ended, and so are not yet learnt.
        return Estimate(median, max(median, bound, 2 * backlog))

    def forget_levels(self, waiting: Sequence[int]) -> None:
        """Keep only the present level and those that a waiting job has met."""
        edges = [bisect_left(waiting, time) for time in self.level_times] + [len(waiting) + 1]
        kept = [index for index in range(len(self.levels)) if edges[index] < edges[index + 1]]
        self.level_times = [self.level_times[index] for index in kept]
        self.levels = [self.levels[index] for index in kept]

    def _note_level(self, time: int, level: int) -> None:
        if not self.levels or self.levels[-1] != level:
            self.level_times.append(time)
            self.levels.append(level)

    def _learn(self, started: Sequence[Start], waiting: Sequence[int]) -> None:
        bursts = bursts_of(started, waiting)
        for submit_time, start_time in sorted(started, key=itemgetter(1, 0)):
            # Jobs that arrive together share one fate, so their weight grows as the root of n.
            period = submit_time // PERIOD_SECONDS
            weight = math.ceil(ONE_JOB / bursts[period] ** 0.5)
            bursts[period] -= 1
            self._add(submit_time, start_time - submit_time, weight)
        self.front = max(self.front, max(started).submit_time)
        self.starts += len(started)

    def _add(self, submit_time: int, wait_seconds: int, weight: int) -> None:
        index = bisect_right(self.level_times, submit_time) - 1
        if index < 0 or (level := self.levels[index]) == _UNSEEN:
            return
        histogram = self.histograms.setdefault(level, {})
        position = _bin(wait_seconds)
        histogram[position] = histogram.get(position, 0) + weight
        if sum(histogram.values()) > _MEMORY:
            self.histograms[level] = {key: old // 2 for key, old in histogram.items() if old > 1}


def level_of(amount: int, unit: int = PERIOD_SECONDS) -> int:
    """0 for nothing, 1 for up to a unit, and one more each time that it trebles."""
    level, reach = 0, 0
    while amount > reach:
        level, reach = level + 1, 3 * reach or unit
    return level


def _bin(seconds: int) -> int:
    return math.ceil(_BINS_PER_DOUBLING * math.log2(1 + seconds))


def _seconds(position: float) -> float:
    return max(0.0, math.pow(2, position / _BINS_PER_DOUBLING) - 1)


def _quantile(bins: list[tuple[int, int]], fraction: float) -> int:
    remaining = fraction * sum(weight for _, weight in bins)
    for position, weight in bins:
        remaining -= weight
        if remaining <= 0:
            return position
    return bins[-1][0]


def bursts_of(started: Sequence[Start], waiting: Sequence[int]) -> dict[int, int]:
    """For each period in which one of the started jobs came, those and the ones that still wait."""
    bursts: dict[int, int] = {}
    for submit_time, _ in started:
        if (period := submit_time // PERIOD_SECONDS) not in bursts:
            opening = period * PERIOD_SECONDS
            first = bisect_left(waiting, opening)
            bursts[period] = bisect_left(waiting, opening + PERIOD_SECONDS, first) - first
        bursts[period] += 1
    return bursts
