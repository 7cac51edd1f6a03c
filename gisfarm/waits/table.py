"""The classes of jobs, and the table that gives each class its wait."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from gisfarm.model.waits import Span, WaitRow
from gisfarm.waits.estimator import Estimate

# The upper ends of the classes. One more class has all that lies beyond.
_GPU_ENDS = (0, 1, 4)
_CPU_ENDS = tuple(4**power for power in range(8))
_TIME_ENDS = tuple(1800 * 4**power for power in range(4))
# A published wait stands until the estimate differs by this factor.
_WEIGHTY = 1.25
_KEPT_BITS = 4


class JobClass(NamedTuple):
    """Each is a position among the ends above."""

    gpus: int
    cpus: int
    time: int

    @property
    def least_gpus(self) -> int:
        return _span(_GPU_ENDS, self.gpus, self.gpus).least

    @property
    def least_cpus(self) -> int:
        return max(1, _span(_CPU_ENDS, self.cpus, self.cpus).least)


# It has every class between its first and its last, in order.
Table = Mapping[JobClass, Estimate]


@lru_cache(maxsize=4096)
def class_of(cpus: int | None, gpus: int | None, seconds: int | None) -> JobClass:
    """A job that states no time is among the longest."""
    sizes = (_GPU_ENDS, gpus or 0), (_CPU_ENDS, cpus or 1), (_TIME_ENDS, seconds or math.inf)
    return JobClass(*(sum(size > end for end in ends) for ends, size in sizes))


def classes_around(*classes: JobClass) -> list[JobClass]:
    """These, all that are narrower or of a time between theirs, and those a step wider."""
    gpus, cpus, times = zip(*classes)
    widest = min(max(gpus) + any(gpus), len(_GPU_ENDS)), min(max(cpus) + 1, len(_CPU_ENDS))
    return classes_between(JobClass(0, 0, min(times)), JobClass(*widest, max(times)))


def classes_between(first: JobClass, last: JobClass) -> list[JobClass]:
    ranges = (range(low, high + 1) for low, high in zip(first, last))
    return list(itertools.starmap(JobClass, itertools.product(*ranges)))


def look_up(table: Table, wanted: JobClass) -> Estimate:
    """A class beyond the table has the wait of the nearest in it."""
    if found := table.get(wanted):
        return found
    first, *_, last = table
    return table[JobClass(*map(min, map(max, wanted, first), last))]


def settled(old: Estimate | None, median: float, bound: float) -> Estimate:
    """The estimate, rounded, with each figure left as it was unless it has moved far."""
    if old is None:
        return Estimate(rounded(median), rounded(max(median, bound)))
    kept_median, kept_bound = old
    if not kept_median / _WEIGHTY - 60 < median < kept_median * _WEIGHTY + 60:
        kept_median = rounded(median)
    elif (median < 60) != (kept_median == 0):
        # Whether there is a wait at all is always of weight.
        kept_median = rounded(median)
    if not kept_bound / _WEIGHTY - 60 < bound <= kept_bound * _WEIGHTY:
        kept_bound = rounded(bound)
    if old == (kept_median, kept_bound):
        return old
    return Estimate(kept_median, max(kept_median, kept_bound))


def rounded(seconds: float) -> int:
    """Up, to whole minutes and by at most an eighth. Less than a minute is no wait."""
    minutes = math.ceil(seconds / 60) if seconds >= 60 else 0
    step = 1 << max(0, minutes.bit_length() - _KEPT_BITS)
    return 60 * step * math.ceil(minutes / step)


def rows_of(table: Table) -> tuple[WaitRow, ...]:
    """The table as it is published. Neighbours with the same waits share a row."""
    nested: dict[int, dict[int, dict[int, Estimate]]] = {}
    for (gpus, cpus, time), estimate in table.items():
        nested.setdefault(gpus, {}).setdefault(cpus, {})[time] = estimate
    return tuple(
        WaitRow(gpus, cpus._replace(least=max(1, cpus.least)), seconds, *estimate)
        for gpus, by_cpus in _merged(nested, _GPU_ENDS)
        for cpus, by_time in _merged(by_cpus, _CPU_ENDS)
        for seconds, estimate in _merged(by_time, _TIME_ENDS)
    )


def _merged(by_position: Mapping[int, Any], ends: tuple[int, ...]) -> Iterator[tuple[Span, Any]]:
    """The first span starts at 0, and the last has no end."""
    first = 0
    for position, value in by_position.items():
        if position + 1 not in by_position:
            yield _span(ends, first, len(ends)), value
        elif by_position[position + 1] != value:
            yield _span(ends, first, position), value
            first = position + 1


def _span(ends: tuple[int, ...], first: int, last: int) -> Span:
    return Span(ends[first - 1] + 1 if first else 0, ends[last] if last < len(ends) else None)
