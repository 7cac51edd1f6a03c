"""The files in the cell's `common` folder: the cluster's name, and the end of the accounting.

A shell finds them by the variables that Grid Engine's own commands see. So that works through a
prefix too, and a recording holds no path.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gisfarm.model import FinishedJob
from gisfarm.providers.gridengine.accounting import Accounting, end_time_of, whole_records
from gisfarm.runner import Command, Runner
from gisfarm.runner.base import CUT_OFF

# The default is that of Debian's commands.
_COMMON = "${SGE_ROOT:-/var/lib/gridengine}/${SGE_CELL:-default}/common"
_FILE = f'f="${{ACCOUNTING:-{_COMMON}/accounting}}"; '
NAME = ("sh", "-c", f'f="{_COMMON}/cluster_name"; test ! -e "$f" || cat "$f"')
FILES = (
    *("sh", "-c"),
    _FILE + 'for g in "$f"*; do test ! -f "$g" || stat -Lc "%Y %s ${g#"$f"}" "$g" || exit; done',
)
# As logchecker.sh and logrotate name older files.
_ROTATED = re.compile(r"(?:[._-]\d[\d_-]*)*(\.gz|\.bz2|\.xz|\.zst)?")
_UNPACKERS = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd"}
_FIRST_BYTES = 256 * 1024
_GROWTH = 8
# A record is written when its host reports, so a few may be far older than those around them.
_RECORDS_TO_DATE = 50


class File(NamedTuple):
    modified: int
    size: int
    # What follows the name of the current file.
    suffix: str


def read_cluster_name(command: Command) -> str | None:
    name = command.text().strip()
    if not re.fullmatch(r"[\w.-]*", name):
        raise command.failure("printed no cluster name")
    return name or None


class AccountingFiles:
    def __init__(self, runner: Runner, path: Path | None) -> None:
        self._runner, self._env = runner, {"ACCOUNTING": str(path or "")}

    def files(self) -> list[File]:
        """The current one first, and then ever older ones."""
        command = self._runner.start(FILES, self._env)
        rows = [re.fullmatch(r"(\d{1,20}) (\d{1,20}) (.*)", line) for line in command.records()]
        if not all(rows):
            raise command.failure(CUT_OFF)
        files = [File(int(row[1]), int(row[2]), row[3]) for row in rows if row]
        own = (one for one in files if _ROTATED.fullmatch(one.suffix))
        return sorted(own, key=lambda one: (bool(one.suffix), -one.modified))

    def finished(
        self, files: list[File], accounting: Accounting, since: int, until: int | None
    ) -> list[FinishedJob]:
        """The runs whose records were written in this span, without reading what is far older."""
        runs = {}
        for file in reversed(files):
            if file.suffix and file.modified < since:
                continue
            # No record is written before one that precedes it has ended.
            written = 0
            for record in self._records_since(file, since):
                end = end_time_of(record)
                written = max(written, end if end <= self._runner.now else 0)
                if max(written, end) < since or (until and end > until):
                    continue
                # A damaged record stays so, and its job ends with an unknown outcome.
                with suppress(ValueError):
                    if run := accounting.read(record):
                        runs[run.job.local_id, run.job.submit_time, run.job.start_time] = run
        return list(runs.values())

    def _records_since(self, file: File, since: int) -> Iterator[str]:
        """Ever more of the file's end is read, until that starts early enough."""
        name = f'"$f"{file.suffix}'
        if unpacker := _UNPACKERS.get(f".{file.suffix.rpartition('.')[2]}"):
            yield from _records(self._lines(f"{unpacker} -dc {name}"))
            return
        size = _FIRST_BYTES
        while size < file.size:
            lines = self._lines(f"tail -c {size} {name}")
            records = _records(itertools.islice(lines, 1, None))
            first = list(itertools.islice(records, _RECORDS_TO_DATE))
            ends = sorted(filter(None, map(end_time_of, first)))
            # The latest few may come from a host whose clock is ahead.
            if ends and ends[len(ends) * 9 // 10] < since:
                yield from itertools.chain(first, records)
                return
            for _ in lines:
                pass
            size *= _GROWTH
        yield from _records(self._lines(f"cat {name}"))

    def _lines(self, script: str) -> Iterator[str]:
        """A last line without its end is still being written, and is left to the next run."""
        command = self._runner.start(["sh", "-c", _FILE + script], self._env)
        yield from command.pieces(command.chunks(), lambda text: text.split("\n"))
        command.check()


def _records(lines: Iterable[str]) -> Iterator[str]:
    return (record for _, record in whole_records(enumerate(lines)))
