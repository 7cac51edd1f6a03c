"""Histograms of one key's values, grouped by another's."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Callable, NamedTuple, Optional

from gisfarm.monitor.keys import Value

ALL, OTHER, NOT_REPORTED = "all jobs", "(other)", "(not reported)"
MOST_CLASSES = 200
_BINS = 20
# Of numbers to group by.
_GROUP_RANGES = 6


class Summary(NamedTuple):
    min: float
    median: float
    mean: float
    max: float


class Group(NamedTuple):
    label: str
    jobs: int
    # One for each of the distribution's labels.
    counts: list[int]
    # None unless the values are amounts.
    summary: Optional[Summary]


class Distribution(NamedTuple):
    # Ranges of numbers, or distinct values of text, codes or a few whole numbers. OTHER is last.
    labels: list[str]
    # The bounds of the ranges, each of which holds its lower one. Empty for distinct values.
    edges: list[float]
    groups: list[Group]


class _Classes(NamedTuple):
    labels: list[str]
    edges: list[float]
    # For each value, the index of its label.
    places: Callable[[Iterable[Value]], list[int]]


def distribution_of(
    pairs: Sequence[tuple[Value, Value | None]],
    *,
    is_grouped: bool,
    bins: int | None,
    groups: int,
    are_codes: tuple[bool, bool] = (False, False),
) -> Distribution:
    """Count pairs of a value and its group. Every pair is counted once.

    Without `bins`, there are about 20 ranges, or as many distinct values as can be listed.
    """
    if not pairs:
        return Distribution([], [], [])
    classes = _classes(
        [value for value, _ in pairs], bins or _BINS, bins or MOST_CLASSES, are_codes[0]
    )
    group_values = [group for _, group in pairs if group is not None]
    grouping = _classes(group_values, min(groups, _GROUP_RANGES), groups, are_codes[1])
    labels = [*grouping.labels, NOT_REPORTED if is_grouped else ALL]
    members: defaultdict[int, list[Value]] = defaultdict(list)
    places = iter(grouping.places(group_values))
    for value, group in pairs:
        members[len(labels) - 1 if group is None else next(places)].append(value)
    return Distribution(
        classes.labels,
        classes.edges,
        [_group(labels[place], members[place], classes, are_codes[0]) for place in sorted(members)],
    )


def _group(label: str, values: list[Value], classes: _Classes, are_codes: bool) -> Group:
    numbers = sorted([value for value in values if not isinstance(value, str)])
    if classes.edges:
        # In sorted numbers, a search for each edge spares one for each number.
        cuts = [0, *(bisect_left(numbers, edge) for edge in classes.edges[1:-1]), len(numbers)]
        counts = [end - start for start, end in zip(cuts, [*cuts[1:], len(values)])]
    else:
        counted = Counter(classes.places(values))
        counts = [counted[place] for place in range(len(classes.labels))]
    summary = None
    if numbers and not are_codes:
        median = (numbers[len(numbers) // 2] + numbers[(len(numbers) - 1) // 2]) / 2
        summary = Summary(numbers[0], median, math.fsum(numbers) / len(numbers), numbers[-1])
    return Group(label, len(values), counts[: len(classes.labels)], summary)


def _classes(values: Sequence[Value], ranges: int, most: int, are_codes: bool) -> _Classes:
    """About so many ranges, or else the `most` commonest values. One more class takes the rest."""
    ranges, most = (min(max(count, 1), MOST_CLASSES) for count in (ranges, most))
    numbers = [value for value in values if not isinstance(value, str)]
    are_few = all(isinstance(one, int) for one in numbers) and len(set(numbers)) <= min(most, _BINS)
    # One job that reports "n/a" must not turn a histogram into a list.
    are_amounts = 2 * len(numbers) > len(values) and not are_codes and not are_few
    if are_amounts and (low := min(numbers)) < (high := max(numbers)):
        return _ranges(low, high, ranges, has_text=len(numbers) < len(values))
    counts = Counter(values)
    shown = [value for value, _ in counts.most_common(most)]
    if len(numbers) == len(values):
        shown.sort()
    places = {value: place for place, value in enumerate(shown)}
    labels = [str(value) for value in shown] + [OTHER] * (len(counts) > most)
    return _Classes(labels, [], lambda some: [places.get(value, most) for value in some])


def _ranges(low: float, high: float, most: int, *, has_text: bool) -> _Classes:
    """Ranges as wide as 1, 2 or 5 times a power of ten."""
    least = max((high - low) / most, max(abs(low), abs(high)) * 1e-9, 1e-300)
    exponent = math.floor(math.log10(least))
    width = next(step for m in (1, 2, 5, 10, 20) if (step := m * 10.0**exponent) >= least)
    first, last = math.floor(low / width), math.floor(high / width) + 1
    # The division may fall just short of a whole number.
    last += round(last * width, -exponent) <= high
    edges = [round(step * width, -exponent) for step in range(first, last + 1)]
    labels = [f"{start:.12g} to {end:.12g}" for start, end in zip(edges, edges[1:])]
    inner, other = edges[1:-1], len(labels)

    def places(values: Iterable[Value]) -> list[int]:
        return [other if isinstance(one, str) else bisect_right(inner, one) for one in values]

    return _Classes(labels + [OTHER] * has_text, edges, places)
