"""ClassAds as HTCondor's commands print them in JSON, and the values in them.

A job's owner can give most attributes any type, so a value is used only through `text` or `number`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from gisfarm.runner import Command, Runner
from gisfarm.runner.base import CUT_OFF

Ad = dict[str, Any]

# Line ends in strings are escaped and nested ads are indented, so only an ad can end like this.
_END = "\n}\n"
_EXPRESSION = "/Expr("
# As seconds, this is in the year 9892.
_LARGEST = 250_000_000_000
_RELEASE = re.compile(r"\d+(?:\.\d+)+")


class Listing:
    """The ads that one command prints. It starts at once, and is read once, as a stream.

    Attributes are spelt as they were asked for, whichever letter case an ad has.
    """

    def __init__(
        self,
        runner: Runner,
        argv: Sequence[str],
        attributes: Sequence[str] = (),
        *,
        skips_unreadable: bool = False,
    ) -> None:
        projection = ["-attributes", ",".join(attributes)] if attributes else []
        self.command = runner.start([*argv, "-json", *projection])
        self.unreadable = 0
        self._attributes, self._skips_unreadable = attributes, skips_unreadable

    def __iter__(self) -> Iterator[Ad]:
        asked = frozenset(self._attributes)
        spelling = {name.lower(): name for name in asked}
        for batch in _batches(self.command):
            for ad in self._decoded(batch):
                if asked and not asked.issuperset(ad):
                    yield {spelling.get(name.lower(), name): value for name, value in ad.items()}
                else:
                    yield ad

    def _decoded(self, batch: str) -> list[Ad]:
        if (ads := _loads(batch)) is not None:
            return ads
        if not self._skips_unreadable:
            raise self.command.failure(CUT_OFF)
        each = [_loads(one.lstrip(",\n") + _END) for one in batch.split(_END)[:-1]]
        self.unreadable += each.count(None)
        return [ad for one in each for ad in one or ()]


def _batches(command: Command) -> Iterator[str]:
    """Runs of whole ads with commas between them. A list of none may be printed as nothing."""

    def split(output: str) -> list[str]:
        whole, end, rest = output.rpartition(_END)
        return [whole + end, rest] if end else [rest]

    pieces, opening = command.pieces(command.chunks(), split), "["
    while True:
        try:
            batch = next(pieces).lstrip()
        except StopIteration as stop:
            rest = "".join(stop.value.split())
            break
        if not batch.startswith(opening):
            raise command.failure(CUT_OFF)
        yield batch[1:]
        opening = ","
    command.check()
    if rest not in (("", "[]") if opening == "[" else ("]",)):
        raise command.failure(CUT_OFF)
    # Some failures to reach a daemon end with the exit code 0.
    if opening == "[" and re.search("error|failed", command.stderr, re.IGNORECASE):
        raise command.failure("printed nothing but an error")


def _loads(batch: str) -> list[Ad] | None:
    try:
        ads = json.loads(f"[{batch}]", strict=False)
    except (ValueError, RecursionError):
        return None
    return ads if {dict}.issuperset(map(type, ads)) else None


def is_expression(value: object) -> bool:
    return isinstance(value, str) and value.startswith(_EXPRESSION)


def text(value: object) -> str | None:
    """A string that is neither empty nor an expression."""
    return value if type(value) is str and value and not value.startswith(_EXPRESSION) else None


def number(value: Any) -> int | None:
    """A count or a time, from an integer or a real."""
    return int(value) if type(value) in (int, float) and 0 <= value < _LARGEST else None


def release(version: object) -> str | None:
    """`23.9.6`, from `$CondorVersion: 23.9.6 2024-08-08 ...$`."""
    found = _RELEASE.search(text(version) or "")
    return found[0] if found else None
