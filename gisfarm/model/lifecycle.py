"""The life of a job: what makes a run, and what happened to the runs between two collections.

A job has one run, and one more for each time that it is requeued. Whatever needs to know that a
run was submitted, has started or is over asks here.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Optional

from gisfarm.model.changes import JobChanges
from gisfarm.model.farm import Farm, Snapshot
from gisfarm.model.jobs import FinishedJob, Job

_WAITING = ("idle", "held")
# By local id: a run that is no longer listed, and the job that has its id now.
_Gone = dict[str, tuple[Job, Optional[Job]]]


class RunId(NamedTuple):
    """The identity of one run. Ids are used again, so it takes all four parts."""

    cluster: Optional[str]
    local_id: str
    submit_time: Optional[int]
    # When the run started, or None until it does. Not a count: logs and events have none.
    attempt: Optional[int]

    @classmethod
    def of(cls, cluster: str | None, job: Job) -> RunId:
        return cls(cluster, job.local_id, job.submit_time, job.start_time)

    def matches(self, other: RunId) -> bool:
        """Whether two sources mean the same run, though one may give times to the minute."""
        return self[:2] == other[:2] and all(map(is_same_instant, self[2:], other[2:]))


class Lifecycle(NamedTuple):
    """What happened since the last collection. A run that is over is in one of the last two."""

    submitted: Sequence[Job] = ()
    # Runs that have started and are not over.
    started: Sequence[Job] = ()
    # The next runs of requeued jobs.
    requeued: Sequence[Job] = ()
    # A queue and a job that could not compete for it, being held or in another queue.
    released: Sequence[tuple[str, Job]] = ()
    # Ends that the batch system tells of. It tells of one again for some minutes.
    finished: Sequence[FinishedJob] = ()
    # Runs that are gone with no end reported, as last seen. Their end is a guess.
    vanished: Sequence[FinishedJob] = ()


def lifecycle_of(
    snapshot: Snapshot,
    changes: JobChanges,
    previous: Snapshot | None = None,
    collected: Farm | None = None,
) -> Lifecycle:
    """Say what `changes`, which lead from `previous` to `snapshot`, mean.

    `collected` is the farm before any queue was hidden. Nothing ends because it cannot be seen.
    """
    farm, now = snapshot.farm, snapshot.collected_at
    if snapshot.failure or now is None or not farm.sees_all_jobs:
        return Lifecycle()
    if previous and previous.cluster != snapshot.cluster:
        changes = JobChanges(added=farm.jobs)
    submitted, started = list(changes.added), list(filter(has_started, changes.added))
    requeued: list[Job] = []
    gone: _Gone = {
        job.local_id: (job, None) for job in _not_hidden(changes.removed, farm, collected or farm)
    }
    for old, new in changes.changed:
        if (has_started(old) and new.state in _WAITING) or not _is_same_run(farm, old, new):
            gone[old.local_id] = old, new
            (requeued if is_same_job(farm, old, new) else submitted).append(new)
        if has_started(new) and _dispatch(old) != _dispatch(new):
            started.append(new)
    released = list(_released(changes))
    return Lifecycle(submitted, started, requeued, released, *_ends(farm, gone, now))


def has_started(job: Job) -> bool:
    return job.start_time is not None and job.state not in _WAITING


def is_same_job(farm: Farm, old: Job, new: Job) -> bool:
    """Whether `new` is `old`, perhaps requeued, and not another job that reuses its id."""
    if old.submit_time is None or new.submit_time is None or old.submit_time == new.submit_time:
        return True
    return (
        farm.requeue_renews_submit_time
        and new.submit_time > old.submit_time
        and (old.user, old.name) == (new.user, new.name)
    )


def is_same_instant(one: int | None, other: int | None) -> bool:
    """Some batch systems list times to the minute, but account for them to the second."""
    if one is None or other is None:
        return one == other
    return min(one, other) in (max(one, other), max(one, other) // 60 * 60)


def _is_same_run(farm: Farm, old: Job, new: Job) -> bool:
    if old.submit_time != new.submit_time and None not in (old.submit_time, new.submit_time):
        return False
    # If a requeue renews the submit time, a new start alone is no requeue: nodes may have booted.
    if farm.requeue_renews_submit_time or not has_started(old) or new.start_time is None:
        return True
    return is_same_instant(old.start_time, new.start_time)


def _dispatch(job: Job) -> object:
    """A job may be listed as running a moment before its hosts are."""
    return job.submit_time, job.start_time, has_started(job), bool(job.hosts)


def _released(changes: JobChanges) -> Iterator[tuple[str, Job]]:
    for old, new in changes.changed:
        if old.state == "held" and new.state != "held":
            yield from ((name, new) for name in new.queues)
        elif old.queues != new.queues:
            yield from ((name, new) for name in new.queues if name not in old.queues)
    # These may have been released, run and finished since the last collection.
    for job in changes.removed:
        if job.state == "held":
            yield from ((name, job) for name in job.queues)


def _ends(farm: Farm, gone: _Gone, now: int) -> tuple[list[FinishedJob], list[FinishedJob]]:
    """The finished runs, and those of the `gone` that none of them explains."""
    finished, vanished = [], []
    told: dict[str, list[Job]] = defaultdict(list)
    for end in farm.finished_jobs:
        job = end.job
        if job.local_id in gone and is_same_job(farm, seen := gone[job.local_id][0], job):
            told[job.local_id].append(job)
            end = _with_last_sight(end, seen)
        finished.append(end)
    for old, successor in gone.values():
        later = told.get(old.local_id, [])
        if any(_is_same_run(farm, old, job) for job in later):
            continue
        goes_on = later or (successor and is_same_job(farm, old, successor))
        if has_started(old) or not goes_on:
            vanished.append(_vanished(old, [*later, *filter(None, [successor])], now))
    return finished, vanished


def _not_hidden(removed: Sequence[Job], shown: Farm, collected: Farm) -> Iterator[Job]:
    hidden = {queue.name for queue in collected.queues} - {queue.name for queue in shown.queues}
    if not hidden and len(collected.jobs) == len(shown.jobs):
        return iter(removed)
    elsewhere = {job.local_id for job in collected.jobs}
    elsewhere.update(
        one.job.local_id for one in collected.finished_jobs if _is_within(one.job, hidden)
    )
    return (job for job in removed if job.local_id not in elsewhere and not _is_within(job, hidden))


def _is_within(job: Job, queues: set[str]) -> bool:
    return bool(job.queues) and queues.issuperset(job.queues)


def _with_last_sight(finished: FinishedJob, seen: Job) -> FinishedJob:
    """Add what only the live job showed: gateways forget a job, and accounting may lack GPUs."""
    job = finished.job
    if seen.grid and not job.grid:
        job = job._replace(grid=seen.grid, vo=seen.vo)
    job = job._replace(vo=job.vo or seen.vo, submit_time=job.submit_time or seen.submit_time)
    return finished._replace(job=job, gpus=finished.gpus or seen.gpus or finished.gpus)


def _vanished(job: Job, successors: Sequence[Job], now: int) -> FinishedJob:
    """The run was over by now, by the time that its id went to another run, and by its limit."""
    begun = job.start_time or job.submit_time or 0
    bounds = [time for one in successors for time in (one.submit_time, one.start_time) if time]
    if job.start_time and job.time_limit_seconds and job.state == "running":
        bounds.append(job.start_time + max(job.time_limit_seconds, job.wall_seconds or 0))
    return FinishedJob(job, "unknown", min([now, *(time for time in bounds if time > begun)]))
