"""The events of unfinished jobs. They wait on disk, so they take no memory and outlive a kill."""

from __future__ import annotations

import contextlib
import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Optional

from gisfarm.config.settings import Settings
from gisfarm.database import Format
from gisfarm.events.payloads import BEGIN, END, RUNJOB, Facts
from gisfarm.events.runs import Run, split_into_runs
from gisfarm.history.database import load_json

# How long a job may overrun its limit: prologues and epilogues take time.
GRACE_SECONDS = 3600
# How long a stored job is remembered, and a timed-out one can still be completed.
MEMORY_SECONDS = 7 * 86400

_MIGRATIONS = (
    (
        """CREATE TABLE jobs (
            id INTEGER PRIMARY KEY, cluster TEXT NOT NULL, local_id TEXT NOT NULL,
            touched INTEGER NOT NULL,
            deadline INTEGER, -- NULL once nothing is awaited
            failed INTEGER NOT NULL DEFAULT 0,
            stored TEXT NOT NULL DEFAULT '[]', -- the submit time and spans of each stored run
            UNIQUE (cluster, local_id))""",
        "CREATE INDEX jobs_by_deadline ON jobs (deadline, touched)",
        """CREATE TABLE events (
            job INTEGER NOT NULL, digest BLOB NOT NULL, kind TEXT NOT NULL, time INTEGER NOT NULL,
            host_count INTEGER NOT NULL, time_limit INTEGER, facts TEXT NOT NULL,
            UNIQUE (job, digest))""",
    ),
    ("CREATE TABLE orgs (cluster TEXT PRIMARY KEY, org TEXT NOT NULL)",),
)
_FORMAT = Format(
    "store of pending events", b"gisE", _MIGRATIONS, "the events that wait in it are then lost"
)


class _StoredRun(NamedTuple):
    submit_time: Optional[int]
    spans: dict[str, tuple[int, int]]

    def covers(self, event: Facts) -> bool:
        first, last = self.spans[event.kind]
        return first <= event.time <= last and event.submit_time in (None, self.submit_time)


def pending_path(settings: Settings) -> Path:
    return settings.state_path / "events.sqlite3"


@contextlib.contextmanager
def open_pending(settings: Settings) -> Iterator[Pending]:
    with _FORMAT.open(pending_path(settings)) as connection:
        yield Pending(connection, settings.events.timeout)


