"""Writes admitted datagrams to the store, and keeps it within its limits."""

from __future__ import annotations

import functools
import itertools
import json
import sqlite3
from collections.abc import Iterable
from typing import Any, NamedTuple

from gisfarm.config.monitor import MonitorSettings
from gisfarm.monitor import statuses
from gisfarm.monitor.admission import Arrival, Counters
from gisfarm.monitor.keys import MAX_NAME_BYTES, STANDARD, Value, describe, is_name, typed

MAX_TEXT_LENGTH = 2000
MAX_STATUSES = 100
_MAX_LABEL_LENGTH = 200
_MAX_INTERVAL = 86400
# Within this many seconds, a sender's numbers tell the order better than times do.
_REORDER_SECONDS = 10
# Dropping more jobs than this at once would hold up the datagrams that wait.
_DROP_AT_ONCE = 500
_VALUES_AT_ONCE = 64

_SET_LATEST = f"""
INSERT INTO latest SELECT ?, column1, column2, ?, ?, ? FROM (VALUES {{pairs}}) WHERE true
ON CONFLICT (job, key) DO UPDATE
SET value = excluded.value, time = excluded.time,
    instance = excluded.instance, sequence = excluded.sequence
WHERE CASE WHEN instance = excluded.instance AND abs(time - excluded.time) < {_REORDER_SECONDS}
    THEN excluded.sequence >= sequence ELSE excluded.time >= time END
"""
_ADD_SAMPLE = """
INSERT INTO samples VALUES (?, ?, ?, ?) ON CONFLICT (job, slot) DO UPDATE
SET time = max(time, excluded.time),
    numbers = CASE WHEN excluded.time >= time THEN json_patch(numbers, excluded.numbers)
        ELSE json_patch(excluded.numbers, numbers) END
"""
_UPDATE_JOB = """
UPDATE jobs SET last_seen = ?, lost_datagrams = max(0, lost_datagrams + ?),
    sample_step = ?, sample_count = ?, interval = coalesce(?, interval), host = coalesce(?, host)
WHERE id = ?
"""
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class _Stamp(NamedTuple):
    time: int
    instance: Any
    sequence: Any

    def precedes(self, other: _Stamp) -> bool:
        is_same_sender = self.instance is not None and self.instance == other.instance
        if is_same_sender and abs(self.time - other.time) < _REORDER_SECONDS:
            return bool(self.sequence < other.sequence)
        return self.time < other.time


