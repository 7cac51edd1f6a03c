"""Finds the finished jobs in a log, a document, an archive or a folder, and stores them."""

from __future__ import annotations

import io
import itertools
import json
import os
import re
import tarfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Callable, NamedTuple, Optional

from gisfarm.errors import InputError
from gisfarm.history import logfiles
from gisfarm.history.clustercockpit.meta import (
    MAX_DOCUMENT_BYTES,
    documents_in,
    is_own_json,
    read_document,
)
from gisfarm.history.formats.ccjl import CcjlReader
from gisfarm.history.formats.reader import Origin, Reader
from gisfarm.history.formats.swf import SwfReader
from gisfarm.history.record import JobRecord
from gisfarm.history.store import History
from gisfarm.textfiles import decode

_LINES_TO_RECOGNISE = 100
_LINES_BETWEEN_REPORTS = 5000
_DOCUMENT_NAMES = ("meta.json", "meta.json.gz")
_ARCHIVE_FILES = ("data.json", "cluster.json", "version.txt")
# Text that is copied from a page comes between these.
_FENCE = "```"
_JSON_COMMENT = re.compile(rf"^[ \t]*(?:{_FENCE}|//|#).*", re.MULTILINE)
_JSON_START = re.compile(r"\s*(?:\{|\[\s*[{\]\[])")
_TAR_MAGIC = slice(257, 262)

# Each batch is read while the history is unlocked, and stored in one short transaction. So
# `publish` gets its turn, and an interrupted import has stored whole batches or nothing.
_BATCH_JOBS = 20_000
_BATCH_CHARACTERS = 8_000_000


class Finder(NamedTuple):
    origin: Origin
    # The readers of the batch systems' own logs.
    log_readers: Sequence[type[Reader]]
    # Told of each line or file that cannot be read, with its place.
    complain: Callable[[str], None]
    # Told the file being read, the bytes done, and their total where that is known.
    report: Callable[[str, int, Optional[int]], None]

    def jobs_in(self, path: Path) -> Iterator[JobRecord]:
        for file in self._files_in(path) if path.is_dir() else [path]:
            try:
                yield from self._jobs_in_file(file)
            except InputError as error:
                self.complain(str(error))

    def _files_in(self, folder: Path) -> Iterator[Path]:
        """The meta.json files of an archive; of any other folder, every file."""
        is_archive = (folder / "version.txt").exists() or any(folder.rglob("meta.json*"))
        entered = set()
        for parent, folders, names in os.walk(folder, True, self._complain_of_folder, True):
            if (real := os.path.realpath(parent)) in entered:
                folders.clear()
                continue
            entered.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for path in (Path(parent, name) for name in sorted(names) if name[0] != "."):
                if is_archive and not self._is_document(path.name):
                    continue
                if path.exists() and not path.is_file():
                    self.complain(f"{path}: is not a regular file")
                else:
                    yield path

    def _is_document(self, name: str) -> bool:
        if name not in _DOCUMENT_NAMES and not name.startswith(_ARCHIVE_FILES):
            self.origin.passed_over["files in a job archive that are no meta.json"] += 1
        return name in _DOCUMENT_NAMES

    def _complain_of_folder(self, error: OSError) -> None:
        self.complain(str(logfiles.unreadable(error.filename, error)))

    def _jobs_in_file(self, path: Path) -> Iterator[JobRecord]:
        with logfiles.open_bytes(path) as file:
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0

            def report() -> None:
                self.report(str(path), file.tell() if size else 0, size or None)

            content = logfiles.decompressed(file, str(path))
            start = content.peek()
            if start[_TAR_MAGIC] == b"ustar":
                yield from self._jobs_in_tar(content, str(path), report)
            elif _JSON_START.match(_JSON_COMMENT.sub("", decode(start))):
                yield from self._jobs_in_json(content, str(path))
            else:
                yield from self._jobs_in_lines(logfiles.lines_of(content, str(path)), path, report)

    def _jobs_in_lines(
        self, numbered: Iterator[tuple[int, str]], path: Path, report: Callable[[], None]
    ) -> Iterator[JobRecord]:
        numbered = (pair for pair in numbered if not pair[1].startswith(_FENCE))
        # CCJL comes last: its key may stand anywhere in a line, and so in a job's name.
        first_lines, kind = _recognise(numbered, path, (SwfReader, *self.log_readers, CcjlReader))
        if not kind:
            return
        reader, first_record = kind(path, self.origin), first_lines[-1][0]
        try:
            for number, line in reader.records(itertools.chain(first_lines, numbered)):
                try:
                    yield from reader.read(line)
                except ValueError as error:
                    if number < first_record and not reader.record_mark.search(line[:1000]):
                        self.origin.passed_over["lines above the first record or header"] += 1
                    else:
                        self.complain(f"{path}:{number}: {reader.title}: {error}")
                if not number % _LINES_BETWEEN_REPORTS:
                    report()
        except InputError as error:
            self.complain(str(error))
        yield from reader.finish()

    def _jobs_in_json(self, content: io.BufferedReader, name: str) -> Iterator[JobRecord]:
        try:
            data = content.read(MAX_DOCUMENT_BYTES + 1)
        except (tarfile.TarError, *logfiles.READ_ERRORS) as error:
            raise logfiles.unreadable(name, error) from None
        if len(data) > MAX_DOCUMENT_BYTES:
            raise InputError(f"{name}: larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes")
        try:
            for line, document in documents_in(_JSON_COMMENT.sub("", decode(data))):
                if is_own_json(document):
                    raise InputError(
                        f"{name}: gisfarm's JSON export cannot be imported; "
                        "use the format ccjl or clustercockpit, or copy the history's file"
                    )
                try:
                    yield from read_document(document, self.origin)
                except (ValueError, RecursionError) as error:
                    self.complain(f"{name}:{line}: {error}")
        except json.JSONDecodeError as error:
            self.complain(f"{name}:{error.lineno}: not JSON, and not read any further: {error.msg}")
        except ValueError:
            self.complain(f"{name}: holds a number that is too long")

    def _jobs_in_tar(
        self, content: io.BufferedReader, name: str, report: Callable[[], None]
    ) -> Iterator[JobRecord]:
        """Read a packed job archive as a stream. Nothing is unpacked."""
        documents = 0
        for archive, member in logfiles.tar_members(content, name):
            if member.isfile() and self._is_document(PurePath(member.name).name):
                documents += 1
                yield from self._jobs_in_member(archive, member, f"{name}/{member.name}")
                report()
        if not documents:
            raise InputError(f"{name}: holds no meta.json; unpack any logs in it first")

    def _jobs_in_member(
        self, archive: tarfile.TarFile, member: tarfile.TarInfo, name: str
    ) -> Iterator[JobRecord]:
        if isinstance(file := archive.extractfile(member), io.BufferedReader):
            try:
                yield from self._jobs_in_json(logfiles.decompressed(file, name), name)
            except InputError as error:
                self.complain(str(error))


