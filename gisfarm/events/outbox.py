"""What `publish` has yet to send, and which runs of jobs it has told of."""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from gisfarm.config.settings import Settings
from gisfarm.database import Format, transaction
from gisfarm.history.database import load_json
from gisfarm.history.record import JobRecord

# Starts and ends, each of which is an event for every host.
MAX_ENTRIES = 200_000

# `untold` is a run that had started before the first publish with a broker.
Stage = Literal["untold", "begun", "ended"]
# A batch system reports an end again for some minutes. A run that never ends was in a queue
# that has been hidden since.
_MEMORY_SECONDS: dict[Stage, int] = {"ended": 86400, "begun": 366 * 86400, "untold": 366 * 86400}

_MIGRATIONS = (
    (
        "CREATE TABLE jobmanagers (id TEXT, cluster TEXT, PRIMARY KEY (id, cluster))",
        """CREATE TABLE runs (
            cluster TEXT, local_id TEXT, start_time INTEGER,
            stage TEXT NOT NULL, touched INTEGER NOT NULL, hosts TEXT NOT NULL,
            PRIMARY KEY (cluster, local_id, start_time)) WITHOUT ROWID""",
        "CREATE INDEX runs_by_age ON runs (stage, touched)",
        """CREATE TABLE entries (
            id INTEGER PRIMARY KEY, events INTEGER NOT NULL, sent INTEGER NOT NULL DEFAULT 0,
            job TEXT NOT NULL)""",
    ),
)
_FORMAT = Format(
    "outbox of events", b"gisO", _MIGRATIONS, "the events that wait in it are then lost"
)


class Entry(NamedTuple):
    """A start or an end, and the positions of those of its events that are not sent yet."""

    number: int
    job: JobRecord
    positions: range


def outbox_path(settings: Settings) -> Path:
    return settings.state_path / "outbox.sqlite3"


@contextlib.contextmanager
def open_outbox(settings: Settings) -> Iterator[Outbox]:
    with _FORMAT.open(outbox_path(settings)) as connection:
        yield Outbox(connection)


class Outbox:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self._execute = connection.execute

    def meet(self, jobmanager: str, cluster: str) -> bool:
        """Whether this is the first sight of a jobmanager's cluster."""
        insert = "INSERT OR IGNORE INTO jobmanagers VALUES (?, ?)"
        return bool(self._execute(insert, (jobmanager, cluster)).rowcount)

    def stage_of(self, job: JobRecord) -> tuple[Stage | None, tuple[str, ...]]:
        """How much has been told of a run, and with which hosts."""
        row = self._execute(
            "SELECT stage, hosts FROM runs WHERE cluster = ? AND local_id = ? AND start_time = ?",
            (job.cluster, job.local_id, job.start_time),
        ).fetchone()
        return (row[0], tuple(row[1].split())) if row else (None, ())

    def mark(self, jobs: Iterable[JobRecord], stage: Stage, now: int) -> None:
        self.connection.executemany(
            "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?)",
            (
                (job.cluster, job.local_id, job.start_time, stage, now, " ".join(job.hosts))
                for job in jobs
            ),
        )

    def forget_old_runs(self, cluster: str, now: int) -> None:
        for stage, seconds in _MEMORY_SECONDS.items():
            self._execute(
                "DELETE FROM runs INDEXED BY runs_by_age"
                " WHERE stage = ? AND touched < ? AND cluster = ?",
                (stage, now - seconds, cluster),
            )

    def append(self, jobs: Sequence[JobRecord]) -> int:
        """Queue starts and ends, and return how many of the oldest had to make room."""
        self.connection.executemany(
            "INSERT INTO entries (events, job) VALUES (?, ?)",
            ((count_events(job), _encode(job)) for job in jobs),
        )
        oldest = "DELETE FROM entries WHERE id <= (SELECT max(id) FROM entries) - ?"
        return self._execute(oldest, (MAX_ENTRIES,)).rowcount

    def unsent(self) -> Iterator[Entry]:
        """Every entry that waits, in order."""
        query = "SELECT id, events, sent, job FROM entries WHERE id > ? ORDER BY id LIMIT 200"
        number = 0
        while page := self._execute(query, (number,)).fetchall():
            for number, events, sent, text in page:
                fields = load_json(text)
                job = JobRecord(**{**fields, "hosts": tuple(fields["hosts"])})
                yield Entry(number, job, range(sent, events))

    def mark_sent(self, sent: Mapping[int, int]) -> None:
        """Note how many events of each of these entries need not be sent again."""
        with transaction(self.connection):
            update = "UPDATE entries SET sent = ? WHERE id = ?"
            self.connection.executemany(update, zip(sent.values(), sent))
            delete = "DELETE FROM entries WHERE id = ? AND sent >= events"
            self.connection.executemany(delete, zip(sent))

    def count_unsent(self) -> int:
        return int(self._execute("SELECT total(events - sent) FROM entries").fetchone()[0])


def count_events(job: JobRecord) -> int:
    """A record with an end time stands for the job's end, and one without for its start."""
    return len(job.hosts) + (job.end_time is None)


def _encode(job: JobRecord) -> str:
    return json.dumps(
        {key: value for key, value in zip(job._fields, job) if value not in (None, ())}
    )
