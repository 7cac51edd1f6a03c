"""Host and user groups, and the lists that name them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

Groups = Mapping[str, Sequence[str]]

NO_GROUPS = re.compile(r"(?im)^No (?:user|host)\S* group.*")
EVERY = "all"
KEYWORDS = (EVERY, "others", "none", "allremote", "default")


class Member(NamedTuple):
    """One word of a list: `node1`, `rack1/+2`, `~bob`."""

    name: str
    is_group: bool
    is_excluded: bool


def members(words: Iterable[str]) -> Iterator[Member]:
    for word in words:
        name = re.sub(r"!?(\+\d+)?$", "", word.lstrip("~"), count=1)
        yield Member(name.rstrip("/"), name.endswith("/"), word.startswith("~"))


def list_words(text: str) -> tuple[str, ...]:
    """The words of a list. `all users` and `all hosts used by ...` are prose for `all`."""
    return tuple(re.sub(r"^all (users|hosts)\b[^~]*", "all ", text.strip()).split())


def parse_groups(text: str) -> dict[str, tuple[str, ...]]:
    """Read `bmgroup` or `bugroup`."""
    header, *lines = re.sub(r"\n +(?=\S)", " ", text).split("\n")
    if not header.startswith("GROUP_NAME"):
        raise ValueError("there is no column GROUP_NAME")
    # IBM adds shares in square brackets, and administrators in round ones.
    rows = (re.split(r" [(\[]", line)[0].strip().partition(" ") for line in lines)
    return {name.rstrip("/"): list_words(words) for name, _, words in rows if name}


class Selection(NamedTuple):
    """What a list comes to. `included` may hold `all`."""

    included: list[str]
    excluded: list[str]
    unknown_groups: list[str]


def expand(words: Sequence[str], groups: Groups, within: tuple[str, ...] = ()) -> Selection:
    selection = Selection([], [], [])
    for name, is_group, is_excluded in members(words):
        names = selection.excluded if is_excluded else selection.included
        if not is_group:
            names.append(name)
        elif name not in groups:
            selection.unknown_groups.append(name)
        elif name not in within:
            inner = expand(groups[name], groups, (*within, name))
            names.extend(member for member in inner.included if member not in inner.excluded)
            selection.unknown_groups.extend(inner.unknown_groups)
            if EVERY in inner.included and not is_excluded:
                selection.excluded.extend(inner.excluded)
    return selection
