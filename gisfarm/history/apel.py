"""Accounting for APEL: job records, in messages, in the folder that ssmsend empties.

A message is written as a draft, then noted in the history with its jobs, then renamed into place.
So after a kill, a draft that is noted still has to be renamed, and any other is deleted.
"""

from __future__ import annotations

import functools
import os
import re
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gisfarm.config.endpoints import endpoint_of
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.config.settings import Settings
from gisfarm.database import transaction
from gisfarm.errors import GisfarmError
from gisfarm.history.database import RECORD_COLUMNS, from_columns
from gisfarm.history.queries import Selection, published_clusters
from gisfarm.history.record import JobRecord
from gisfarm.history.steps import DAY
from gisfarm.history.store import History
from gisfarm.state import open_private

HEADER = "APEL-individual-job-message: v0.3\n"
MAX_RECORDS = 1000
# The messaging service takes 1 MB, after the message has been signed and encoded.
MAX_BYTES = 500_000
# The width of the columns in APEL's database.
_LONGEST_VALUE = 255
_IDS_NAMED = 10
# The loader has no escaping, and ends a record at `%%` wherever that stands.
_UNSAFE = re.compile(r"[^ -~]|%(?=%)")
# Beside dirq's subfolders, since ssmsend purges strange files inside those.
_DRAFT = ".gisfarm-"
# A run keeps its row when a later source corrects its start, and its start when imported anew.
_NOT_SENT = """NOT EXISTS (SELECT 1 FROM apel_jobs AS sent
    WHERE sent.folder = ? AND sent.cluster = jobs.cluster AND sent.local_id = jobs.local_id
    AND (sent.start_time = jobs.start_time OR sent.job = jobs.id))"""


class Usage(NamedTuple):
    row_id: int
    job: JobRecord
    text: str


@dataclass
class Tally:
    jobs: int = 0
    messages: int = 0
    without_benchmark: int = 0
    # By reason: how many jobs were left out, and the ids of the first few.
    left_out: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


class Export:
    """The messages about some of the history's jobs."""

    def __init__(
        self, settings: Settings, history: History, selection: Selection, *, local_jobs: bool
    ) -> None:
        self._settings, self._history, self._selection = settings, history, selection
        self._local_jobs, self._now = local_jobs, int(time.time())
        self._clusters = published_clusters(history)
        self._place = functools.cache(self._fields_of_place)
        self.tally = Tally()

    def messages(self, unsent_to: int | None = None) -> Iterator[list[Usage]]:
        message: list[Usage] = []
        size = len(HEADER)
        for usage in self._usages(unsent_to):
            if len(message) == MAX_RECORDS or size + len(usage.text) > MAX_BYTES:
                yield message
                message, size = [], len(HEADER)
            message.append(usage)
            size += len(usage.text)
        if message:
            yield message

    def _usages(self, unsent_to: int | None) -> Iterator[Usage]:
        for row_id, job in self._jobs(unsent_to):
            # A gateway's record may yet show that it was a grid job.
            if not job.is_grid_job and job.latest_time > self._now - self._settings.validity:
                reason: str | None = "local, and ended only just now"
            else:
                reason = _obstacle(job, self._now)
            if reason:
                self.tally.left_out[reason] += 1
                if len(self.tally.examples[reason]) < _IDS_NAMED:
                    self.tally.examples[reason].append(job.local_id)
                continue
            place = self._place(job.cluster, job.queue)
            self.tally.jobs += 1
            self.tally.without_benchmark += "ServiceLevel" not in place
            yield Usage(row_id, job, format_record(job, place))

    def _jobs(self, unsent_to: int | None) -> Iterator[tuple[int, JobRecord]]:
        """In pages, so that no reading is under way when a message is noted."""
        where, values = self._selection.where()
        # A job that never ran has used nothing.
        where += " AND (start_time > 0 OR wall_seconds > 0 OR cpu_seconds > 0)"
        if not self._local_jobs:
            where += " AND (grid_job_id != '' OR grid_user != '')"
        if unsent_to is not None:
            where, values = f"{where} AND {_NOT_SENT}", [*values, unsent_to]
        query = (
            f"SELECT id, {RECORD_COLUMNS} FROM jobs NOT INDEXED"
            f" WHERE id > ? AND {where} ORDER BY id LIMIT {MAX_RECORDS}"
        )
        last = 0
        while rows := self._history.connection.execute(query, [last, *values]).fetchall():
            yield from ((row[0], from_columns(row[1:])) for row in rows)
            last = rows[-1][0]

    def _fields_of_place(self, cluster: str, queue: str | None) -> dict[str, object]:
        settings, lrms = self._settings, self._clusters.get(cluster)
        unnamed = [one for one in settings.jobmanagers if not one.cluster]
        candidates = [
            *(one for one in settings.jobmanagers if one.cluster == cluster),
            *(one for one in unnamed if lrms is None or one.provider in (None, lrms)),
        ]
        own = candidates[0] if candidates else JobManagerSettings()
        lrms = lrms or own.provider or "unknown"
        endpoint = endpoint_of(settings, own.name or f"jobmanager-{lrms}", lrms, own.contact)
        fields: dict[str, object] = {
            "Site": settings.site_name,
            "SubmitHost": endpoint.contact,
            "InfrastructureDescription": f"GISFARM-{endpoint.type}-{lrms}".upper(),
        }
        score = own.benchmark_of(queue or "") or settings.glue.benchmark
        levels = {"hepscore23": score.hepscore23, "hepspec": score.hs06, "si2k": score.si00}
        if kind := next((kind for kind, level in levels.items() if level), None):
            fields.update(ServiceLevelType=kind, ServiceLevel=levels[kind])
        return fields


