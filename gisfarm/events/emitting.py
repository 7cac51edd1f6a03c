"""The step of a publishing run that sends events for the starts and ends that it has seen."""

from __future__ import annotations

import time
from collections.abc import Iterator

from gisfarm.config.settings import Settings
from gisfarm.database import transaction
from gisfarm.errors import GisfarmError
from gisfarm.events.outbox import MAX_ENTRIES, Outbox, open_outbox
from gisfarm.events.sending import send_queued
from gisfarm.history.record import JobRecord
from gisfarm.history.recording import ended_jobs
from gisfarm.model import Job, Snapshot
from gisfarm.model.changes import JobChanges


def emit_events(settings: Settings, snapshot: Snapshot, changes: JobChanges) -> None:
    """Queue the news and send all that waits, or raise GisfarmError.

    What could not be sent stays queued, and the same changes may be given again.
    """
    if not settings.events.emit:
        return
    with open_outbox(settings) as outbox:
        dropped = 0
        if not snapshot.failure and snapshot.farm.sees_all_jobs:
            with transaction(outbox.connection):
                dropped = outbox.append(_news(outbox, snapshot, changes))
        loss = f"the oldest {dropped:,} of {MAX_ENTRIES + dropped:,} starts and ends were dropped"
        try:
            send_queued(settings, outbox)
        except GisfarmError as error:
            waiting = f"job events kept for the next run: {outbox.count_unsent():,}"
            message = "; ".join([str(error), waiting, *([loss] if dropped else [])])
            raise GisfarmError(message, remedy=error.remedy) from None
        if dropped:
            raise GisfarmError(f"the outbox of job events was full: {loss}")


def _news(outbox: Outbox, snapshot: Snapshot, changes: JobChanges) -> list[JobRecord]:
    """The starts and ends that have not been queued before, in the order in which they happened."""
    cluster, now = snapshot.cluster, snapshot.collected_at or int(time.time())
    ends = _ends(snapshot, changes, now)
    news = []
    if outbox.meet(snapshot.id, cluster):
        running = (_run(cluster, job) for job in snapshot.farm.jobs if _has_started(job))
        outbox.mark(running, "untold", now)
    else:
        starts = (_run(cluster, job) for job in _started(changes))
        news = [job for job in starts if outbox.stage_of(job)[0] is None]
        outbox.mark(news, "begun", now)
        for job in ends:
            stage, hosts = outbox.stage_of(job)
            # Slurm takes hosts off a job's list as they finish.
            ended = job._replace(hosts=hosts or job.hosts)
            if ended.hosts and stage != "ended":
                news += [ended] if stage == "begun" else [ended._replace(end_time=None), ended]
    outbox.mark((job._replace(hosts=()) for job in ends), "ended", now)
    outbox.forget_old_runs(cluster, now)
    return sorted(news, key=_moment)


def _moment(job: JobRecord) -> tuple[int, int, bool]:
    start = job.start_time or 0
    return max(start, job.end_time or 0), start, job.end_time is not None


def _started(changes: JobChanges) -> Iterator[Job]:
    yield from filter(_has_started, changes.added)
    for old, new in changes.changed:
        if _has_started(new) and (old.start_time != new.start_time or not _has_started(old)):
            yield new


def _ends(snapshot: Snapshot, changes: JobChanges, now: int) -> list[JobRecord]:
    """One for each run that is over: that of an ended job, and that which a requeue cut short."""
    ends = {}
    for job in ended_jobs(snapshot, changes, now):
        if job.start_time:
            ends[job.local_id, job.start_time] = job._replace(
                end_time=job.end_time or now, grid_job_id=None, grid_user=None
            )
    next_starts = dict(ends.keys())
    over = list(changes.removed)
    for old, new in changes.changed:
        if new.state in ("idle", "held") or new.start_time not in (None, old.start_time):
            over.append(old)
            next_starts[old.local_id] = (_has_started(new) and new.start_time) or now
    for old in over:
        if _has_started(old) and old.start_time:
            end_time = max(old.start_time, next_starts.get(old.local_id, now))
            cut_short = _run(snapshot.cluster, old)._replace(end_time=end_time)
            ends.setdefault((old.local_id, old.start_time), cut_short)
    return list(ends.values())


def _has_started(job: Job) -> bool:
    return job.state not in ("idle", "held") and bool(job.start_time and job.hosts)


def _run(cluster: str, job: Job) -> JobRecord:
    return JobRecord(
        cluster,
        job.local_id,
        "batch",
        job.submit_time,
        job.start_time,
        queue=job.queues[0] if job.queues else None,
        user=job.user,
        project=job.account,
        name=job.name,
        cpus=job.cpus,
        wall_seconds=job.wall_seconds,
        time_limit_seconds=job.time_limit_seconds,
        hosts=job.hosts,
    )
