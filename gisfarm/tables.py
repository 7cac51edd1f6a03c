"""Rows as an aligned table, as JSON or as CSV. Other people's text stays text in each.

Tables are laid out here because rich takes a minute for 100,000 rows.
"""

from __future__ import annotations

import csv
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TextIO

from gisfarm.formats import UNKNOWN, has_unicode, shown

# Spreadsheets skip leading blanks, and some read the full-width signs as the plain ones.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
# A CSV file is often printed on a terminal, and Python before 3.11 cannot write a NUL into one.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_LEAST_CUT_WIDTH = 9
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def print_table(
    titles: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    numeric: Collection[str] = (),
    may_cut: Collection[str] = (),
) -> None:
    print("\n".join(table_lines(titles, rows, numeric=numeric, may_cut=may_cut)))


def table_lines(
    titles: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    numeric: Collection[str] = (),
    may_cut: Collection[str] = (),
    painters: Mapping[str, Callable[[str], str]] | None = None,
) -> list[str]:
    """The titles' line, then one line for each row. None is shown as unknown.

    Columns are named by their titles. Numeric ones are aligned right. Those that may be cut are
    shortened to fit a terminal. A painter adds colour to a padded cell.
    """
    columns = list(zip(titles, *rows))
    # Most cells of a long list are alike, so each distinct one is worked on once.
    texts = [{cell: _text(cell) for cell in set(column)} for column in columns]
    widths = [max(map(_width, column.values())) for column in texts]
    gap = _fit(widths, [at for at, title in enumerate(titles) if title in may_cut])
    padded = []
    for title, column, text_of, width in zip(titles, columns, texts, widths):
        paint = (painters or {}).get(title, str)
        cells = {cell: _padded(text, width, title in numeric) for cell, text in text_of.items()}
        padded.append([cells[title], *(paint(cells[cell]) for cell in column[1:])])
    return [(" " * gap).join(row).rstrip() for row in zip(*padded)]


def terminal_width() -> int | None:
    """None where the output goes to a file or a pipe, in which no line is cut."""
    has_width = sys.stdout.isatty() or os.environ.get("COLUMNS", "").isdigit()
    return shutil.get_terminal_size().columns if has_width else None


def painted(text: str, style: str) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def _text(cell: object) -> str:
    return UNKNOWN if cell is None else str(cell) and shown(str(cell))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fit(widths: list[int], may_cut: Sequence[int]) -> int:
    """Narrow the widest columns that may be cut. Return the gap between columns."""
    room = terminal_width()
    if room is None or sum(widths) + 2 * (len(widths) - 1) <= room:
        return 2
    for _ in range(sum(widths) + len(widths) - 1 - room if may_cut else 0):
        widest = max(may_cut, key=widths.__getitem__)
        widths[widest] -= widths[widest] > _LEAST_CUT_WIDTH
    return 1


def _padded(text: str, width: int, is_number: bool) -> str:
    spare = width - _width(text)
    if spare >= 0:
        return " " * spare + text if is_number else text + " " * spare
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + ("…" if has_unicode() else "~")


def write_json(rows: Iterable[Mapping[str, object]], output: TextIO) -> None:
    """A list with one row on each line, written as the rows come."""
    separator = "[\n"
    for row in rows:
        output.write(separator + json.dumps(row))
        separator = ",\n"
    output.write("[]\n" if separator == "[\n" else "\n]\n")


def write_csv(header: Sequence[str], rows: Iterable[Iterable[object]], output: TextIO) -> None:
    writer = csv.writer(output)
    writer.writerow(header)
    writer.writerows(
        [safe_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )


def safe_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula. Numbers need none of this."""
    text = _CONTROL.sub(lambda control: f"\\x{ord(control[0]):02x}", text)
    return f"'{text}" if _FORMULA.match(text) else text
