"""Books the CPU and GPU time of each run, finished or not, to the time when it was used.

A run's time is spread evenly from its start to its end, since no source says when it was suspended.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Optional

from gisfarm.history.database import with_ids
from gisfarm.history.queries import Selection
from gisfarm.history.steps import DAY, Steps, pieces
from gisfarm.history.store import History
from gisfarm.model import Job
from gisfarm.model.changes import WALL_CLOCK_LAG_FRACTION, WALL_CLOCK_LAG_SECONDS
from gisfarm.model.lifecycle import has_started, is_same_instant
from gisfarm.snapshots import FOLDER, FORMAT_VERSION, decode_snapshot
from gisfarm.state import StoredFile, state_errors

# So that SQLite can sort a query's jobs in memory.
_SECONDS_PER_SORT = 2 * DAY
# Some batch systems list a start to the minute.
_START_TOLERANCE_SECONDS = 60
_SECONDS = "coalesce(wall_seconds, end_time - start_time)"
_RAN = f"end_time > 0 AND {_SECONDS} > 0"
# A job that vanished is known to have run only for as long as it was seen to.
_END = (
    "CASE WHEN source = 'vanished' AND start_time + wall_seconds < end_time"
    " THEN start_time + wall_seconds ELSE end_time END"
)

# A group's name, the cluster, the start, the end, and the seconds of CPUs and of GPUs.
_Span = tuple[Optional[str], str, int, int, float, float]


class Booked:
    def __init__(self) -> None:
        self.cpu_seconds = self.gpu_seconds = 0.0
        self.clusters: set[str] = set()


class Bookings(NamedTuple):
    # By the start of a step and the name of a group.
    sums: dict[tuple[int, Optional[str]], Booked]
    # The first and the last instant to which anything was booked.
    first: Optional[int]
    last: Optional[int]


class _Part(NamedTuple):
    """Jobs that lie in the order of their ends in some index."""

    # What follows FROM, and its parameters.
    rows: str
    values: list[object]
    # The cluster and the group that all are of, if any.
    cluster: Optional[str]
    name: Optional[str]
    # The column that tells their groups apart otherwise.
    grouped_by: Optional[str]


class _Running(NamedTuple):
    cluster: str
    seen_at: int
    jobs: Sequence[Job]


def book(history: History, selection: Selection, steps: Steps, by: str | None = None) -> Bookings:
    """The time used between the selection's `since` and `until`, by `queue`, `vo` or `user`."""
    since, until = selection.since or 0, selection.until
    assert until is not None
    # The snapshots come first: `publish` stores a run's end before it drops the run from them.
    running = _running(history.path.parent)
    sums: dict[tuple[int, str | None], Booked] = defaultdict(Booked)
    first, last = until, since
    with history.reading():
        spans = chain(
            _finished(history, selection, steps, by), _unfinished(history, running, selection, by)
        )
        for name, cluster, start, end, cpu_seconds, gpu_seconds in spans:
            if start < first:
                first = max(start, since)
            if end > last:
                last = min(end, until)
            for step, low, high in pieces(steps, max(start, since), min(end, until)):
                booked, share = sums[step, name], (high - low) / (end - start)
                booked.cpu_seconds += share * cpu_seconds
                booked.gpu_seconds += share * gpu_seconds
                booked.clusters.add(cluster)
    return Bookings(sums, first, last) if sums else Bookings(sums, None, None)


