"""The history's SQLite file: its format, and records as rows of the table `jobs`."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator, Sequence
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
    (
        *(f"DROP INDEX IF EXISTS jobs_by_{name}" for name in ("time", "user", "queue", "use")),
        # Each also holds what `bookings` sums, which then needs neither the table nor a sort.
        """CREATE INDEX jobs_by_time ON jobs (latest_time, cluster, outcome,
            start_time, end_time, wall_seconds, core_seconds, gpus, vo)""",
        """CREATE INDEX jobs_by_user ON jobs (user, latest_time, cluster, outcome, queue,
            start_time, end_time, wall_seconds, core_seconds, gpus, vo)""",
        """CREATE INDEX jobs_by_queue ON jobs (queue, latest_time, cluster, outcome, submit_time,
            start_time, core_seconds, end_time, wall_seconds, gpus, vo)""",
    ),
)

FORMAT = Format(
    "history",
    b"gisH",
    _MIGRATIONS,
    "then restore a backup, or save what is left with the sqlite3 program's .recover command",
)


RECORD_COLUMNS = ", ".join(f'"{field}"' for field in JobRecord._fields)

_HOSTS = JobRecord._fields.index("hosts")
_THREADS = JobRecord._fields.index("hardware_threads")
_LARGEST_INTEGER = 2**63 - 1
# Few enough to stay in the processor's cache while they are turned into columns.
_JOBS_AT_ONCE = 500
# Within a statement, SQLite keeps its place in each index. It may allow only 999 values in one.
_ROWS_PER_STATEMENT = 25


def insert(
    connection: sqlite3.Connection,
    jobs: Sequence[JobRecord],
    row_ids: Sequence[int | None] = (),
    statements: Sequence[Sequence[JobRecord]] = (),
) -> None:
    """Add a row for each job. By default it has a new id, and the job is its only statement."""
    for at in range(0, len(jobs), _JOBS_AT_ONCE):
        part = slice(at, at + _JOBS_AT_ONCE)
        some = jobs[part]
        columns: dict[str, Sequence[Any]] = dict(zip(JobRecord._fields, zip(*some)))
        hosts, threads = columns["hosts"], columns["hardware_threads"]
        columns.update(
            id=row_ids[part],
            latest_time=[job.latest_time for job in some],
            core_seconds=[(seconds := job.core_seconds) and float(seconds) for job in some],
            job_type=[job.job_type for job in some],
            statements=list(map(_statements_text, statements[part])),
            hosts=list(map(_hosts_text, hosts)) if any(hosts) else (),
            hardware_threads=list(map(_threads_text, threads)) if any(threads) else (),
        )
        _insert_columns(connection, columns)


def _insert_columns(connection: sqlite3.Connection, columns: dict[str, Sequence[Any]]) -> None:
    """Those that are empty in every row are left out, since sqlite3 is slow to bind None."""
    filled = {
        f'"{name}"': column
        for name, column in columns.items()
        if column and (column[0] is not None or column.count(None) < len(column))
    }
    # The transaction undoes a failure. OR FAIL spares each statement a journal of its own.
    head, width = f"INSERT OR FAIL INTO jobs ({', '.join(filled)}) VALUES ", len(filled)
    row = f"({','.join('?' * width)})"
    values = [None] * (width * len(columns["source"]))
    for position, column in enumerate(filled.values()):
        values[position::width] = column
    for at in range(0, len(values), width * _ROWS_PER_STATEMENT):
        some = values[at : at + width * _ROWS_PER_STATEMENT]
        connection.execute(head + ",".join([row] * (len(some) // width)), some)


def with_ids(
    connection: sqlite3.Connection, columns: str, local_ids: Sequence[str]
) -> Iterator[Any]:
    """Some columns of each row that has one of these local ids, in any cluster."""
    for at in range(0, len(local_ids), _JOBS_AT_ONCE):
        some = local_ids[at : at + _JOBS_AT_ONCE]
        # With IN, SQLite would first build an index of the ids.
        yield from connection.execute(
            f"SELECT {columns} FROM (VALUES {','.join(['(?)'] * len(some))})"
            " CROSS JOIN jobs ON local_id = column1",
            some,
        )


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
    values[_HOSTS] = _hosts_text(record.hosts)
    values[_THREADS] = _threads_text(record.hardware_threads)
    return values


def _statements_text(statements: Sequence[JobRecord]) -> str | None:
    return json.dumps([_columns(one) for one in statements]) if len(statements) > 1 else None


def _hosts_text(hosts: Sequence[str]) -> str | None:
    return "\n".join(hosts) or None


def _threads_text(threads: Sequence[object]) -> str | None:
    return json.dumps(threads) if threads else None
