"""How a line of a template, and the values in it, become a DN or an attribute's values."""

from __future__ import annotations

import functools
import itertools
import re
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from gisfarm.formats import iso_time
from gisfarm.hostlists import fold
from gisfarm.ldif import escape_dn_value

_is_attribute_name = re.compile(r"[A-Za-z][A-Za-z0-9;-]*").fullmatch


class Dn(str):
    """A whole DN, which a `dn:` line takes as it is. Any other value is escaped there."""


class _Verbatim(NamedTuple):
    values: Sequence[str]


@functools.lru_cache(maxsize=4096)
def generalized_time(instant: int | None) -> str | None:
    return None if instant is None else time.strftime("%Y%m%d%H%M%SZ", time.gmtime(instant))


def minutes(seconds: int | None, no_limit: int | None = None) -> int | None:
    """A limit in whole minutes, rounded down, but never to 0, which clients take for none."""
    return no_limit if seconds is None else seconds and max(1, seconds // 60)


FILTERS: dict[str, Callable[..., Any]] = {
    "time": generalized_time,
    "iso_time": iso_time,
    "minutes": minutes,
    "fold": fold,
    "verbatim": _Verbatim,
}


# Most lines of one job's entry are also in the last one's.
@functools.lru_cache(maxsize=4096)
def name_and_pattern(line: str) -> tuple[str, str] | None:
    """None for a blank line or a comment. Whatever stands for a value in it begins with a NUL."""
    name, colon, pattern = line.strip().partition(":")
    if not name or name[0] == "#":
        return None
    if not (colon and _is_attribute_name(name)) or pattern.startswith((":", "<")):
        written = line.partition("\0")[0]
        raise ValueError(f"expected 'attribute: value', not {written!r}")
    return name, pattern.lstrip()


def dn_of(parts: list[Any]) -> Dn:
    """`parts` are the template's own text and values, in turn."""
    for position in range(1, len(parts), 2):
        value = parts[position]
        texts = _texts(value)
        if len(texts) != 1:
            raise ValueError("a 'dn:' line has an unknown or empty value, or a list")
        parts[position] = texts[0] if isinstance(value, Dn) else escape_dn_value(texts[0])
    return Dn("".join(parts))


def joined(parts: list[Any]) -> _Verbatim:
    """The same for an attribute's line, which is repeated for each item of a list."""
    choices = [_texts(part) if position % 2 else (part,) for position, part in enumerate(parts)]
    return _Verbatim(tuple(map("".join, itertools.product(*choices))))


def add_value(attributes: dict[str, Sequence[str]], name: str, value: Any) -> None:
    if value is None:
        return
    if type(value) is str and value and value.isascii():
        texts: Sequence[str] = (value,)
    elif not (texts := _texts(value)):
        return
    attributes[name] = _distinct((*attributes[name], *texts)) if name in attributes else texts


def _texts(value: Any) -> Sequence[str]:
    """The attribute values that a template's value stands for: none, one or many."""
    kind = type(value)
    if kind is int:
        return (str(value),)
    if kind is tuple and len(value) == 1:
        return _texts(value[0])
    if value is None or value == "":
        return ()
    if isinstance(value, str):
        return (value if value.isascii() else value.encode(errors="replace").decode(),)
    if isinstance(value, bool):
        return ("TRUE" if value else "FALSE",)
    if isinstance(value, _Verbatim):
        return value.values
    # A named tuple, such as a window, is one value.
    if kind in (tuple, list) or isinstance(value, Iterator):
        return _distinct([text for item in value for text in _texts(item)])
    return (str(value),)


def _distinct(texts: Sequence[str]) -> Sequence[str]:
    """Drop values that LDAP would refuse as repeats: it ignores runs of blanks, for one."""
    if len(texts) < 2:
        return texts
    by_key = {" ".join(unicodedata.normalize("NFKC", text).split()): text for text in texts}
    return tuple(by_key.values())
