"""Histograms of one key's values, grouped by another's."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Callable, NamedTuple, Optional

from gisfarm.monitor.keys import Value

ALL, OTHER, NOT_REPORTED = "all jobs", "(other)", "(not reported)"
_MAX_BINS = 200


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
    # None unless the values are numbers.
    summary: Optional[Summary]


class Distribution(NamedTuple):
    # Ranges of numbers, or distinct values if they are text or a few whole numbers. OTHER is last.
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
    pairs: Sequence[tuple[Value, Value | None]], *, is_grouped: bool, bins: int, groups: int
) -> Distribution:
    """Count pairs of a value and its group. Every pair is counted once."""
    if not pairs:
        return Distribution([], [], [])
    classes = _classes([value for value, _ in pairs], bins)
    group_values = [group for _, group in pairs if group is not None]
    grouping = _classes(group_values, groups)
    labels = [*grouping.labels, NOT_REPORTED if is_grouped else ALL]
    members: defaultdict[int, list[Value]] = defaultdict(list)
    places = iter(grouping.places(group_values))
    for value, group in pairs:
        members[len(labels) - 1 if group is None else next(places)].append(value)
    return Distribution(
        classes.labels,
        classes.edges,
        [_group(labels[place], members[place], classes) for place in sorted(members)],
    )


def _group(label: str, values: list[Value], classes: _Classes) -> Group:
    numbers = sorted([value for value in values if not isinstance(value, str)])
    if classes.edges:
        # In sorted numbers, a search for each edge spares one for each number.
        cuts = [0, *(bisect_left(numbers, edge) for edge in classes.edges[1:-1]), len(numbers)]
        counts = [end - start for start, end in zip(cuts, [*cuts[1:], len(values)])]
    else:
        counted = Counter(classes.places(values))
        counts = [counted[place] for place in range(len(classes.labels))]
    summary = None
    if numbers:
        median = (numbers[len(numbers) // 2] + numbers[(len(numbers) - 1) // 2]) / 2
        summary = Summary(numbers[0], median, math.fsum(numbers) / len(numbers), numbers[-1])
    return Group(label, len(values), counts[: len(classes.labels)], summary)


def _classes(values: Sequence[Value], most: int) -> _Classes:
    """About `most` classes for the values, and one more for the rest."""
    most = min(max(most, 1), _MAX_BINS)
    numbers = [value for value in values if not isinstance(value, str)]
    are_codes = all(isinstance(number, int) for number in numbers) and len(set(numbers)) <= most
    # One job that reports "n/a" must not turn a histogram into a list.
    are_mostly_numbers = 2 * len(numbers) > len(values)
    if are_mostly_numbers and not are_codes and (low := min(numbers)) < (high := max(numbers)):
        return _ranges(low, high, most, has_text=len(numbers) < len(values))
    counts = Counter(values)
    shown = [value for value, _ in counts.most_common(most)]
    if len(numbers) == len(values):
        shown.sort()
    places = {value: place for place, value in enumerate(shown)}
    labels = [str(value) for value in shown] + [OTHER] * (len(counts) > most)
    return _Classes(labels, [], lambda some: [places.get(value, most) for value in some])


def _ranges(low: float, high: float, most: int, *, has_text: bool) -> _Classes:
    """Ranges as wide as 1, 2 or 5 times a power of ten."""
    least = max((high - low) / most, max(abs(low), abs(high)) * 1e-9, 1e-12)
    exponent = math.floor(math.log10(least))
    width = next(step for m in (1, 2, 5, 10, 20) if (step := m * 10.0**exponent) >= least)
    first, last = math.floor(low / width), math.floor(high / width) + 1
    edges = [round(step * width, -exponent) for step in range(first, last + 1)]
    labels = [f"{start:.12g} to {end:.12g}" for start, end in zip(edges, edges[1:])]
    inner, other = edges[1:-1], len(labels)

    def places(values: Iterable[Value]) -> list[int]:
        return [other if isinstance(one, str) else bisect_right(inner, one) for one in values]

    return _Classes(labels + [OTHER] * has_text, edges, places)
