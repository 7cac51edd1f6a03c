"""What `gisfarm run` measured, for the record of a batch job.

Reports are unauthenticated, so they stay in their own store and are joined only when read.
"""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Optional

from gisfarm.config.settings import Settings
from gisfarm.monitor.database import reading, store_errors, store_path
from gisfarm.monitor.keys import STATISTICS, SUMMARISED

# For clocks that differ, and for a command that outlives its job's recorded end.
SLACK_SECONDS = 60


class Statistic(NamedTuple):
    min: float
    avg: float
    max: float


class Measurements(NamedTuple):
    """Figures per node. Each is None if unmeasured, and else 0 <= min <= avg <= max."""

    # Resident memory, in units of 1024 x 1024 bytes.
    memory_mb: Optional[Statistic]
    # CPU time over wall time: the number of busy cores.
    load: Optional[Statistic]
    # User-mode CPU time over wall time; 100 is one core.
    cpu_user_percent: Optional[Statistic]
    # In and out together, of the whole node.
    network_bytes_per_second: Optional[Statistic]


class _Run(NamedTuple):
    host: str
    start: float
    end: float
    statistics: dict[str, Statistic]


class MeasuredJobs:
    def __init__(self, settings: Settings, database: sqlite3.Connection) -> None:
        self._settings = settings
        self._database = database
        # Most records have no report, and a set says so without a query.
        rows = database.execute("SELECT local_id FROM jobs WHERE local_id IS NOT NULL")
        self._local_ids = {local_id for (local_id,) in rows}

    def of(
        self, cluster: str, local_id: str, start_time: int | None, end_time: int | None
    ) -> Measurements | None:
        """The figures of the commands that were monitored within this run of a batch job."""
        if local_id not in self._local_ids or start_time is None or end_time is None:
            return None
        with store_errors(store_path(self._settings)):
            rows = self._database.execute(
                "SELECT id, cluster, host FROM jobs WHERE local_id = ?", (local_id,)
            ).fetchall()
            runs = [
                run
                for job, reported, host in rows
                if is_same_cluster(self._settings, cluster, reported)
                and (run := self._run(job, host or ""))
                and start_time - SLACK_SECONDS <= run.start <= run.end <= end_time + SLACK_SECONDS
            ]
        memory, load, user, network = (_combined(runs, name) for name in SUMMARISED)
        if network:
            network = Statistic(*(kilobytes * 1024 for kilobytes in network))
        found = Measurements(memory, load, user, network)
        return found if any(found) else None

    def _run(self, job: int, host: str) -> _Run | None:
        rows = self._database.execute(
            "SELECT name, value, time FROM latest CROSS JOIN keys ON keys.id = key "
            "WHERE job = ? AND typeof(value) != 'text' AND value >= 0",
            (job,),
        ).fetchall()
        values = {name: value for name, value, _ in rows}
        end = next((time for name, _, time in rows if name == "WallTime"), None)
        if end is None:
            return None
        statistics = {}
        for name in SUMMARISED:
            low, mean, high = (values.get(name + ending, -1) for ending in STATISTICS)
            if 0 <= low <= mean <= high:
                statistics[name] = Statistic(low, mean, high)
        return _Run(host, end - values["WallTime"], end, statistics)


@contextlib.contextmanager
def open_measurements(settings: Settings) -> Iterator[MeasuredJobs]:
    """Open the reports for many look-ups. With no store, every look-up gives None."""
    path = store_path(settings)
    with reading(path) as database:
        with store_errors(path):
            measured = MeasuredJobs(settings, database)
        yield measured


def is_same_cluster(settings: Settings, recorded: str, reported: str | None) -> bool:
    """Whether a job that reported one cluster name may be in the history under another."""
    if reported is None:
        return True
    # A job cannot know that the site has renamed its only cluster.
    if [one.cluster for one in settings.jobmanagers] == [recorded]:
        return True
    # PBS names a cluster after its server, with or without the domain.
    shorter, longer = sorted((f"{recorded.casefold()}.", f"{reported.casefold()}."), key=len)
    return longer.startswith(shorter)


def _combined(runs: Sequence[_Run], name: str) -> Statistic | None:
    """Commands that ran side by side on a node add up; the rest are averaged over time."""
    parts: list[tuple[float, Statistic]] = []
    for group in _side_by_side([run for run in runs if name in run.statistics]):
        # Each command saw the whole node's traffic.
        merge = max if name == "Network" else sum
        columns = zip(*(run.statistics[name] for run in group))
        seconds = max(run.end for run in group) - group[0].start
        parts.append((max(seconds, 1e-3), Statistic(*(merge(column) for column in columns))))
    if not parts:
        return None
    low, high = min(part.min for _, part in parts), max(part.max for _, part in parts)
    mean = sum(seconds * part.avg for seconds, part in parts) / sum(s for s, _ in parts)
    return Statistic(low, min(max(mean, low), high), high)


def _side_by_side(runs: Sequence[_Run]) -> list[list[_Run]]:
    groups: list[list[_Run]] = []
    for run in sorted(runs, key=lambda run: (run.host, run.start)):
        first = groups[-1][0] if groups else None
        # Times are whole seconds, so one command can seem to start before the last has ended.
        if first and first.host == run.host and min(first.end, run.end) - run.start > 1:
            groups[-1].append(run)
        else:
            groups.append([run])
    return groups
