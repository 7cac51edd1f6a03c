"""Plain aligned columns. For 2,000 rows, rich would take longer than all the rest of `match`."""

from __future__ import annotations

from collections.abc import Sequence


def print_columns(rows: Sequence[Sequence[str]], alignments: str) -> None:
    """`alignments` has `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths))
        print("  ".join(cells).rstrip())