class Store:
    def __init__(
        self, database: sqlite3.Connection, settings: MonitorSettings, counters: Counters
    ) -> None:
        self._database = database
        self._settings = settings
        self._counters = counters
        self._load_keys()

    def add(self, arrivals: Iterable[Arrival]) -> None:
        """Store datagrams in one transaction."""
        try:
            with self._database:
                for arrival in arrivals:
                    self._add(arrival)
        except sqlite3.Error:
            self._load_keys()
            raise

    def prune(self, now: int) -> bool:
        """Drop some of the jobs that are too old or too many. Returns whether more may be due."""
        settings, execute = self._settings, self._database.execute
        jobs, old = execute(
            "SELECT count(*), total(last_seen < ?) FROM jobs", (now - settings.keep,)
        ).fetchone()
        pages, free, page_size = (
            execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        too_large = 1 - settings.max_size * 1024**2 / ((pages - free) * page_size)
        due = max(int(old), jobs - settings.max_jobs, int(jobs * too_large) + (too_large > 0))
        if (count := min(due, jobs, _DROP_AT_ONCE)) <= 0:
            return False
        with self._database:
            oldest = "SELECT id FROM jobs ORDER BY last_seen, id LIMIT ?"
            execute(f"DELETE FROM jobs WHERE id IN ({oldest})", (count,))
            execute("DELETE FROM keys WHERE jobs <= 0")
        self._load_keys()
        self._counters.evicted_jobs += max(0, count - int(old))
        return True

    def _load_keys(self) -> None:
        rows = self._database.execute("SELECT name, id, numeric FROM keys").fetchall()
        self._key_ids: dict[str, int] = {name: key for name, key, _ in rows}
        self._numeric: set[str] = {name for name, _, numeric in rows if numeric}
        self._own_key_ids = {key for name, key, _ in rows if name not in STANDARD}
        self._plotted_key_ids = {key for name, key, _ in rows if describe(name).plotted}

    def _add(self, arrival: Arrival) -> None:
        datagram, now, execute = arrival.datagram, arrival.time, self._database.execute
        # A clock that is ahead would put a report beyond the reach of all later ones.
        stamp = _Stamp(min(datagram.timestamp or now, now), datagram.instance, datagram.sequence)
        ids = datagram.task, datagram.job
        job, state, step, samples = execute(
            "SELECT id, state, sample_step, sample_count FROM jobs WHERE task = ? AND job = ?", ids
        ).fetchone() or (None, None, 1, 0)
        values = self._values(arrival)
        if job is None:
            insert = "INSERT INTO jobs (task, job, first_seen, last_seen) VALUES (?, ?, ?, ?)"
            job = execute(insert, (*ids, now, now)).lastrowid or 0
            values["TaskID"] = datagram.task
        if status := values.pop("Status", None) or statuses.implied_status(values, state):
            status = statuses.standard_status(str(status)[:_MAX_LABEL_LENGTH])
            self._add_status(job, stamp, status)
            values["Status"] = status
        keyed = self._keyed(job, values)
        flat = list(itertools.chain.from_iterable(keyed.items()))
        for start in range(0, len(flat), 2 * _VALUES_AT_ONCE):
            pairs = flat[start : start + 2 * _VALUES_AT_ONCE]
            execute(_set_latest(len(pairs) // 2), (job, *stamp, *pairs))
        plotted = self._plotted_key_ids.intersection(keyed)
        if numbers := {key: keyed[key] for key in plotted if not isinstance(keyed[key], str)}:
            execute(_ADD_SAMPLE, (job, stamp.time // step, stamp.time, _to_json(numbers)))
            samples += 1
            if samples > self._settings.max_samples:
                step, samples = self._thin(job, step)
        interval, host = _interval(values), _label(values, "WorkerNode")
        execute(_UPDATE_JOB, (now, arrival.missing, step, samples, interval, host, job))
        if "LocalJobID" in values or "BatchCluster" in values:
            execute(
                "UPDATE jobs SET local_id = coalesce(?, local_id), cluster = coalesce(?, cluster) "
                "WHERE id = ?",
                (_label(values, "LocalJobID"), _label(values, "BatchCluster"), job),
            )

    def _values(self, arrival: Arrival) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for name, _, raw in arrival.datagram.parameters:
            if name not in STANDARD and not is_name(name := name.strip(), MAX_NAME_BYTES):
                self._counters.refused_values += 1
                continue
            key = describe(name)
            if (value := typed(key, raw)) is not None:
                values[key.name] = value[:MAX_TEXT_LENGTH] if isinstance(value, str) else value
        return values

    def _keyed(self, job: int, values: dict[str, Value]) -> dict[int, Value]:
        """The values that are within the limits, by their keys' ids. Standard keys always are."""
        execute = self._database.execute
        own: set[int] = set()
        if values.keys() <= STANDARD.keys():
            # The usual report: there is nothing to limit, and nothing new to note of its keys.
            if values.keys() <= self._numeric:
                return {self._key_ids[name]: value for name, value in values.items()}
        else:
            held = execute("SELECT key FROM latest WHERE job = ?", (job,))
            own = self._own_key_ids.intersection(key for (key,) in held)
        keyed = {}
        for name, value in values.items():
            key, is_own = self._key_ids.get(name), name not in STANDARD
            if is_own and (
                (key not in own and len(own) >= self._settings.max_job_keys)
                or (key is None and len(self._own_key_ids) >= self._settings.max_keys)
            ):
                self._counters.refused_values += 1
                continue
            if key is None:
                added = execute("INSERT INTO keys (name, numeric) VALUES (?, 0)", (name,))
                key = self._key_ids[name] = added.lastrowid or 0
                if describe(name).plotted:
                    self._plotted_key_ids.add(key)
            if is_own:
                own.add(key)
                self._own_key_ids.add(key)
            if name not in self._numeric and not isinstance(value, str):
                execute("UPDATE keys SET numeric = 1 WHERE id = ?", (key,))
                self._numeric.add(name)
            keyed[key] = value
        return keyed

    def _add_status(self, job: int, stamp: _Stamp, status: str) -> None:
        execute = self._database.execute
        row = execute("SELECT statuses FROM timelines WHERE job = ?", (job,)).fetchone()
        timeline = json.loads(row[0]) if row else []
        if stamp.instance is not None and [*stamp, status] in timeline:
            return
        place = len(timeline)
        while place and stamp.precedes(_Stamp(*timeline[place - 1][:3])):
            place -= 1
        timeline.insert(place, [*stamp, status])
        if len(timeline) > MAX_STATUSES:
            del timeline[MAX_STATUSES // 2]
        execute("REPLACE INTO timelines VALUES (?, ?)", (job, _to_json(timeline)))
        state = statuses.state_after(entry[3] for entry in timeline)
        execute("UPDATE jobs SET state = ?, status = ? WHERE id = ?", (state, timeline[-1][3], job))

    def _thin(self, job: int, step: int) -> tuple[int, int]:
        """Double a job's step until its samples fit. Returns the step and their number."""
        execute, limit = self._database.execute, self._settings.max_samples
        (count,) = execute("SELECT count(*) FROM samples WHERE job = ?", (job,)).fetchone()
        if count <= limit:
            return step, count
        rows = execute("SELECT time, numbers FROM samples WHERE job = ?", (job,)).fetchall()
        while (count := len({time // step for time, _ in rows})) > max(1, limit * 3 // 4):
            step *= 2
        execute("DELETE FROM samples WHERE job = ?", (job,))
        self._database.executemany(_ADD_SAMPLE, [(job, row[0] // step, *row) for row in rows])
        return step, count


@functools.cache
def _set_latest(count: int) -> str:
    """One statement for many values: each statement hands the interpreter to the other thread."""
    return _SET_LATEST.format(pairs=", ".join(["(?, ?)"] * count))


def _interval(values: dict[str, Value]) -> int | None:
    seconds = values.get("ReportInterval", "")
    return None if isinstance(seconds, str) else int(min(max(seconds, 0), _MAX_INTERVAL))


def _label(values: dict[str, Value], name: str) -> str | None:
    return str(values[name])[:_MAX_LABEL_LENGTH] if name in values else None
