"""The file that keeps reports. Only the receiver writes it."""

from __future__ import annotations

import contextlib
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from gisfarm.config.settings import Settings
from gisfarm.database import Format

_VERSION_1 = """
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
"""
# A row of `jobs` becomes one monitored command, so an id may have several. A key gets an owner.
_VERSION_2 = """
DROP TRIGGER key_used;
DROP TRIGGER job_dropped;
ALTER TABLE jobs RENAME TO old_jobs;
ALTER TABLE keys RENAME TO old_keys;
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    task TEXT NOT NULL,
    job TEXT NOT NULL,
    first_seen INTEGER NOT NULL,
    last_seen INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'running',
    status TEXT,
    interval INTEGER NOT NULL DEFAULT 0,
    cluster TEXT,
    local_id TEXT,
    host TEXT,
    lost_datagrams INTEGER NOT NULL DEFAULT 0,
    sample_step INTEGER NOT NULL DEFAULT 1,
    sample_count INTEGER NOT NULL DEFAULT 0,
    -- The ApMon instance of the `gisfarm run` whose figures these are.
    monitor INTEGER,
    -- The middle of the command's time so far, by the receiver's clock.
    ran_at INTEGER,
    -- The id whose first row has what was reported at submission.
    parent TEXT,
    -- Such a first row that never ran itself, like an array's. It is not listed.
    is_stand_in INTEGER NOT NULL DEFAULT 0,
    refused_values INTEGER NOT NULL DEFAULT 0
);
-- Ids are never reused, since `latest` and `samples` may still name a key that was given up.
CREATE TABLE keys (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    numeric INTEGER NOT NULL,
    jobs INTEGER NOT NULL DEFAULT 0,
    -- The job that brought in a key of the users' own, and its task.
    owner INTEGER,
    task TEXT
);
INSERT INTO sqlite_sequence SELECT 'jobs', seq FROM sqlite_sequence WHERE name = 'old_jobs';
INSERT INTO jobs SELECT old_jobs.*, run.instance,
    coalesce(wall.time - CAST(wall.value / 2 AS INTEGER), last_seen), NULL, 0, 0
FROM old_jobs
LEFT JOIN latest run
    ON run.job = old_jobs.id AND run.key = (SELECT id FROM old_keys WHERE name = 'LoadAvg')
LEFT JOIN latest wall
    ON wall.job = old_jobs.id AND wall.key = (SELECT id FROM old_keys WHERE name = 'WallTime');
INSERT INTO keys SELECT old_keys.*, owner, (SELECT task FROM jobs WHERE id = owner)
FROM old_keys LEFT JOIN (SELECT key, min(job) AS owner FROM latest GROUP BY key) ON key = id;
DROP TABLE old_jobs;
DROP TABLE old_keys;
CREATE INDEX jobs_by_id ON jobs (job, task, id, monitor);
CREATE INDEX jobs_by_local_id ON jobs (local_id) WHERE local_id IS NOT NULL;
CREATE INDEX jobs_by_parent ON jobs (parent, task) WHERE parent IS NOT NULL;
""" + _VERSION_1[_VERSION_1.index("CREATE TRIGGER") :]
_FORMAT = Format(
    "store of job reports",
    b"gisR",
    # A statement ends where the next line begins another, or a comment on it.
    [re.split(r"(?<=;)\n(?!END|\s)", script) for script in (_VERSION_1, _VERSION_2)],
    "that loses only the jobs' own reports",
)
store_errors = _FORMAT.errors


def store_path(settings: Settings) -> Path:
    return settings.state_path / "reports.sqlite"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the store, and make it if there is none."""
    with _FORMAT.open(path) as database:
        # The first write of a `with database` block begins its transaction.
        database.isolation_level = "DEFERRED"
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA cache_size = -32768")
        database.execute("PRAGMA wal_autocheckpoint = 8192")
        database.execute("PRAGMA journal_size_limit = 67108864")
        database.execute("PRAGMA temp_store = MEMORY")
        yield database


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the store for queries. Where there is none, they find nothing, and none is made."""
    with _FORMAT.open(path, create=False) as database:
        database.execute("PRAGMA query_only = ON")
        yield database