def _obstacle(job: JobRecord, now: int) -> str | None:
    """For one record that it cannot take, APEL refuses the whole message."""
    if job.cpu_seconds is None or job.cpu_seconds < 0:
        return "no measured CPU time"
    if not job.start_time or not job.end_time:
        return "no known start or end"
    if not 0 < job.start_time <= job.end_time <= now + DAY or (job.run_seconds or 0) < 0:
        return "an end before the start, or in the future"
    return None if _value(job.local_id) else "an id that is too long"


def format_record(job: JobRecord, place: dict[str, object]) -> str:
    # APEL takes the VO from the FQAN, and a token's group need not start with the VO's name.
    fqan_vo = (job.fqan or "").split("/")[1:2]
    fits_vo = not job.vo or [job.vo.lower()] == [name.lower() for name in fqan_vo]
    fields = {
        **place,
        "MachineName": job.cluster,
        "Queue": job.queue,
        "LocalJobId": job.local_id,
        "LocalUserId": job.user,
        "GlobalUserName": job.grid_user,
        "FQAN": job.fqan if fits_vo else None,
        "VO": job.vo,
        "WallDuration": job.run_seconds,
        "CpuDuration": job.cpu_seconds,
        "Processors": job.cpus,
        "NodeCount": job.node_count,
        "StartTime": job.start_time,
        "EndTime": job.end_time,
        "InfrastructureType": "grid" if job.is_grid_job else "local",
        "MemoryReal": job.used_memory_mb and job.used_memory_mb * 1024,
    }
    lines = (f"{key}: {text}\n" for key, value in fields.items() if (text := _value(value)))
    return "".join(lines) + "%%\n"


def _value(value: object) -> str | None:
    r"""ASCII, with `\xC3\xA9` as in a subject. A value is left out rather than cut."""
    text = _UNSAFE.sub(
        lambda found: "".join(f"\\x{byte:02X}" for byte in found[0].encode(errors="replace")),
        "" if value is None else str(value).strip(" "),
    )
    return text if len(text) <= _LONGEST_VALUE else None


def format_message(message: list[Usage]) -> str:
    return HEADER + "".join(usage.text for usage in message)


def write_messages(export: Export, history: History, folder: Path, *, again: bool) -> None:
    """Add to a dirq folder what it has not been given. The caller must hold a lock."""
    connection = history.connection
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder_id = _folder_id(connection, folder)
        # Other state folders may write here too.
        query = "SELECT mark, draft FROM apel_folders WHERE id = ?"
        mark, noted = connection.execute(query, (folder_id,)).fetchone()
        for draft in folder.glob(f"{_DRAFT}{mark}-*"):
            if draft.name == noted:
                _release(draft)
            else:
                draft.unlink()
        for message in export.messages(None if again else folder_id):
            name = f"{int(time.time()):08x}{os.urandom(3).hex()}"
            draft = folder / f"{_DRAFT}{mark}-{name}"
            _write_durably(draft, format_message(message))
            _note(connection, folder_id, draft, message)
            _release(draft)
            export.tally.messages += 1
    except OSError as error:
        raise GisfarmError(
            f"{folder}: cannot be written: {error.strerror}",
            remedy="mend that and run this again, which sends what is left",
        ) from None


def _folder_id(connection: sqlite3.Connection, folder: Path) -> int:
    path = os.fsencode(folder.resolve())
    with transaction(connection):
        statement = "INSERT OR IGNORE INTO apel_folders (path, mark) VALUES (?, ?)"
        connection.execute(statement, (path, os.urandom(4).hex()))
        query = "SELECT id FROM apel_folders WHERE path = ?"
        return int(connection.execute(query, (path,)).fetchone()[0])


def _write_durably(draft: Path, text: str) -> None:
    with open(draft, "x", encoding="ascii", opener=open_private) as file:
        # ssmsend locks a message by a hard link, for which it must be allowed to write to it.
        os.fchmod(file.fileno(), draft.parent.stat().st_mode & 0o660)
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    _sync(draft.parent)


def _note(connection: sqlite3.Connection, folder: int, draft: Path, message: list[Usage]) -> None:
    rows = [(folder, job.cluster, job.local_id, job.start_time, row) for row, job, _ in message]
    with transaction(connection):
        connection.executemany("INSERT OR REPLACE INTO apel_jobs VALUES (?, ?, ?, ?, ?)", rows)
        connection.execute("UPDATE apel_folders SET draft = ? WHERE id = ?", (draft.name, folder))


def _release(draft: Path) -> None:
    """dirq's names are 8 hexadecimal digits for a subfolder, and 14 for a message."""
    name = draft.name.rpartition("-")[2]
    subfolder = draft.with_name(name[:8])
    subfolder.mkdir(exist_ok=True)
    if subfolder.stat().st_uid == os.geteuid():
        subfolder.chmod(draft.parent.stat().st_mode & 0o2770)
    draft.rename(subfolder / name)
    _sync(draft.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
