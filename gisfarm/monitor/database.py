"""The file that keeps reports. Only the receiver writes it."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from gisfarm.config.settings import Settings
from gisfarm.errors import StateError
from gisfarm.state import open_private, private_folder, state_errors

VERSION = 1

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE jobs (
    -- Never reused, since links hold it.
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    task TEXT NOT NULL,
    job TEXT NOT NULL,
    -- By the receiver's clock.
    first_seen INTEGER NOT NULL,
    last_seen INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'running',
    status TEXT,
    interval INTEGER NOT NULL DEFAULT 0,
    cluster TEXT,
    local_id TEXT,
    host TEXT,
    lost_datagrams INTEGER NOT NULL DEFAULT 0,
    -- The seconds that one sample stands for, and an upper bound of the number of samples.
    sample_step INTEGER NOT NULL DEFAULT 1,
    sample_count INTEGER NOT NULL DEFAULT 0,
    UNIQUE (job, task)
);
CREATE INDEX jobs_by_local_id ON jobs (local_id) WHERE local_id IS NOT NULL;
-- `statuses` is a JSON list of [time, instance, sequence, status], oldest first.
CREATE TABLE timelines (job INTEGER PRIMARY KEY, statuses TEXT NOT NULL);
CREATE TABLE keys (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    numeric INTEGER NOT NULL,
    jobs INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE latest (
    job INTEGER, key INTEGER, value NOT NULL, time INTEGER, instance INTEGER, sequence INTEGER,
    PRIMARY KEY (job, key)
) WITHOUT ROWID;
-- `numbers` is a JSON object by key id. `slot` is time / sample_step.
CREATE TABLE samples (
    job INTEGER, slot INTEGER, time INTEGER NOT NULL, numbers TEXT NOT NULL,
    PRIMARY KEY (job, slot)
) WITHOUT ROWID;
CREATE TRIGGER key_used AFTER INSERT ON latest BEGIN
    UPDATE keys SET jobs = jobs + 1 WHERE id = new.key;
END;
CREATE TRIGGER job_dropped AFTER DELETE ON jobs BEGIN
    UPDATE keys SET jobs = jobs - 1 WHERE id IN (SELECT key FROM latest WHERE job = old.id);
    DELETE FROM latest WHERE job = old.id;
    DELETE FROM samples WHERE job = old.id;
    DELETE FROM timelines WHERE job = old.id;
END;
PRAGMA user_version = {VERSION};
COMMIT;
"""


def store_path(settings: Settings) -> Path:
    return settings.state_path / "reports.sqlite"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the store, and make it if there is none."""
    private_folder(path.parent)
    with state_errors(path):
        # Closing any descriptor of the file would drop this process's SQLite locks on it.
        if not path.exists():
            os.close(open_private(str(path), os.O_RDWR | os.O_CREAT))
    with _connected(path, str(path)) as database:
        is_new = _is_new(path, database)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA cache_size = -32768")
        database.execute("PRAGMA wal_autocheckpoint = 8192")
        database.execute("PRAGMA journal_size_limit = 67108864")
        database.execute("PRAGMA temp_store = MEMORY")
        if is_new:
            database.executescript(_SCHEMA)
        yield database


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the store for queries. Where there is none, they find nothing, and none is made."""
    with state_errors(path):
        exists = path.exists()
    if exists:
        with _connected(path, str(path)) as database:
            database.execute("PRAGMA query_only = ON")
            if not _is_new(path, database):
                yield database
                return
    with _connected(path, ":memory:") as database:
        database.executescript(_SCHEMA)
        yield database


@contextlib.contextmanager
def store_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StateError(
            f"{path}: {error}",
            remedy="check the state folder's owner and free space; "
            "if the file is damaged, move it away, which loses only the jobs' own reports",
        ) from None


@contextlib.contextmanager
def _connected(path: Path, name: str) -> Iterator[sqlite3.Connection]:
    with store_errors(path):
        database = sqlite3.connect(name, timeout=10)
    with contextlib.closing(database):
        with store_errors(path):
            database.execute("PRAGMA schema_version")
        yield database


def _is_new(path: Path, database: sqlite3.Connection) -> bool:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise StateError(
            f"{path}: has format {version}, and this release reads up to {VERSION}",
            remedy="upgrade gisfarm",
        )
    return version == 0
