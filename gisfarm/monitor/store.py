"""Writes admitted datagrams to the store, and keeps it within its limits."""

from __future__ import annotations

import functools
import itertools
import json
import math
import sqlite3
from collections.abc import Iterable
from typing import Any, NamedTuple, Optional

from gisfarm.config.monitor import MonitorSettings
from gisfarm.monitor import statuses
from gisfarm.monitor.admission import Arrival, Counters
from gisfarm.monitor.key_table import KeyTable
from gisfarm.monitor.keys import MAX_NAME_BYTES, PARENT, STANDARD, Value, describe, is_name, typed

MAX_TEXT_LENGTH = 2000
MAX_STATUSES = 100
_MAX_LABEL_LENGTH = 200
_MAX_INTERVAL = 86400
# Within this many seconds, a sender's numbers tell the order better than times do.
_REORDER_SECONDS = 10
# Dropping more jobs than this at once would hold up the datagrams that wait.
_DROP_AT_ONCE = 500
_VALUES_AT_ONCE = 64
# Only `gisfarm run` sends these.
_MONITORS_KEYS = ("LoadAvg", "ReportInterval")
# What describes one command, and so is never handed on to another.
_NOT_INHERITED = {
    *(
        name
        for name, key in STANDARD.items()
        if key.unit is not None and name != "Number of Events"
    ),
    *("Status", "JobExitReason", "Job-Summary Info", "LocalJobID", "WorkerNode", "MACID", PARENT),
}