class Pending:
    """Writers hold a transaction on `connection`. `cluster` is the name that events came under."""

    def __init__(self, connection: sqlite3.Connection, timeout: int) -> None:
        self.connection = connection
        self._execute = connection.execute
        self._timeout = timeout

    def add(self, cluster: str, event: Facts) -> list[Run] | None:
        """Hand over the runs that an event completes. None if the event is known already."""
        job, stored = self._job(cluster, event.local_id)
        if any(run.covers(event) for run in stored):
            return None
        row = (job, _digest(event), event.kind, event.time, event.host_count)
        if not self._execute(
            "INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?, ?)",
            (*row, event.time_limit_seconds, json.dumps(event)),
        ).rowcount:
            return None
        whole = self._take_whole_runs(job, stored) if self._may_be_whole(job) else []
        self._set_deadline(job, event)
        return whole

    def org_of(self, cluster: str, claimant: str, *, takes_over: bool) -> str:
        """The organisation that has a cluster's name: the first that used it."""
        verb = "REPLACE" if takes_over else "INSERT OR IGNORE"
        self._execute(f"{verb} INTO orgs VALUES (?, ?)", (cluster, claimant))
        return str(
            self._execute("SELECT org FROM orgs WHERE cluster = ?", (cluster,)).fetchone()[0]
        )

    def overdue(self, now: int, quiet_seconds: int, limit: int) -> list[tuple[int, str, str]]:
        """The row, cluster and local id of jobs past their deadline, unless just heard of."""
        return self._execute(
            "SELECT id, cluster, local_id FROM jobs WHERE deadline < ? AND touched <= ? LIMIT ?",
            (now, int(time.time()) - quiet_seconds, limit),
        ).fetchall()

    def give_up(self, job: int) -> str | None:
        """Stop waiting, and say what the job lacks. None if only scraps of a stored one remain."""
        self._execute(
            "UPDATE jobs SET deadline = NULL, failed = 1, touched = ? WHERE id = ?",
            (int(time.time()), job),
        )
        (text,) = self._execute("SELECT stored FROM jobs WHERE id = ?", (job,)).fetchone()
        submit_times = {run.submit_time for run in _stored_runs(text)}
        run = split_into_runs(self._events(job))[-1]
        is_requeued = run.runjob and run.runjob.submit_time in submit_times
        if is_requeued or (submit_times and not run.runjob and not run.begins):
            return None
        return run.lacks() or "its events are of different runs"

    def forget_old(self) -> None:
        old = "SELECT id FROM jobs WHERE deadline IS NULL AND touched < ?"
        before = (int(time.time()) - MEMORY_SECONDS,)
        self._execute(f"DELETE FROM events WHERE job IN ({old})", before)
        self._execute(f"DELETE FROM jobs WHERE id IN ({old})", before)

    def count_waiting(self) -> int:
        return int(self._execute("SELECT count(deadline) FROM jobs").fetchone()[0])

    def count_failed(self) -> int:
        return int(
            self._execute("SELECT total(failed) FROM jobs WHERE stored = '[]'").fetchone()[0]
        )

    def _job(self, cluster: str, local_id: str) -> tuple[int, list[_StoredRun]]:
        query = "SELECT id, stored FROM jobs WHERE cluster = ? AND local_id = ?"
        if row := self._execute(query, (cluster, local_id)).fetchone():
            return row[0], _stored_runs(row[1])
        insert = "INSERT INTO jobs (cluster, local_id, touched) VALUES (?, ?, 0)"
        return self._execute(insert, (cluster, local_id)).lastrowid or 0, []

    def _events(self, job: int) -> list[Facts]:
        rows = self._execute("SELECT facts FROM events WHERE job = ?", (job,))
        return [Facts(*load_json(text)) for (text,) in rows]

    def _may_be_whole(self, job: int) -> bool:
        """Spares a job on thousands of nodes from being loaded for each of its events."""
        query = "SELECT kind, count(*) >= min(host_count) FROM events WHERE job = ? GROUP BY kind"
        enough = dict(self._execute(query, (job,)).fetchall())
        return bool(RUNJOB in enough and enough.get(BEGIN) and enough.get(END))

    def _take_whole_runs(self, job: int, stored: list[_StoredRun]) -> list[Run]:
        events = self._events(job)
        if stored:
            # A late end of a stored run must not end the next one.
            dispatch = min(event.time for event in events if event.kind == RUNJOB)
            events = [event for event in events if event.kind != END or event.time >= dispatch]
        whole = [run for run in split_into_runs(events) if not run.lacks()]
        for run in whole:
            stored.append(_StoredRun(run.events[0].submit_time, run.spans()))
            taken = [(job, _digest(event)) for event in events if stored[-1].covers(event)]
            self.connection.executemany("DELETE FROM events WHERE job = ? AND digest = ?", taken)
            update = "UPDATE jobs SET stored = ?, failed = 0 WHERE id = ?"
            self._execute(update, (json.dumps(stored), job))
        return whole

    def _set_deadline(self, job: int, event: Facts) -> None:
        now = int(time.time())
        start, time_limit, dispatches = self._execute(
            "SELECT coalesce(max(CASE WHEN kind != :end THEN time END), max(time)),"
            " max(time_limit), total(kind = :runjob) FROM events WHERE job = :job",
            {"end": END, "runjob": RUNJOB, "job": job},
        ).fetchone()
        allowed = time_limit + GRACE_SECONDS if time_limit else self._timeout
        deadline = None if start is None else min(start or now, now) + allowed
        # A job fails once, unless it is dispatched again.
        if event.kind == RUNJOB and dispatches > 1:
            self._execute("UPDATE jobs SET failed = 0 WHERE id = ?", (job,))
        self._execute(
            "UPDATE jobs SET touched = ?, deadline = CASE WHEN NOT failed THEN ? END WHERE id = ?",
            (now, deadline, job),
        )


def _stored_runs(text: str) -> list[_StoredRun]:
    return [_StoredRun(*run) for run in load_json(text)]


def _digest(event: Facts) -> bytes:
    return hashlib.blake2b(json.dumps(event).encode(), digest_size=12).digest()