def _recognise(
    numbered: Iterator[tuple[int, str]], path: Path, readers: Sequence[type[Reader]]
) -> tuple[list[tuple[int, str]], type[Reader] | None]:
    """The lines that it took to know the format, and its reader. An empty file has none."""
    seen, characters, tried = [], 0, 0
    for number, line in numbered:
        if (text := line.lstrip()).startswith("#"):
            continue
        seen.append((number, line))
        if kind := next((reader for reader in readers if reader.recognises(text)), None):
            return seen, kind
        # A trace's header may be of any length.
        characters, tried = characters + len(line), tried + (not text.startswith(";"))
        if characters > logfiles.MAX_LINE_CHARACTERS or tried >= _LINES_TO_RECOGNISE:
            break
    if not seen:
        return seen, None
    formats = ", ".join(["ClusterCockpit", *(reader.description for reader in readers)])
    raise InputError(f"{path}:{seen[0][0]}: in none of the formats: {formats}")


@dataclass
class ImportTally:
    read_by_cluster: Counter[str] = field(default_factory=Counter)
    new: int = 0
    changed: int = 0
    too_old: int = 0


def import_jobs(history: History, jobs: Iterable[JobRecord], keep_since: int = 0) -> ImportTally:
    """Merge the jobs in, but for those that retention would drop again."""
    tally = ImportTally()
    for batch in _batches(jobs):
        tally.read_by_cluster.update([job.cluster for job in batch])
        kept = [job for job in batch if job.latest_time >= keep_since] if keep_since > 0 else batch
        added = history.add(kept, imported=True)
        tally.too_old += len(batch) - len(kept)
        tally.new += added.new
        tally.changed += added.changed
    return tally


def _batches(jobs: Iterable[JobRecord]) -> Iterator[list[JobRecord]]:
    batch, characters = [], 0
    for job in jobs:
        batch.append(job)
        characters += len(job.ccjl or job.clustercockpit or job.name or "") + 64 * len(job.hosts)
        if len(batch) >= _BATCH_JOBS or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    yield batch
