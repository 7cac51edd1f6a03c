"""Reads the reports. All text in them came from a job, or from anyone who can send a datagram."""

from __future__ import annotations

import contextlib
import itertools
import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, Optional

from gisfarm.config.settings import Settings
from gisfarm.job_ids import TypedId
from gisfarm.monitor.database import reading, store_errors, store_path
from gisfarm.monitor.distributions import MOST_CLASSES, Distribution, distribution_of
from gisfarm.monitor.keys import Value, describe, is_code
from gisfarm.monitor.measurements import is_same_cluster
from gisfarm.monitor.statuses import STATES, TERMINATING, State

_STATE = f"""CASE
    WHEN state != 'running' OR last_seen >= :now - max(:lost_after, 3 * interval) THEN state
    WHEN status = '{TERMINATING}' THEN 'killed' ELSE 'lost' END"""
_COLUMNS = (
    f"task, job, {_STATE}, status, first_seen, last_seen, cluster, local_id, host, "
    "lost_datagrams, id, refused_values, coalesce(ran_at, last_seen), monitor IS NOT NULL"
)
_LISTED = "NOT is_stand_in"
_MAX_ROWS = 2**31


class ReportedJob(NamedTuple):
    """One monitored command, or all that was reported under an id that has had none.

    Users choose `task` and `job`, so they count as personal.
    """

    task: str
    job: str
    state: State
    # The latest, in the job's own words.
    status: Optional[str]
    first_seen: int
    last_seen: int
    cluster: Optional[str]
    local_id: Optional[str]
    host: Optional[str]
    lost_datagrams: int
    # Identifies it, and tells nothing of its owner.
    number: int
    refused_values: int
    # A moment at which it was running.
    ran_at: int
    # Whether `gisfarm run` sent its figures.
    is_monitored: bool


class JobPage(NamedTuple):
    jobs: list[ReportedJob]
    # Of all that match.
    total: int


class KeyInfo(NamedTuple):
    name: str
    unit: str
    # Whether any job gave it a number.
    numeric: bool
    # True of every key of the users' own, since it may hold anything.
    personal: bool
    jobs: int


class StatusChange(NamedTuple):
    time: int
    status: str


class Reading(NamedTuple):
    key: KeyInfo
    value: Value


class Series(NamedTuple):
    key: KeyInfo
    # Time and value, oldest first.
    points: list[tuple[int, float]]


class JobDetails(NamedTuple):
    job: ReportedJob
    statuses: list[StatusChange]
    # The latest value of each key, by name.
    values: dict[str, Reading]
    series: dict[str, Series]


