"""What `gisfarm run` measured, for the record of a batch job.

Reports are unauthenticated, so they stay in their own store and are joined only when read.
"""

from __future__ import annotations

import contextlib
import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Optional

from gisfarm.config.settings import Settings
from gisfarm.monitor.database import reading, store_errors, store_path
from gisfarm.monitor.keys import STATISTICS

# In the order of `Measurements`. The traffic that is reported is the node's, and so no part of it.
_MEASURED = ("Memory", "Load", "CPUUser")
# Times are whole seconds, and a datagram takes a moment.
_SLACK_SECONDS = 2
# How far the receiver's clock may be from the batch system's.
_MAX_SKEW_SECONDS = 60
# More commands or runs of one id than this tell nothing new about the clocks.
_MOST_COMPARED = 50

# From when until when. A run that goes on has no end.
Span = tuple[int, Optional[int]]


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


class _Command(NamedTuple):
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
        self,
        cluster: str,
        local_id: str,
        start_time: int | None,
        end_time: int | None,
        namesakes: Iterable[Span] = (),
    ) -> Measurements | None:
        """The figures of the commands that were monitored within this run of a batch job.

        `namesakes` are the runs that have had its id. They are read only if it has reports.
        """
        if local_id not in self._local_ids or start_time is None or end_time is None:
            return None
        with store_errors(store_path(self._settings)):
            rows = self._database.execute(
                "SELECT id, cluster, host, coalesce(ran_at, 0), last_seen FROM jobs"
                " WHERE local_id = ?",
                (local_id,),
            ).fetchall()
            rows = [row for row in rows if is_same_cluster(self._settings, cluster, row[1])]
            skew = clock_skew([row[3:] for row in rows], [(start_time, end_time), *namesakes])
            runs = [
                run
                for job, _, host, ran_at, _ in rows
                if distance(ran_at - skew, start_time, start_time, end_time) is not None
                and (run := self._run(job, host or ""))
            ]
        found = Measurements(*(_combined(runs, name) for name in _MEASURED))
        return found if any(found) else None

    def _run(self, job: int, host: str) -> _Command | None:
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
        for name in _MEASURED:
            low, mean, high = (values.get(name + ending, -1) for ending in STATISTICS)
            if 0 <= low <= mean <= high:
                statistics[name] = Statistic(low, mean, high)
        return _Command(host, end - values["WallTime"], end, statistics)


@contextlib.contextmanager
def open_measurements(settings: Settings) -> Iterator[MeasuredJobs]:
    """Open the reports for many look-ups. With no store, every look-up gives None."""
    path = store_path(settings)
    with reading(path) as database:
        with store_errors(path):
            measured = MeasuredJobs(settings, database)
        yield measured


def clock_skew(commands: Sequence[tuple[int, int]], runs: Sequence[Span]) -> int:
    """How far the receiver's clock is ahead: the least that puts most commands within a run.

    Both are of one id. A command is given by its middle and its end, on the receiver's clock.
    """
    spans = [(2 * middle - end, end) for middle, end in commands[-_MOST_COMPARED:]]
    bounds = [(start, _latest_end(end)) for start, end in runs[:_MOST_COMPARED]]

    def fitting(skew: int) -> list[float]:
        """For each command that lies within a run, how long after its start it began."""
        return [
            began - skew - start
            for began, ended in spans
            for start, end in bounds
            if began - skew >= start - _SLACK_SECONDS and ended - skew <= end + _SLACK_SECONDS
        ]

    # A command that began with its run shows that the clocks agree.
    if any(delay <= _SLACK_SECONDS for delay in fitting(0)):
        return 0
    gaps = (mine - its for span in spans for run in bounds for mine, its in zip(span, run))
    skews = {int(gap) for gap in gaps if abs(gap) <= _MAX_SKEW_SECONDS + _SLACK_SECONDS}
    return max(sorted({0, *skews}, key=abs), key=lambda skew: len(fitting(skew)))


def _latest_end(end: int | None) -> float:
    """An end may have been listed to the minute."""
    return math.inf if end is None else end if end % 60 else end + 59


def distance(moment: int, submit: int | None, start: int | None, end: int | None) -> int | None:
    """How far a moment on the batch system's clock is from a run. None if it cannot be of it."""
    late = int(max(0, moment - _latest_end(end)))
    if late > _SLACK_SECONDS or moment < (submit or start or 0) - _SLACK_SECONDS:
        return None
    return max(late, (start or submit or 0) - moment)


def is_same_cluster(settings: Settings, recorded: str, reported: str | None) -> bool:
    """Whether a job that reported one cluster name may be in the history under another."""
    if reported is None:
        return True
    # A job cannot know that the site has renamed its only cluster.
    if [one.cluster for one in settings.jobmanagers] == [recorded]:
        return True
    return is_same_name(recorded, reported)


def is_same_name(recorded: str, reported: str) -> bool:
    """A cluster may be named after its server, with or without the domain."""
    shorter, longer = sorted((f"{recorded.casefold()}.", f"{reported.casefold()}."), key=len)
    return longer.startswith(shorter)


def _combined(runs: Sequence[_Command], name: str) -> Statistic | None:
    """Commands that ran side by side on a node add up; the rest are averaged over time."""
    parts: list[tuple[float, Statistic]] = []
    for group in _side_by_side([run for run in runs if name in run.statistics]):
        columns = zip(*(run.statistics[name] for run in group))
        seconds = max(run.end for run in group) - group[0].start
        parts.append((max(seconds, 1e-3), Statistic(*map(sum, columns))))
    if not parts:
        return None
    low, high = min(part.min for _, part in parts), max(part.max for _, part in parts)
    mean = sum(seconds * part.avg for seconds, part in parts) / sum(s for s, _ in parts)
    return Statistic(low, min(max(mean, low), high), high)


def _side_by_side(runs: Sequence[_Command]) -> list[list[_Command]]:
    groups: list[list[_Command]] = []
    for run in sorted(runs, key=lambda run: (run.host, run.start)):
        first = groups[-1][0] if groups else None
        # Times are whole seconds, so one command can seem to start before the last has ended.
        if first and first.host == run.host and min(first.end, run.end) - run.start > 1:
            groups[-1].append(run)
        else:
            groups.append([run])
    return groups
