"""Plain `qstat` as a roll of the jobs that exist, for when the counters disagree with the list."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gisfarm.errors import CollectionError
from gisfarm.runner import Command

ROLL = ("qstat",)

_HEADING = re.compile(r"Job id |-+ ", re.I)
# A long id is cut short, but its number is always there.
_ROW = re.compile(r"([0-9]{1,18})\S* .* ([A-Z]) +\S+\s*")
_COMPLETED = "C"


def read_roll(command: Command) -> list[int] | None:
    """The numbers of the unfinished jobs in the server's order, or None if they cannot be read."""
    numbers = []
    try:
        for line in filter(str.strip, command.records()):
            if row := _ROW.fullmatch(line):
                if row[2] != _COMPLETED:
                    numbers.append(int(row[1]))
            elif not _HEADING.match(line) or ":" in line:
                return None
    except CollectionError:
        return None
    return numbers


def format_roll(numbers: Iterable[int]) -> str:
    """A roll that says nothing but the numbers."""
    return "".join(f"{number} - Q -\n" for number in numbers)
