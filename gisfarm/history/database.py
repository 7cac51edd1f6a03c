"""The history's SQLite file: its format, and records as rows of the table `jobs`."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Sequence
from typing import Any

from gisfarm.database import Format
from gisfarm.history.record import JobRecord

_MIGRATIONS = (
    (
        """CREATE TABLE jobs (
            id INTEGER PRIMARY KEY,
            latest_time INTEGER NOT NULL, core_seconds REAL, job_type TEXT,
            statements TEXT, -- what each source said, as JSON; NULL if the row is all there is
            cluster TEXT NOT NULL, local_id TEXT NOT NULL, source TEXT NOT NULL,
            submit_time INTEGER, start_time INTEGER, end_time INTEGER, outcome TEXT NOT NULL,
            queue TEXT, user TEXT, "group" TEXT, project TEXT, name TEXT,
            cpus INTEGER, gpus INTEGER, nodes INTEGER,
            wall_seconds INTEGER, time_limit_seconds INTEGER, cpu_seconds INTEGER,
            requested_memory_mb INTEGER, used_memory_mb INTEGER,
            exit_code INTEGER, eligible_time INTEGER,
            hosts TEXT, hardware_threads TEXT, grid_job_id TEXT, grid_user TEXT, vo TEXT,
            stated_type TEXT, environment TEXT, ccjl TEXT, clustercockpit TEXT)""",
        "CREATE INDEX jobs_by_id ON jobs (local_id, cluster)",
        # These hold whatever their queries filter or sum, so that those never visit the table.
        "CREATE INDEX jobs_by_time ON jobs (latest_time, cluster, outcome)",
        """CREATE INDEX jobs_by_user ON jobs (user, latest_time, cluster, outcome, queue)
            WHERE user IS NOT NULL""",
        """CREATE INDEX jobs_by_queue
            ON jobs (queue, latest_time, cluster, outcome, submit_time, start_time, core_seconds)
            WHERE queue IS NOT NULL""",
        "CREATE TABLE clusters (name TEXT PRIMARY KEY, lrms_type TEXT NOT NULL, nodes TEXT)",
        "CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL)",
        "INSERT INTO counters VALUES ('imports', 0), ('earlier_clock', strftime('%s', 'now'))",
    ),
    ("ALTER TABLE jobs ADD COLUMN fqan TEXT",),
    (
        """CREATE INDEX jobs_by_use ON jobs (latest_time, cluster, queue,
            start_time, end_time, wall_seconds, core_seconds, gpus, vo, user)""",
        "CREATE INDEX jobs_without_end ON jobs (id) WHERE end_time IS NULL AND wall_seconds > 0",
        # What each jobmanager was last seen with, as JSON: see `samples` and `changes`.
        """CREATE TABLE levels (jobmanager TEXT PRIMARY KEY, cluster TEXT NOT NULL,
            first_time INTEGER NOT NULL, time INTEGER NOT NULL, valid_until INTEGER NOT NULL,
            levels TEXT NOT NULL)""",
        "CREATE TABLE outlines (jobmanager TEXT PRIMARY KEY, outline TEXT NOT NULL)",
        # Each figure is a level times the seconds, so samples add up. The whole farm's queue is ''.
        """CREATE TABLE samples (tier INTEGER NOT NULL, cluster TEXT NOT NULL, queue TEXT NOT NULL,
            start_time INTEGER NOT NULL, end_time INTEGER NOT NULL, seconds INTEGER NOT NULL,
            cpus INTEGER, used_cpus INTEGER, gpus INTEGER, used_gpus INTEGER,
            running_jobs INTEGER, waiting_jobs INTEGER, waiting_cpus INTEGER)""",
        "CREATE INDEX samples_by_time ON samples (tier, end_time, queue)",
        """CREATE TABLE changes (time INTEGER NOT NULL, cluster TEXT NOT NULL, kind TEXT NOT NULL,
            names TEXT NOT NULL, what TEXT NOT NULL, "before" TEXT, "after" TEXT, note TEXT,
            alias TEXT)""",
        "CREATE INDEX changes_by_time ON changes (time)",
    ),
    (
        # What each of APEL's folders has been given, and the draft of its latest message.
        """CREATE TABLE apel_folders (id INTEGER PRIMARY KEY, path BLOB NOT NULL UNIQUE,
            mark TEXT NOT NULL, draft TEXT)""",
        """CREATE TABLE apel_jobs (folder INTEGER, cluster TEXT, local_id TEXT, start_time INTEGER,
            job INTEGER NOT NULL, PRIMARY KEY (folder, cluster, local_id, start_time))
            WITHOUT ROWID""",
    ),
)

FORMAT = Format(
    "history",
    b"gisH",
    _MIGRATIONS,
    "then restore a backup, or save what is left with the sqlite3 program's .recover command",
)


RECORD_COLUMNS = ", ".join(f'"{field}"' for field in JobRecord._fields)
_ROW_COLUMNS = ("id", "latest_time", "core_seconds", "job_type", "statements", *JobRecord._fields)

_HOSTS = JobRecord._fields.index("hosts")
_THREADS = JobRecord._fields.index("hardware_threads")
_LARGEST_INTEGER = 2**63 - 1


def to_row(row_id: int | None, job: JobRecord, statements: Sequence[JobRecord]) -> list[Any]:
    """The values for `insert`."""
    stated = json.dumps([_columns(one) for one in statements]) if len(statements) > 1 else None
    core_seconds = job.core_seconds
    return [
        row_id,
        job.latest_time,
        core_seconds and float(core_seconds),
        job.job_type,
        stated,
        *_columns(job),
    ]


def insert(connection: sqlite3.Connection, rows: Sequence[Sequence[Any]]) -> None:
    """Columns that are empty in every row are left out, since sqlite3 is slow to bind None."""
    filled = {
        f'"{name}"': column
        for name, column in zip(_ROW_COLUMNS, zip(*rows))
        if column.count(None) < len(rows)
    }
    if filled:
        statement = (
            f"INSERT INTO jobs ({', '.join(filled)}) VALUES ({', '.join('?' * len(filled))})"
        )
        connection.executemany(statement, zip(*filled.values()))


def from_columns(columns: Sequence[Any]) -> JobRecord:
    """A record from the values of RECORD_COLUMNS."""
    values = list(columns)
    hosts, threads = values[_HOSTS], values[_THREADS]
    values[_HOSTS] = tuple(hosts.split("\n")) if hosts else ()
    values[_THREADS] = (
        tuple((host, tuple(numbers)) for host, numbers in load_json(threads)) if threads else ()
    )
    return JobRecord(*values)


def statements_of(stated: str | None, columns: Sequence[Any]) -> list[JobRecord]:
    return [from_columns(one) for one in (load_json(stated) if stated else [columns])]


def load_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise sqlite3.DatabaseError("a stored value is not JSON") from None


def storable(record: JobRecord) -> JobRecord:
    """The record without what SQLite refuses: half characters, and numbers beyond 64 bits."""
    return from_columns([_storable_value(value) for value in _columns(record)])


def _storable_value(value: object) -> object:
    if isinstance(value, str):
        return value.encode("utf-8", "replace").decode()
    return None if isinstance(value, int) and abs(value) > _LARGEST_INTEGER else value


def _columns(record: JobRecord) -> list[Any]:
    values: list[Any] = list(record)
    values[_HOSTS] = "\n".join(record.hosts) or None
    values[_THREADS] = json.dumps(record.hardware_threads) if record.hardware_threads else None
    return values