_SET_LATEST = f"""
INSERT INTO latest SELECT ?, column1, column2, ?, ?, ? FROM (VALUES {{pairs}}) WHERE true
ON CONFLICT (job, key) DO UPDATE
SET value = excluded.value, time = excluded.time,
    instance = excluded.instance, sequence = excluded.sequence
WHERE CASE WHEN instance = excluded.instance AND abs(time - excluded.time) < {_REORDER_SECONDS}
    THEN excluded.sequence >= sequence ELSE excluded.time >= time END
"""
# Of two values in one slot the later stays, but of memory the higher: its peak is what counts.
_ADD_SAMPLE = """
INSERT INTO samples VALUES (:job, :slot, :time, :numbers) ON CONFLICT (job, slot) DO UPDATE
SET time = max(time, excluded.time),
    numbers = json_replace(
        CASE WHEN excluded.time >= time THEN json_patch(numbers, excluded.numbers)
            ELSE json_patch(excluded.numbers, numbers) END,
        :memory,
        coalesce(max(json_extract(numbers, :memory), json_extract(excluded.numbers, :memory)),
            json_extract(numbers, :memory), json_extract(excluded.numbers, :memory)))
"""
_UPDATE_JOB = """
UPDATE jobs SET last_seen = ?, lost_datagrams = max(0, lost_datagrams + ?),
    sample_step = ?, sample_count = ?, interval = coalesce(?, interval), host = coalesce(?, host),
    ran_at = coalesce(?, ran_at)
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


class _Row(NamedTuple):
    """The reports of one monitored command, or those of an id under which none has run."""

    number: int
    monitor: Optional[int] = None
    # None until its first report is stored.
    state: Optional[statuses.State] = None
    sample_step: int = 1
    sample_count: int = 0
    parent: Optional[str] = None


class Store:
    def __init__(
        self, database: sqlite3.Connection, settings: MonitorSettings, counters: Counters
    ) -> None:
        self._database = database
        self._settings = settings
        self._counters = counters
        self._keys = KeyTable(database, settings, counters)

    def add(self, arrivals: Iterable[Arrival]) -> None:
        """Store datagrams in one transaction."""
        try:
            with self._database:
                for arrival in arrivals:
                    self._add(arrival)
        except sqlite3.Error:
            self._keys.load()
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
        task = None
        if old:
            count = min(count, int(old))
        else:
            task, count = self._crowding_task(count, by_size=too_large > 0)
        with self._database:
            oldest = "SELECT id FROM jobs WHERE task = coalesce(?, task) ORDER BY last_seen, id"
            execute(f"DELETE FROM jobs WHERE id IN ({oldest} LIMIT ?)", (task, count))
            execute("DELETE FROM keys WHERE jobs <= 0")
        self._keys.load()
        self._counters.evicted_jobs += 0 if old else count
        return True

    def _crowding_task(self, count: int, *, by_size: bool) -> tuple[str | None, int]:
        """A task that fills over twice as much as any other makes room first, and how much."""
        weight = "1 + sample_count" if by_size else "1"
        (task, jobs, most), *others = self._database.execute(
            f"SELECT task, count(*), total({weight}) FROM jobs GROUP BY 1 ORDER BY 3 DESC LIMIT 2"
        )
        excess = most - 2 * others[0][2] if others else 0
        return (task, min(count, math.ceil(jobs * excess / most))) if excess > 0 else (None, count)

    def _add(self, arrival: Arrival) -> None:
        datagram, now = arrival.datagram, arrival.time
        # A clock that is ahead would put a report beyond the reach of all later ones.
        stamp = _Stamp(min(datagram.timestamp or now, now), datagram.instance, datagram.sequence)
        values = self._values(arrival)
        row = self._row_for(arrival, values)
        job = row.number
        if row.state is None:
            values["TaskID"] = datagram.task
        if status := values.pop("Status", None) or statuses.implied_status(values, row.state):
            status = statuses.standard_status(str(status)[:_MAX_LABEL_LENGTH])
            self._add_status(job, stamp, status)
            values["Status"] = status
        keyed = self._keys.admit(job, datagram.task, values)
        self._set_latest(job, stamp, keyed)
        step, samples = self._add_sample(row, stamp.time, keyed)
        interval, host = _interval(values), _label(values, "WorkerNode")
        ran_at = _ran_at(now, values, is_monitored=row.monitor is not None)
        execute = self._database.execute
        execute(_UPDATE_JOB, (now, arrival.missing, step, samples, interval, host, ran_at, job))
        if "LocalJobID" in values or "BatchCluster" in values:
            execute(
                "UPDATE jobs SET local_id = coalesce(?, local_id), cluster = coalesce(?, cluster) "
                "WHERE id = ?",
                (_label(values, "LocalJobID"), _label(values, "BatchCluster"), job),
            )
        if row.parent is None and PARENT in values:
            self._adopt(job, datagram.task, str(values[PARENT]), now)
        if row.monitor is None or row.monitor != datagram.instance:
            self._tell_heirs(row, arrival, stamp, values)

    def _row_for(self, arrival: Arrival, values: dict[str, Value]) -> _Row:
        """Each monitor has a row. A submission goes to its id's first, and the rest to its last."""
        datagram, execute = arrival.datagram, self._database.execute
        ids = datagram.task, datagram.job
        is_submission = statuses.standard_status(str(values.get("Status"))) == statuses.SUBMITTED
        select = (
            "SELECT id, monitor, state, sample_step, sample_count, parent FROM jobs"
            " WHERE task = ? AND job = ?"
        )
        found = execute(f"{select} AND monitor = ?", (*ids, datagram.instance)).fetchone()
        if found:
            return _Row(*found)
        order = "id" if is_submission else "id DESC"
        found = execute(f"{select} ORDER BY {order} LIMIT 1", ids).fetchone()
        row = _Row(*found) if found else None
        monitor = None if values.keys().isdisjoint(_MONITORS_KEYS) else datagram.instance
        if row and monitor is None:
            return row
        if row and row.monitor is None:
            claim = "UPDATE jobs SET monitor = ?, is_stand_in = 0 WHERE id = ?"
            execute(claim, (monitor, row.number))
            return row._replace(monitor=monitor)
        insert = (
            "INSERT INTO jobs (task, job, first_seen, last_seen, monitor) VALUES (?, ?, ?, ?, ?)"
        )
        number = execute(insert, (*ids, arrival.time, arrival.time, monitor)).lastrowid or 0
        if not row:
            return _Row(number, monitor)
        parent = row.parent or datagram.job
        self._adopt(number, datagram.task, parent, arrival.time)
        return _Row(number, monitor, parent=parent)

    def _adopt(self, job: int, task: str, parent: str, now: int) -> None:
        """Give an array's task, or a further command, what was reported at submission."""
        execute = self._database.execute
        execute("UPDATE jobs SET parent = ? WHERE id = ?", (parent, job))
        first = "SELECT min(id), monitor FROM jobs WHERE task = ? AND job = ?"
        source, monitor = execute(first, (task, parent)).fetchone()
        if source in (None, job):
            return
        if monitor is None:
            # Kept for as long as its tasks begin.
            execute("UPDATE jobs SET is_stand_in = 1, last_seen = ? WHERE id = ?", (now, source))
        for reading in self._bequest(source, monitor, job):
            execute("INSERT INTO latest VALUES (?, ?, ?, ?, ?, ?)", (job, *reading))
        for *stamp, status in self._timeline(source):
            if status in (statuses.SUBMITTED, statuses.CANCELLED):
                self._add_status(job, _Stamp(*stamp), status)

    def _tell_heirs(
        self, row: _Row, arrival: Arrival, stamp: _Stamp, values: dict[str, Value]
    ) -> None:
        """A submission may be reported after its tasks have begun, and a cancellation always is."""
        execute, ids = self._database.execute, (arrival.datagram.job, arrival.datagram.task)
        heirs = "SELECT id, state FROM jobs WHERE parent = ? AND task = ?"
        if not (newest := execute(f"{heirs} ORDER BY id DESC LIMIT 1", ids).fetchone()):
            return
        # An array may have very many tasks, so they are visited only for what the newest lacks.
        status = values.get("Status")
        if row.parent is None and row.monitor is None:
            execute("UPDATE jobs SET is_stand_in = 1 WHERE id = ?", (row.number,))
        if row.parent is None and (row.monitor is None or status == statuses.SUBMITTED):
            for reading in self._bequest(row.number, row.monitor, newest[0]):
                copy = f"INSERT OR IGNORE INTO latest SELECT id, ?, ?, ?, ?, ? FROM ({heirs})"
                execute(copy, (*reading, *ids))
        is_first = [entry[3] for entry in self._timeline(row.number)].count(status) == 1
        if is_first and status in (statuses.SUBMITTED, statuses.CANCELLED):
            for job, state in execute(heirs, ids).fetchall():
                if status == statuses.SUBMITTED or state in ("submitted", "running", "killed"):
                    self._add_status(job, stamp, str(status))

    def _bequest(self, source: int, monitor: int | None, heir: int) -> list[list[Any]]:
        """What others than its monitor have said of a row, and an heir lacks."""
        said = self._database.execute(
            "SELECT name, key, value, time, instance, sequence FROM latest JOIN keys ON id = key"
            " WHERE job = ? AND key NOT IN (SELECT key FROM latest WHERE job = ?)",
            (source, heir),
        )
        return [
            reading
            for name, *reading in said
            if name not in _NOT_INHERITED and (monitor is None or reading[3] != monitor)
        ]

    def _set_latest(self, job: int, stamp: _Stamp, keyed: dict[int, Value]) -> None:
        flat = list(itertools.chain.from_iterable(keyed.items()))
        for start in range(0, len(flat), 2 * _VALUES_AT_ONCE):
            pairs = flat[start : start + 2 * _VALUES_AT_ONCE]
            self._database.execute(_set_latest_sql(len(pairs) // 2), (job, *stamp, *pairs))

    def _add_sample(self, row: _Row, time: int, keyed: dict[int, Value]) -> tuple[int, int]:
        """Returns the row's step and its number of samples."""
        step, plotted = row.sample_step, self._keys.plotted.intersection(keyed)
        if not (numbers := {key: keyed[key] for key in plotted if not isinstance(keyed[key], str)}):
            return step, row.sample_count
        self._database.execute(_ADD_SAMPLE, self._sample(row.number, step, time, _to_json(numbers)))
        if row.sample_count < self._settings.max_samples:
            return step, row.sample_count + 1
        return self._thin(row.number, step)

    def _sample(self, job: int, step: int, time: int, numbers: str) -> dict[str, object]:
        memory = f'$."{self._keys.ids.get("Memory")}"'
        return {
            "job": job,
            "slot": time // step,
            "time": time,
            "numbers": numbers,
            "memory": memory,
        }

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

    def _timeline(self, job: int) -> list[list[Any]]:
        query = "SELECT statuses FROM timelines WHERE job = ?"
        row = self._database.execute(query, (job,)).fetchone()
        return list(json.loads(row[0])) if row else []

    def _add_status(self, job: int, stamp: _Stamp, status: str) -> None:
        execute, timeline = self._database.execute, self._timeline(job)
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
        self._database.executemany(_ADD_SAMPLE, [self._sample(job, step, *row) for row in rows])
        return step, count


@functools.cache
def _set_latest_sql(count: int) -> str:
    """One statement for many values: each statement hands the interpreter to the other thread."""
    return _SET_LATEST.format(pairs=", ".join(["(?, ?)"] * count))


def _interval(values: dict[str, Value]) -> int | None:
    seconds = values.get("ReportInterval", "")
    return None if isinstance(seconds, str) else int(min(max(seconds, 0), _MAX_INTERVAL))


def _ran_at(now: int, values: dict[str, Value], *, is_monitored: bool) -> int | None:
    """By our clock, so that a worker's clock cannot move a report to another run."""
    if not isinstance(seconds := values.get("WallTime", ""), str):
        return now - int(min(max(seconds, 0), now)) // 2
    return now if "LocalJobID" in values and not is_monitored else None


def _label(values: dict[str, Value], name: str) -> str | None:
    return str(values[name])[:_MAX_LABEL_LENGTH] if name in values else None
