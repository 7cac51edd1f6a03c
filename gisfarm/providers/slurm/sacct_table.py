"""The table that `sacct -P` prints, as it came or as a spreadsheet saved it.

sacct escapes nothing, so a cell of free text may hold the separator or a line break.
"""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator

Row = dict[str, str]

# Cells in which any word is a name.
NAMES = ("user", "group", "account", "partition", "cluster")
_NO_VALUE = frozenset(
    {"unknown", "none", "none assigned", "invalid", "unlimited"}
    | {"n/a", "na", "nan", "nat", "<na>", "null"}
)
_JOB_ID = re.compile(r"job[ _-]?id(?:[ _-]?raw)?", re.IGNORECASE)
# A job's line has a cell that starts with a digit. A prompt names the command, and gisfarm's own
# CSV export has a wait.
_NO_HEADER = re.compile(r"(?:^|[|,;\t])[\" ]*\d|\bsacct\b|\bwait_seconds\b")
_SYNONYMS = {f"{name}time": name for name in ("submit", "eligible", "start", "end")}
# The columns whose values Slurm makes up. Any other may hold what a user typed.
_PLAIN_COLUMN = re.compile(
    r"|(?:ave|max|min|req|alloc|tres|consumed|elapsed|timelimit|planned|resv)\w*|\w*(?:id|raw|cpu)"
    r"|submit|eligible|start|end|state|nodelist|n(?:cpus|nodes|tasks)|(?:derived)?exitcode|cputime"
    r"|priority|qos|layout|suspended|flags|reserved|reservation|reason|restarts|dbindex|"
    + "|".join(NAMES)
)
_MAX_READINGS = 500


class Table:
    def __init__(self, header: str) -> None:
        # --delimiter takes any text, which stands between the header's first two words.
        between = re.search(r"\w([^\w\"]*[^\w\"\s-][^\w\"]*)\w", header.strip())
        usual = max("|\t;,", key=header.count)
        own = between[1].strip() if between else usual
        self._separator = own if header.count(own) * len(own) > header.count(usual) else usual
        # Whether a spreadsheet or the like has saved the table, and so may have quoted cells.
        self.resaved = len(self._separator) == 1 and (self._separator in "\t;," or '"' in header)
        names = (re.sub(r"[\W_]", "", name.lower()) for name in self._split(header))
        self.columns = [_SYNONYMS.get(name, name) for name in names]
        self.free = [n for n, name in enumerate(self.columns) if not _PLAIN_COLUMN.fullmatch(name)]

    @classmethod
    def of_header(cls, line: str) -> Table | None:
        if len(line) > 10_000 or not _JOB_ID.search(line) or _NO_HEADER.search(line):
            return None
        table = cls(line)
        has_id = "jobid" in table.columns or "jobidraw" in table.columns
        return table if has_id and not any(name[:1].isdigit() for name in table.columns) else None

    def next_table(self, line: str) -> Table | None:
        """That of a further header. One that a job's name holds lacks a delimiter of our own."""
        is_own = len(self._separator) > 1
        return None if is_own and self._separator not in line else Table.of_header(line)

    def is_whole(self, text: str) -> bool:
        """Whether a row has all its cells."""
        if self.resaved and '"' in text:
            try:
                return len(self._split(text, strict=True)) >= self._least_cells()
            except ValueError:
                return text.count('"') % 2 == 0
        return text.count(self._separator) + 1 >= self._least_cells()

    def breaks_in_free_text(self, text: str) -> bool:
        """Whether a row that is not whole may go on in the next line."""
        return len(self._split(text[:10_000])) - 1 in self.free

    def readings(self, text: str) -> list[Row]:
        """The row. With more cells than columns, each way to give the surplus to free text."""
        cells = self._split(text.replace("\xa0", " ") if self.resaved else text)
        while len(cells) > len(self.columns) and self.resaved and not cells[-1].strip():
            cells.pop()
        surplus = len(cells) - len(self.columns)
        if len(cells) < self._least_cells() or (surplus > 0 and (self.resaved or not self.free)):
            if not any(map(str.strip, cells)):
                return [{}]
            raise ValueError(
                f"the header has {len(self.columns)} fields, but this has {len(cells)}"
            )
        if surplus <= 0:
            return [self._row(cells)]
        shares = itertools.combinations_with_replacement(self.free, min(surplus, _MAX_READINGS))
        ways = list(itertools.islice(shares, _MAX_READINGS + 1))
        if max(surplus, len(ways)) > _MAX_READINGS:
            raise self.ambiguity()
        return [self._row(list(self._joined(cells, way))) for way in ways]

    def ambiguity(self) -> ValueError:
        return ValueError(
            f"a text holds {self._separator!r}, so the fields cannot be told apart; run sacct with "
            "--delimiter='^|^', or with only one column of free text such as JobName"
        )

    def _least_cells(self) -> int:
        # Editors strip the tabs at the end of a line.
        return 1 if self._separator == "\t" else len(self.columns)

    def _split(self, text: str, strict: bool = False) -> list[str]:
        if not self.resaved or '"' not in text:
            return text.split(self._separator)
        try:
            rows = csv.reader(
                [text], delimiter=self._separator, skipinitialspace=True, strict=strict
            )
            return next(rows)
        except csv.Error as error:
            raise ValueError(str(error)) from None

    def _joined(self, cells: list[str], takers: tuple[int, ...]) -> Iterator[str]:
        rest = iter(cells)
        for column in range(len(self.columns)):
            yield self._separator.join(itertools.islice(rest, takers.count(column) + 1))

    def _row(self, cells: list[str]) -> Row:
        return {
            column: cell
            for column, cell in zip(self.columns, map(str.strip, cells))
            if cell and (cell.lower() not in _NO_VALUE or column in NAMES or column == "jobname")
        }