def _finished(
    history: History, selection: Selection, steps: Steps, by: str | None
) -> Iterator[_Span]:
    """SQLite adds up the runs that lie within one step or two. The few others come singly."""
    execute = history.connection.execute
    since, until = selection.since or 0, selection.until or 0
    where, values = selection._replace(since=None, until=None).where()

    def singly(rows: str, end: str = _END) -> Iterator[_Span]:
        query = f"""
            SELECT {by or "NULL"}, cluster,
                max(0, min(coalesce(nullif(start_time, 0), {end}), {end} - {_SECONDS})) AS began,
                {end}, coalesce(core_seconds, 0), coalesce(gpus * {_SECONDS}, 0)
            FROM {rows} AND {where} AND {end} > ? AND began < ?"""
        return execute(query, [*values, since, until])

    # The sums set the others aside as they pass, which spares a second reading of the index.
    others: list[int] = []
    history.connection.create_function("set_aside", 1, others.append)
    for part in _parts(history, selection, by):
        for spans in _sums(history, part, steps, since, until):
            yield from spans
            if others:
                ids = f"id IN (SELECT value FROM json_each('{others}'))"
                others.clear()
                yield from singly(f"jobs NOT INDEXED WHERE {ids}")
    later = f"start_time >= {until} AND end_time - {_SECONDS} >= {until}"
    yield from singly(
        f"jobs INDEXED BY {selection.best_index()}"
        f" WHERE latest_time > {until} AND ({later}) IS NOT 1 AND {_RAN}"
    )
    yield from singly(
        "jobs INDEXED BY jobs_without_end"
        " WHERE end_time IS NULL AND wall_seconds > 0 AND latest_time > 0",
        "latest_time + wall_seconds",
    )


def _parts(history: History, selection: Selection, by: str | None) -> Iterator[_Part]:
    """Grouping sorts, which is slow. So each queue or user is summed apart, along its index."""
    where, values = selection._replace(since=None, until=None).where()
    cluster = selection.cluster or _only_cluster(history, selection)
    # One user's jobs are few enough to sort, and the queues' index does not hold the user.
    if by in ("queue", "user") and selection.user is None:
        rows = f"jobs INDEXED BY jobs_by_{by} WHERE {where} AND {by} IS ?"
        chosen = getattr(selection, by)
        for name in _names(history, by) if chosen is None else [chosen]:
            yield _Part(rows, [*values, name], cluster, name, None)
    else:
        rows = f"jobs INDEXED BY {selection.best_index()} WHERE {where}"
        yield _Part(rows, values, cluster, None, by)


def _only_cluster(history: History, selection: Selection) -> str | None:
    """None if the jobs that ended in the period are of several. Looking costs less than a sort."""
    where, values = selection._replace(until=(selection.until or 0) + 1).where()
    rows = f"SELECT cluster FROM jobs INDEXED BY {selection.best_index()} WHERE {where}"
    execute = history.connection.execute
    (first,) = execute(f"{rows} LIMIT 1", values).fetchone() or (None,)
    others = execute(f"{rows} AND cluster != ? LIMIT 1", [*values, first]).fetchall()
    return None if others else first


def _names(history: History, column: str) -> Iterator[str | None]:
    """None and each queue or user, found by leaps through its index."""
    yield None
    query = f"SELECT min({column}) FROM jobs"
    (name,) = history.connection.execute(query).fetchone()
    while name is not None:
        yield name
        (name,) = history.connection.execute(f"{query} WHERE {column} > ?", (name,)).fetchone()


def _sums(
    history: History, part: _Part, steps: Steps, since: int, until: int
) -> Iterator[list[_Span]]:
    """The spans of one query after another."""
    execute = history.connection.execute
    following = f"SELECT min(latest_time) FROM {part.rows} AND latest_time BETWEEN ? AND {until}"
    keys = part.grouped_by or "NULL", "NULL" if part.cluster else "cluster"
    grouping = ", ".join(key for key in keys if key != "NULL")
    edge = max(since, 0)
    while (end := execute(following, [*part.values, edge + 1]).fetchone()[0]) is not None:
        low, high = steps(end - 1)
        low, edge = max(low, since, 1), min(high, until)
        if part.grouped_by:
            edge = min(edge, end + _SECONDS_PER_SORT)
        earliest = max(steps(low - 1)[0], since, 1)
        is_summed = f"""start_time >= {low} AND start_time < end_time
                AND (wall_seconds IS NULL OR wall_seconds BETWEEN 1 AND end_time - {low})
            OR start_time < {low} AND start_time >= {earliest} AND end_time > {low}
                AND {_SECONDS} = end_time - start_time"""
        gpu_seconds = f"CASE WHEN gpus THEN gpus * {_SECONDS} END"
        early = (
            f"total(CASE WHEN start_time < {low} THEN"
            f" {{}} * 1.0 * ({low} - start_time) / (end_time - start_time) END)"
        )
        shares = map(early.format, ("core_seconds", gpu_seconds)) if earliest < low else ("0", "0")
        query = f"""
            SELECT {", ".join(keys)}, min(start_time), max(end_time),
                total(core_seconds), total({gpu_seconds}), {", ".join(shares)}
            FROM {part.rows} AND latest_time BETWEEN ? AND ?
                AND CASE WHEN {is_summed} THEN 1 WHEN {_RAN} THEN set_aside(id) END
            {grouping and f"GROUP BY {grouping}"}"""
        spans: list[_Span] = []
        rows = execute(query, [*part.values, end, edge])
        for group, cluster, first, last, cpus, gpus, *before in rows:
            whose = group if part.grouped_by else part.name, part.cluster or cluster
            if last and first < low:
                spans.append((*whose, first, low, before[0], before[1]))
            if last:
                spans.append((*whose, max(first, low), last, cpus - before[0], gpus - before[1]))
        yield spans


