"""Reads the history. All but `all_jobs` go by an index, and are quick at any size."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Optional

from gisfarm.history.database import RECORD_COLUMNS, from_columns, load_json
from gisfarm.history.record import JobRecord
from gisfarm.history.store import DEMO, History
from gisfarm.model import Node

if TYPE_CHECKING:
    from gisfarm.job_ids import TypedId

Order = Literal["stored", "submitted", "ended"]
_ORDERS: dict[Order, str] = {
    "stored": "id",
    "submitted": "submit_time, cluster, length(local_id), local_id, latest_time",
    "ended": "latest_time, cluster, length(local_id), local_id, submit_time",
}
# In place of an outcome: known to have ended in any other way than `completed`.
UNSUCCESSFUL = "unsuccessful"
_CONDITIONS = {
    "since": "latest_time >= ?",
    "until": "latest_time < ?",
    "local_ids": "local_id IN (SELECT value FROM json_each(?))",
}

GROUPINGS = {
    "queue": "queue",
    "user": "user",
    "project": "project",
    "state": "outcome",
    "job_type": "job_type",
    "cluster": "cluster",
    "vo": "vo",
}


class Selection(NamedTuple):
    """Which jobs to read. None selects all; times are of the job's end, `until` excluded."""

    cluster: Optional[str] = None
    queue: Optional[str] = None
    user: Optional[str] = None
    outcome: Optional[str] = None
    local_id: Optional[str] = None
    since: Optional[int] = None
    until: Optional[int] = None
    local_ids: Optional[Sequence[str]] = None

    def where(self) -> tuple[str, list[Any]]:
        """An SQL condition and its parameters."""
        given = {field: value for field, value in self._asdict().items() if value is not None}
        terms = []
        if self.local_ids is not None:
            given["local_ids"] = json.dumps(self.local_ids)
        if self.outcome == UNSUCCESSFUL:
            del given["outcome"]
            terms.append("outcome NOT IN ('completed', 'unknown')")
        terms += [_CONDITIONS.get(field, f"{field} = ?") for field in given]
        return " AND ".join(terms) or "1", list(given.values())

    def best_index(self) -> str:
        if self.local_id is not None or self.local_ids is not None:
            return "jobs_by_id"
        if self.user is not None:
            return "jobs_by_user"
        return "jobs_by_time" if self.queue is None else "jobs_by_queue"


EVERYTHING = Selection()


class Period(NamedTuple):
    """The jobs of a queue that ended in one span of time."""

    start: int
    jobs: int
    # Those that are known to have ended in any other way than `completed`.
    unsuccessful: int
    mean_wait_seconds: Optional[float]
    max_wait_seconds: Optional[int]


def all_jobs(
    history: History, selection: Selection = EVERYTHING, order: Order = "stored"
) -> Iterator[JobRecord]:
    """Stream the selected jobs, in bounded memory."""
    where, values = selection.where()
    query = f"SELECT {RECORD_COLUMNS} FROM jobs WHERE {where} ORDER BY {_ORDERS[order]}"
    return map(from_columns, history.connection.execute(query, values))


def recent_jobs(
    history: History, selection: Selection = EVERYTHING, limit: int = 100, offset: int = 0
) -> list[JobRecord]:
    """A page of jobs, the last to end first. One local id may have been several jobs."""
    where, values = selection.where()
    query = (
        f"SELECT {RECORD_COLUMNS} FROM jobs INDEXED BY {selection.best_index()} WHERE {where}"
        " ORDER BY latest_time DESC LIMIT ? OFFSET ?"
    )
    return list(map(from_columns, history.connection.execute(query, [*values, limit, offset])))


def ids_named(history: History, typed: TypedId) -> list[str]:
    query = "SELECT DISTINCT local_id FROM jobs WHERE local_id BETWEEN ? AND ?"
    ranges = [(typed.text, typed.text), *((one, f"{one}\U0010ffff") for one in typed.prefixes)]
    found = {one for bounds in ranges for (one,) in history.connection.execute(query, bounds)}
    return list(filter(typed.names, found))


def count_jobs(history: History, selection: Selection = EVERYTHING) -> int:
    where, values = selection.where()
    query = f"SELECT count(*) FROM jobs INDEXED BY {selection.best_index()} WHERE {where}"
    return int(history.connection.execute(query, values).fetchone()[0])


def queue_trend(
    history: History, cluster: str | None, queue: str, since: int, until: int, step_seconds: int
) -> list[Period]:
    """One period for each step from `since` to `until`, the empty ones too."""
    periods = []
    # A query for each step spares SQLite from sorting every job into its group.
    for start in range(since, until, step_seconds):
        end = min(start + step_seconds, until)
        where, values = Selection(cluster, queue, since=start, until=end).where()
        query = (
            "SELECT count(*), count(CASE WHEN outcome NOT IN ('completed', 'unknown') THEN 1 END),"
            " avg(max(0, start_time - submit_time)), max(0, max(start_time - submit_time))"
            f" FROM jobs INDEXED BY jobs_by_queue WHERE {where}"
        )
        periods.append(Period(start, *history.connection.execute(query, values).fetchone()))
    return periods


def import_mark(history: History) -> int:
    """A number that changes whenever an import changes the history."""
    query = "SELECT value FROM counters WHERE name = 'imports'"
    return int(history.connection.execute(query).fetchone()[0])


def published_clusters(history: History) -> dict[str, str]:
    """The type of batch system of each real cluster that `publish` has seen."""
    query = "SELECT name, lrms_type FROM clusters WHERE lrms_type != ? ORDER BY name"
    return dict(history.connection.execute(query, (DEMO,)))


def known_nodes(history: History, cluster: str) -> list[Node]:
    """Every node that `publish` has seen in a cluster. Only its size and kind are kept."""
    query = "SELECT nodes FROM clusters WHERE name = ?"
    (text,) = history.connection.execute(query, (cluster,)).fetchone() or ("{}",)
    return [
        Node(name, True, cpus, None, memory_mb, gpus, None, architecture)
        for name, (cpus, memory_mb, gpus, architecture) in load_json(text).items()
    ]


class Group(NamedTuple):
    """Each figure is of the jobs for which it is known, and None if there are none."""

    name: Optional[str]
    jobs: int
    core_hours: Optional[float]
    mean_wait_seconds: Optional[float]
    max_wait_seconds: Optional[int]


def summarise(history: History, by: str, selection: Selection) -> list[Group]:
    """The groups by one of GROUPINGS, the largest first."""
    where, values = selection.where()
    # The plus keeps SQLite from following the group's index all over the table.
    query = (
        f"SELECT +{GROUPINGS[by]}, count(*), round(sum(core_seconds) / 3600, 4),"
        " round(avg(max(0, start_time - submit_time)), 1), max(0, max(start_time - submit_time))"
        f" FROM jobs WHERE {where} GROUP BY 1 ORDER BY 2 DESC, 1"
    )
    return [Group(*row) for row in history.connection.execute(query, values)]


def queue_names(history: History, selection: Selection) -> list[str]:
    where, values = selection.where()
    query = f"SELECT DISTINCT queue FROM jobs WHERE queue IS NOT NULL AND {where} ORDER BY 1"
    return [name for (name,) in history.connection.execute(query, values)]
