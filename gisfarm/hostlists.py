"""Host lists, such as `wn[001-120,124],gpu1`.

Not by ClusterShell, which reads every name as a pattern, and so garbles a PBS vnode `cn1[0]`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

_LAST_NUMBER = re.compile(r"(|.*[^0-9])([0-9]{1,18})([^0-9]*)", re.DOTALL)
_HOST = re.compile(r"(?:[^\s,\[]|\[[^\]]*\]?)+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_MOST_WILDCARDS = 4


def fold(names: Iterable[str]) -> str:
    """Names that differ in their last number alone become one item."""
    numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
    items = []
    for name in set(names):
        if "[" not in name and (parts := _LAST_NUMBER.fullmatch(name)):
            numbers[parts[1], parts[3]].append(parts[2])
        else:
            items.append(name)
    for (start, end), own in numbers.items():
        items.append(f"{start}[{_ranges(own)}]{end}" if own[1:] else f"{start}{own[0]}{end}")
    return ",".join(sorted(items))


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda one: (len(one), one)):
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def matcher(hosts: str) -> Callable[[str], bool]:
    """Whether a name is in a host list, which may hold `*`. Raises ValueError.

    Nothing is expanded, so `n[1-999999999]` costs no more than `n1`.
    """
    items = _HOST.findall(hosts.lower())
    plain, tests = set(items), [_test(item) for item in items if "[" in item or "*" in item]
    return lambda name: name.lower() in plain or any(test(name.lower()) for test in tests)


def _test(item: str) -> Callable[[str], bool]:
    pieces = re.split(r"\[([^\]]*)\]", item)
    if "[" in pieces[-1]:
        raise ValueError(f"{item} lacks a ]")
    # Each one multiplies the ways in which a name could match.
    if item.count("*") + item.count("[") > _MOST_WILDCARDS:
        raise ValueError(f"{item} has more than {_MOST_WILDCARDS} of * and [")
    lists = [list(map(_range, ranges.split(","))) for ranges in pieces[1::2]]
    texts = (re.escape(text).replace(r"\*", ".*?") for text in pieces[::2])
    shape = re.compile("([0-9]{1,18})".join(texts))

    def test(name: str) -> bool:
        found = shape.fullmatch(name)
        return found is not None and all(
            any(int(text) in span and text == str(int(text)).zfill(width) for span, width in spans)
            for text, spans in zip(found.groups(), lists)
        )

    return test


def _range(text: str) -> tuple[range, int]:
    """The numbers, and the width that they are padded to."""
    found = _RANGE.fullmatch(text.strip())
    if not found or int(found[2] or found[1]) < int(found[1]):
        raise ValueError(f"expected a number or a range such as 1-8, not '{text}'")
    return range(int(found[1]), int(found[2] or found[1]) + 1), len(found[1])