def _unfinished(
    history: History, running: Iterable[_Running], selection: Selection, by: str | None
) -> Iterator[_Span]:
    """Each run as far as it was last seen, unless the history has its end."""
    taken: dict[str, set[str]] = defaultdict(set)
    for cluster, seen_at, jobs in running:
        if selection.cluster not in (None, cluster) or seen_at <= (selection.since or 0):
            continue
        jobs = [
            job
            for job in jobs
            if job.local_id not in taken[cluster]
            and selection.queue in (None, job.queues[0])
            and selection.user in (None, job.user)
        ]
        taken[cluster].update(job.local_id for job in jobs)
        ends = _recorded_runs(history, cluster, [job.local_id for job in jobs])
        for job in jobs:
            start = job.start_time or 0
            is_recorded = job.local_id in ends and any(
                is_same_instant(start, began)
                or (end > start + _START_TOLERANCE_SECONDS and (began or 0) < seen_at)
                for began, end in ends[job.local_id]
            )
            if start < min(seen_at, selection.until or seen_at) and not is_recorded:
                seconds = _seconds_run(job, seen_at - start)
                amounts = seconds * (job.cpus or 0), seconds * (job.gpus or 0)
                yield _group_of(job, by), cluster, start, seen_at, *amounts


def _group_of(job: Job, by: str | None) -> str | None:
    return job.queues[0] if by == "queue" else getattr(job, by) if by else None


def _seconds_run(job: Job, elapsed: int) -> int:
    """A stored wall clock lags a little. One that is further behind has been suspended."""
    lag = max(WALL_CLOCK_LAG_SECONDS, WALL_CLOCK_LAG_FRACTION * elapsed) + _START_TOLERANCE_SECONDS
    if job.wall_seconds is None or (job.state == "running" and elapsed - job.wall_seconds <= lag):
        return elapsed
    return min(job.wall_seconds, elapsed)


def _recorded_runs(
    history: History, cluster: str, local_ids: list[str]
) -> dict[str, list[tuple[int | None, int]]]:
    runs = defaultdict(list)
    columns = f"local_id, cluster, start_time, latest_time, {_SECONDS} > 0"
    for local_id, own, start, end, ran in with_ids(history.connection, columns, local_ids):
        if ran and own == cluster:
            runs[local_id].append((start, end))
    return runs


def _running(state_dir: Path) -> list[_Running]:
    """From the last good snapshots, the latest first. So `publish` need not store them twice."""
    with state_errors(state_dir / FOLDER):
        files = [(path, path.stat()) for path in (state_dir / FOLDER).glob("*.jsonl")]
    found = (_load(path, (status.st_ino, status.st_mtime_ns)) for path, status in files)
    return sorted(filter(None, found), key=lambda one: -one.seen_at)


@functools.lru_cache(maxsize=4)
def _load(path: Path, _edition: object) -> _Running | None:
    if not (stored := StoredFile(path, FORMAT_VERSION).read()):
        return None
    snapshot = decode_snapshot(stored[1])
    jobs = [job for job in snapshot.farm.jobs if job.start_time and has_started(job)]
    return _Running(snapshot.cluster, snapshot.collected_at or 0, jobs)
