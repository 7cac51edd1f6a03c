"""Numbers, lists, times and wildcard expressions, as sge_types(5) defines them."""

from __future__ import annotations

import math
import re
from datetime import datetime, timezone
from fnmatch import fnmatchcase
from functools import lru_cache

MEGABYTE = 1024 * 1024
# Dates are printed in the client's zone, without naming it.
IN_UTC = {"TZ": "UTC"}

_UNITS: dict[str, int] = {"": 1, **{unit: 1000**n for n, unit in enumerate("kmgt", 1)}}
_UNITS.update({unit: 1024**n for n, unit in enumerate("KMGT", 1)})
_NUMBER = re.compile(r"(-?(?:\d{1,20}\.?\d{0,20}|\.\d{1,20})(?:[eE][+-]?\d\d?)?)([kmgtKMGT]?)")
_TIME = re.compile(r"(?:(\d{0,9}):)?(\d{0,9}):(\d{0,9}):(\d{0,9})")
_WORDS = {"infinity": math.inf, "true": 1.0, "false": 0.0}
_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&amp;": "&"}
# Son of Grid Engine writes this for `<`.
_ENTITIES["%lt;"] = "<"
_ENTITY = re.compile("|".join(_ENTITIES))


@lru_cache(maxsize=4096)
def amount(text: str | None) -> float | None:
    """A count, bytes or seconds: `4`, `1.5G`, `12:00:00`, `TRUE` or `INFINITY`."""
    if not text:
        return None
    if number := _NUMBER.fullmatch(text):
        return float(number[1]) * _UNITS[number[2]]
    if time := _TIME.fullmatch(text):
        return sum(int(part or 0) * unit for part, unit in zip(time.groups(), (86400, 3600, 60, 1)))
    return _WORDS.get(text.lower())


def whole(text: str | None, unit: int = 1) -> int | None:
    """An amount in whole units, or None where it is unknown or infinite."""
    value = amount(text)
    return None if value is None or value == math.inf else max(0, int(value // unit))


def items_of(text: str | None) -> tuple[str, ...]:
    items = tuple((text or "").replace(",", " ").split())
    return () if len(items) == 1 and items[0].upper() == "NONE" else items


def pairs_of(text: str | None) -> dict[str, str]:
    """From `slots=8,gpu=2`. Of a resource map, `gpu=2(a b)`, only the count is kept."""
    items = items_of(re.sub(r"\([^()]*\)", "", text or ""))
    return {name: value for name, _, value in (item.partition("=") for item in items)}


@lru_cache(maxsize=4096)
def instant(text: str) -> int:
    """From a command that ran `IN_UTC`. Raises ValueError."""
    return int(datetime.fromisoformat(text[:19]).replace(tzinfo=timezone.utc).timestamp())


def unescape(text: str) -> str:
    return _ENTITY.sub(lambda found: _ENTITIES[found[0]], text) if ";" in text else text


def matches(expression: str, *names: str) -> bool:
    """Whether an expression such as `(a*|b)&!ab` fits something that has these names."""
    # For each open bracket: whether an earlier alternative fits, whether this one does so far,
    # and whether the next term is negated.
    stack: list[tuple[bool, bool, bool]] = []
    earlier, current, negated = False, True, False
    for token in re.findall(r"[()|&!]|(?:\[[^\]]*\]|[^()|&!\s])+", expression):
        if token == "(":
            stack.append((earlier, current, negated))
            earlier, current, negated = False, True, False
        elif token == "|":
            earlier, current = earlier or current, True
        elif token == "!":
            negated = not negated
        elif token != "&":
            if token == ")" and stack:
                term = earlier or current
                earlier, current, negated = stack.pop()
            else:
                term = any(fnmatchcase(name, token) for name in names)
            current, negated = current and term != negated, False
    return earlier or current


def host_matches(expression: str, host: str) -> bool:
    return matches(expression.lower(), host.lower(), host.lower().partition(".")[0])
