"""Counts, core-hours and waits of groups of finished jobs."""

from __future__ import annotations

from typing import NamedTuple, Optional

from gisfarm.history.queries import Selection
from gisfarm.history.store import History

COLUMNS = {
    "queue": "queue",
    "user": "user",
    "project": "project",
    "state": "outcome",
    "job_type": "job_type",
    "cluster": "cluster",
    "vo": "vo",
}


class Group(NamedTuple):
    """Each figure is of the jobs for which it is known, and None if there are none."""

    name: Optional[str]
    jobs: int
    core_hours: Optional[float]
    mean_wait_seconds: Optional[float]
    max_wait_seconds: Optional[int]


def summarise(history: History, by: str, selection: Selection) -> list[Group]:
    """The groups by one of COLUMNS, the largest first."""
    where, values = selection.where()
    query = (
        f"SELECT {COLUMNS[by]}, count(*), round(sum(core_seconds) / 3600, 4),"
        " round(avg(max(0, start_time - submit_time)), 1), max(0, max(start_time - submit_time))"
        f" FROM jobs WHERE {where} GROUP BY 1 ORDER BY 2 DESC, 1"
    )
    return [Group(*row) for row in history.connection.execute(query, values)]


def queue_names(history: History, selection: Selection) -> list[str]:
    where, values = selection.where()
    query = f"SELECT DISTINCT queue FROM jobs WHERE queue IS NOT NULL AND {where} ORDER BY 1"
    return [name for (name,) in history.connection.execute(query, values)]
