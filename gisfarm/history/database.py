"""The SQLite file of the history: its format, its versions and its failures."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from gisfarm.errors import StateError
from gisfarm.state import locked, open_private, private_folder, state_errors

APPLICATION_ID = int.from_bytes(b"gisH", "big")
LOCK_WAIT_SECONDS = 30
_WRITER_CACHE_KB = 32_000

# Entry n takes a file from version n to n + 1. Released entries never change.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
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
)


def connect(path: Path, *, create: bool) -> sqlite3.Connection:
    """Open the file at today's version. Without `create`, a missing one reads as empty."""
    with state_errors(path):
        missing = not path.exists()
        if missing and create:
            private_folder(path.parent)
            os.close(open_private(str(path), os.O_RDWR | os.O_CREAT))
    in_memory = missing and not create
    connection = sqlite3.connect(
        ":memory:" if in_memory else path, timeout=LOCK_WAIT_SECONDS, isolation_level=None
    )
    try:
        if in_memory:
            _migrate(connection, path)
        elif _version(connection, path) < len(MIGRATIONS):
            # SQLite does not wait for its own lock when it changes the journal mode.
            with locked(path.with_suffix(".lock"), LOCK_WAIT_SECONDS):
                # With a write-ahead log, no reader ever holds up `publish`.
                connection.execute("PRAGMA journal_mode = WAL")
                _migrate(connection, path)
        connection.execute("PRAGMA synchronous = FULL")
        if create:
            # Room for the pages of one transaction, so that none is written twice.
            connection.execute(f"PRAGMA cache_size = -{_WRITER_CACHE_KB}")
    except BaseException:
        connection.close()
        raise
    return connection


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


@contextlib.contextmanager
def database_errors(path: Path) -> Iterator[None]:
    """Turn a failure of SQLite into a StateError. A damaged file is left as it is."""
    try:
        yield
    except sqlite3.OperationalError as error:
        remedy = "make the state folder writable and give it room, or set GISFARM_STATE_DIR"
        if "locked" in str(error):
            remedy = "end the program that is writing to it, and try again"
        raise StateError(f"{path}: {error}", remedy=remedy) from None
    except sqlite3.DatabaseError as error:
        raise damaged(path, str(error)) from None


def damaged(path: Path, cause: str) -> StateError:
    return StateError(
        f"{path}: the history is damaged: {cause}",
        remedy=f"restore it from a backup, or move {path.name}* away to start an empty history; "
        "the sqlite3 program's .recover command can save what is left",
    )


def _version(connection: sqlite3.Connection, path: Path) -> int:
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and (application or version or tables):
        raise damaged(path, "it is a database of another program")
    if version > len(MIGRATIONS):
        raise StateError(
            f"{path}: a newer gisfarm wrote this history (format {version}; "
            f"this release reads up to {len(MIGRATIONS)})",
            remedy="upgrade gisfarm",
        )
    return int(version)


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    with transaction(connection):
        for migration in MIGRATIONS[_version(connection, path) :]:
            for statement in migration:
                connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
