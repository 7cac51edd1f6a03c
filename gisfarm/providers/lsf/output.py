"""What the output of all LSF commands has in common, and which LSF this is."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

from gisfarm.runner import Command
from gisfarm.runner.base import CUT_OFF

T = TypeVar("T")

RULE = re.compile(r"\n-----+ *\n")
_WAITING = re.compile(r"\A(?:\s*\n|(?!Job ).*(?:Please wait|still trying).*\n)+")
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3, "E": 1024**4}

_FIRST_WITH_JSON = (10, 1, 0, 2)


def chunks(command: Command) -> Iterator[str]:
    """Standard output without the carriage returns that a terminal (`ssh -t`) adds."""
    for chunk in command.chunks():
        yield chunk.replace("\r", "").replace("\ufeff", "")


def pieces(command: Command, separator: re.Pattern[str]) -> Iterator[str]:
    """Stream what lies between separators. The last piece is all that follows the last one."""
    rest = yield from command.pieces(chunks(command), separator.split)
    yield rest


def without_waiting(text: str) -> str:
    """Drop the messages that a busy cluster prints before its answer."""
    return _WAITING.sub("", text)


def tidy(text: str) -> str:
    return without_waiting(text.replace("\r", "").lstrip("\ufeff"))


def read(command: Command, parse: Callable[[str], T]) -> T:
    """Parse a command's whole output. A parser raises ValueError for what it cannot read."""
    return _parsed(command, tidy(command.text()), parse)


def read_unless(nothing: re.Pattern[str], command: Command, parse: Callable[[str], T]) -> T | None:
    """None where the command says that it has nothing to list, which may be an error to it."""
    stdout, stderr, _ = command.result()
    if nothing.search(f"{stdout}\n{stderr}"):
        return None
    command.check()
    return _parsed(command, tidy(stdout), parse)


def _parsed(command: Command, text: str, parse: Callable[[str], T]) -> T:
    if not text.strip():
        raise command.failure("printed nothing")
    if not text.rstrip(" ").endswith("\n"):
        raise command.failure(CUT_OFF, "the last line is incomplete")
    try:
        return parse(text)
    except ValueError as error:
        raise command.failure(CUT_OFF, str(error)) from None


def table(text: str, needed: Sequence[str]) -> list[dict[str, str]]:
    """Rows by column name, since versions add columns and long names shift them."""
    header, *rows = [line.split() for line in text.split("\n") if line.strip()] or [[]]
    if missing := [name for name in needed if name not in header]:
        raise ValueError(f"there is no column {missing[0]}")
    if not rows:
        raise ValueError("the table has no rows")
    width = max(map(header.index, needed)) + 1
    for cells in rows:
        if len(cells) < width:
            raise ValueError(f"too few columns in '{' '.join(cells)}'")
    return [dict(zip(header, cells)) for cells in rows]


def count(cell: str) -> int | None:
    return None if cell == "-" else int(cell)


def megabytes(text: str) -> int | None:
    """From `24102M`, `250 G` or `5.2 Gbytes`. Anything else is unknown."""
    size = re.match(r"(\d{1,18}(?:\.\d+)?) ?([KMGTPE])", text)
    return int(float(size[1]) * _MEGABYTES[size[2]]) if size else None


class Product(NamedTuple):
    family: Literal["ibm", "volclava", "openlava"]
    version: str
    cluster: str

    @property
    def has_json(self) -> bool:
        """Whether `bjobs -json` may have the fields that we need. Volclava's does not."""
        numbers = tuple(map(int, re.findall(r"\d{1,9}", self.version)))
        return self.family == "ibm" and numbers >= _FIRST_WITH_JSON

    @property
    def group_options(self) -> tuple[str, ...]:
        return ("-r",) if self.family == "openlava" else ("-w", "-r")


def parse_product(text: str) -> Product:
    banner = re.search(r"(?im)^.*?(volclava|openlava|LSF)\b.*? (\d+\.\d[\w.]*)", text)
    cluster = re.search(r"(?m)^My cluster name is (\S+)", text)
    if not (banner and cluster):
        raise ValueError("expected a product, its version and 'My cluster name is'")
    if banner[1].lower() == "lsf":
        return Product("ibm", banner[2], cluster[1])
    family: Literal["volclava", "openlava"]
    family = "volclava" if banner[1].lower() == "volclava" else "openlava"
    return Product(family, banner[2], cluster[1])
