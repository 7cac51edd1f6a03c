"""When each waiting job is expected to start.

A job is given its expected start in a run that writes its entry anyway, and then keeps it. Each run
looks again at only a few jobs: some in turn, and those whose start has long passed.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

from gisfarm.frozen import replace
from gisfarm.model import Farm, Job, Queue
from gisfarm.model.changes import JobChanges
from gisfarm.model.waits import (
    LONGEST_WAIT_SECONDS,
    PERIOD_SECONDS,
    ExpectedStart,
    WaitRow,
    remaining_wait,
    row_for,
)
from gisfarm.waits.estimator import LEAST_WAIT_SECONDS
from gisfarm.waits.memory import QueueMemory
from gisfarm.waits.table import JobClass, class_of, rounded

REVIEWED_JOBS = 25
# An expected start is replaced once its range and the new one are this far apart.
_FAR_OFF_SECONDS = 1800
# Of the starts that passed longer ago than this, a run replaces so many, and one more per 100 jobs.
_OVERDUE_SECONDS, OVERDUE_JOBS = 3600, 100
_EXPECTED = Job._fields.index("expected_start")


def add_expected_starts(
    farm: Farm, changes: JobChanges, memories: Mapping[str, QueueMemory], now: int
) -> tuple[Farm, JobChanges]:
    """`changes` lead to the jobs of `farm`, and those returned to the jobs of the farm returned."""
    jobs, forecaster = list(farm.jobs), _Forecaster(farm, memories, now)
    revised: dict[str, tuple[Job, Job]] = {}
    for position in chain(_in_need(jobs, now), islice(_in_turn(farm.jobs, now), REVIEWED_JOBS)):
        job = jobs[position]
        if _is_outdated(job.expected_start, start := forecaster.start_of(job), now):
            jobs[position] = Job._make((*job[:_EXPECTED], start, *job[_EXPECTED + 1 :]))
            revised[job.local_id] = job, jobs[position]
    if not revised:
        return farm, changes

    def taken(job: Job) -> Job:
        return revised.pop(job.local_id, (job, job))[1]

    added = list(map(taken, changes.added))
    changed = [(old, taken(new)) for old, new in changes.changed]
    changes = JobChanges(added, [*changed, *revised.values()], changes.removed)
    return replace(farm, jobs=tuple(jobs)), changes


def _in_need(jobs: Sequence[Job], now: int) -> list[int]:
    """The positions of the idle jobs that have no expected start, and of the most overdue."""
    lacking, overdue, long_ago = [], [], now - _OVERDUE_SECONDS
    for at, job in enumerate(jobs):
        if start := job.expected_start:
            if start.likely < long_ago:
                overdue.append((start.likely, at))
        elif job.state == "idle":
            lacking.append(at)
    return lacking + [at for _, at in heapq.nsmallest(OVERDUE_JOBS + len(jobs) // 100, overdue)]


def _in_turn(jobs: Sequence[Job], now: int) -> Iterator[int]:
    first = now // PERIOD_SECONDS * REVIEWED_JOBS % max(1, len(jobs))
    return (at for at in chain(range(first, len(jobs)), range(first)) if jobs[at].expected_start)


def _is_outdated(old: ExpectedStart | None, new: ExpectedStart | None, now: int) -> bool:
    if old is None or new is None:
        return old != new
    gap = max(new.likely - old.latest, old.likely - new.latest)
    return gap > _FAR_OFF_SECONDS or old.likely + PERIOD_SECONDS < now


class _Forecaster:
    def __init__(self, farm: Farm, memories: Mapping[str, QueueMemory], now: int) -> None:
        self._now = now
        self._queues = {queue.name: queue for queue in farm.queues}
        self._releases = {name: one.releases for name, one in memories.items()}
        self._stops = {queue.name: _stops(farm, queue, now) for queue in farm.queues}
        self._rows: dict[tuple[str, JobClass], WaitRow | None] = {}
        self._remaining: dict[tuple[int, int, int], tuple[int, int]] = {}

    def start_of(self, job: Job) -> ExpectedStart | None:
        estimates = filter(None, (self._estimate(job, name) for name in job.queues))
        estimate = min(estimates, default=None)
        plan = job.planned_start
        # A plan that has passed is a leftover, and one a year away is a way to say "unknown".
        if plan is None or not -PERIOD_SECONDS <= plan - self._now < 0.99 * LONGEST_WAIT_SECONDS:
            return estimate
        # Jobs of higher priority may yet arrive.
        return ExpectedStart(plan, max(plan, estimate.latest if estimate else plan), "plan")

    def _estimate(self, job: Job, name: str) -> ExpectedStart | None:
        if (queue := self._queues.get(name)) is None:
            return None
        size = job.cpus, job.gpus, job.time_limit_seconds
        if (key := (name, class_of(*size))) not in self._rows:
            self._rows[key] = row_for(queue.wait_table, *size)
        if (row := self._rows[key]) is None:
            return None
        waited = 0
        # The rows of a queue that has stopped count from now, for every job.
        if queue.dispatches and job.submit_time is not None:
            waited = self._now - self._releases.get(name, {}).get(job.submit_time, job.submit_time)
        # Rounded, so that many jobs share one value, which is quicker to store.
        facts = max(LEAST_WAIT_SECONDS, row.median_seconds), row.bound_seconds, rounded(waited)
        if facts not in self._remaining:
            self._remaining[facts] = remaining_wait(*facts)
        likely, latest = (self._now + seconds for seconds in self._remaining[facts])
        seconds = job.time_limit_seconds or queue.default_wall_seconds or queue.max_wall_seconds
        for begin, end, is_declared in self._stops[name]:
            # A scheduler that does not know of a downtime starts jobs up to its beginning.
            limit = 1 if is_declared else seconds or LONGEST_WAIT_SECONDS
            likely, latest = (end if begin - limit < at < end else at for at in (likely, latest))
        return ExpectedStart(likely, max(likely, latest), "estimate")


def _stops(farm: Farm, queue: Queue, now: int) -> list[tuple[int, int, bool]]:
    """The spans of the reservations that leave the queue nowhere to run, in order."""
    return sorted(
        (one.start or now, one.end, one.is_declared)
        for one in farm.reservations
        if one.end and not one.floats and (one.is_total or queue.name in one.stopped_queues)
    )