class Reports:
    def __init__(self, settings: Settings, database: sqlite3.Connection, now: int) -> None:
        self._settings = settings
        self._database = database
        self._clock = {"now": now, "lost_after": settings.monitor.lost_after}

    def jobs(
        self,
        *,
        state: str | None = None,
        task: str | None = None,
        search: str = "",
        search_ids: bool = True,
        offset: int = 0,
        limit: int = 50,
    ) -> JobPage:
        """Newest first. `search` is a part of the local id, the host or, if allowed, the ids."""
        where = self._where(state, task, search, search_ids)
        given = {"state": state, "task": task, "search": search}
        ((total,),) = self._rows(f"SELECT count(*) FROM jobs WHERE {where}", **given)
        rows = self._rows(
            f"SELECT {_COLUMNS} FROM jobs WHERE {where} ORDER BY id DESC LIMIT :limit OFFSET :skip",
            limit=min(max(limit, 0), _MAX_ROWS),
            skip=min(max(offset, 0), _MAX_ROWS),
            **given,
        )
        return JobPage([ReportedJob(*row) for row in rows], total)

    def state_counts(
        self, *, task: str | None = None, search: str = "", search_ids: bool = True
    ) -> dict[State, int]:
        """Of the jobs that `jobs` finds."""
        where = self._where(None, task, search, search_ids)
        sql = f"SELECT {_STATE}, count(*) FROM jobs WHERE {where} GROUP BY 1"
        return {**dict.fromkeys(STATES, 0), **dict(self._rows(sql, task=task, search=search))}

    def _where(self, state: str | None, task: str | None, search: str, search_ids: bool) -> str:
        searched = ["local_id", "host", *(["task", "job"] if search_ids else [])]
        tests = [f"instr(lower({name}), lower(:search))" for name in searched]
        # A bare number is a part of all the ids that it names.
        if not search.isdecimal() and (typed := TypedId(search)).number:
            self._database.create_function("is_named", 1, typed.names)
            tests.append(f"local_id GLOB '{typed.number}[^0-9]*' AND is_named(local_id)")
        conditions = {f"{_STATE} = :state": state, "task = :task": task, " OR ".join(tests): search}
        return " AND ".join([_LISTED, *(f"({sql})" for sql, value in conditions.items() if value)])

    def of_batch_job(self, cluster: str | None, local_id: str) -> list[ReportedJob]:
        """Oldest first, of every run that has had this id: `distance` tells them apart."""
        sql = f"SELECT {_COLUMNS} FROM jobs WHERE local_id = :local_id AND {_LISTED} ORDER BY id"
        return [
            job
            for job in itertools.starmap(ReportedJob, self._rows(sql, local_id=local_id))
            if cluster is None or is_same_cluster(self._settings, cluster, job.cluster)
        ]

    def details(self, task: str, job: str) -> JobDetails | None:
        """Of the last command under an id."""
        sql = "SELECT id FROM jobs WHERE task = :task AND job = :job ORDER BY id DESC LIMIT 1"
        found = self._rows(sql, task=task, job=job)
        return self.numbered(found[0][0]) if found else None

    def numbered(self, number: int) -> JobDetails | None:
        sql = f"SELECT {_COLUMNS} FROM jobs WHERE id = :job"
        if not 0 < number < 2**63 or not (found := self._rows(sql, job=number)):
            return None
        keys = self._keys()
        sql = "SELECT key, value FROM latest JOIN keys ON id = key WHERE job = :job"
        latest = self._rows(sql, job=number)
        points = defaultdict(list)
        sql = "SELECT time, numbers FROM samples WHERE job = :job ORDER BY slot"
        for moment, numbers in self._rows(sql, job=number):
            for key, value in json.loads(numbers).items():
                if int(key) in keys:
                    points[keys[int(key)]].append((moment, value))
        return JobDetails(
            ReportedJob(*found[0]),
            self._statuses(number),
            dict(sorted((keys[key].name, Reading(keys[key], value)) for key, value in latest)),
            {key.name: Series(key, points[key]) for key in sorted(points)},
        )

    def keys(self) -> list[KeyInfo]:
        return sorted(self._keys().values(), key=lambda key: key.name.casefold())

    def distribution(
        self,
        key: str,
        by: str | None = None,
        *,
        bins: int | None = None,
        groups: int = MOST_CLASSES,
    ) -> Distribution:
        """How the latest values of `key` are spread over the jobs, for each value of `by`."""
        ids = {info.name: number for number, info in self._keys().items()}
        # Two look-ups for each job, in the order of the file, rather than a scan of all values.
        pairs = self._rows(
            "SELECT shown.value, grouped.value FROM jobs NOT INDEXED "
            "CROSS JOIN latest shown ON shown.job = jobs.id AND shown.key = :key "
            "LEFT JOIN latest grouped ON grouped.job = jobs.id AND grouped.key = :by "
            f"WHERE {_LISTED}",
            key=ids.get(describe(key).name),
            by=ids.get(describe(by).name) if by else None,
        )
        codes = is_code(key), is_code(by or "")
        return distribution_of(
            pairs, is_grouped=bool(by), bins=bins, groups=groups, are_codes=codes
        )

    def _keys(self) -> dict[int, KeyInfo]:
        return {
            number: KeyInfo(name, key.unit or "", bool(numeric), key.personal, jobs)
            for number, name, numeric, jobs in self._rows(
                "SELECT id, name, numeric, jobs FROM keys"
            )
            for key in [describe(name)]
        }

    def _statuses(self, job: int) -> list[StatusChange]:
        rows = self._rows("SELECT statuses FROM timelines WHERE job = :job", job=job)
        runs = itertools.groupby(json.loads(rows[0][0]) if rows else [], lambda entry: entry[3])
        return [StatusChange(next(entries)[0], status) for status, entries in runs]

    def _rows(self, sql: str, **parameters: object) -> list[Any]:
        with store_errors(store_path(self._settings)):
            return self._database.execute(sql, {**self._clock, **parameters}).fetchall()


@contextlib.contextmanager
def open_reports(settings: Settings, now: int | None = None) -> Iterator[Reports]:
    """One consistent view, for one request and one thread. With no store, it is empty."""
    with reading(store_path(settings)) as database:
        database.execute("BEGIN")
        yield Reports(settings, database, int(time.time()) if now is None else now)
