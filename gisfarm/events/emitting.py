"""The step of a publishing run that sends events for the starts and ends that it has seen."""

from __future__ import annotations

import time
from collections.abc import Iterable

from gisfarm.config.settings import Settings
from gisfarm.database import transaction
from gisfarm.errors import GisfarmError
from gisfarm.events.outbox import MAX_ENTRIES, Outbox, open_outbox
from gisfarm.events.sending import send_queued
from gisfarm.history.record import JobRecord
from gisfarm.history.recording import record_of
from gisfarm.model import FinishedJob, Job, Snapshot
from gisfarm.model.lifecycle import Lifecycle, has_started


def emit_events(settings: Settings, snapshot: Snapshot, lifecycle: Lifecycle) -> None:
    """Queue the news and send all that waits, or raise GisfarmError.

    What could not be sent stays queued, and the same lifecycle may be given again.
    """
    if not settings.events.emit:
        return
    with open_outbox(settings) as outbox:
        dropped = 0
        if not snapshot.failure and snapshot.farm.sees_all_jobs:
            with transaction(outbox.connection):
                dropped = outbox.append(_news(outbox, snapshot, lifecycle))
        loss = f"the oldest {dropped:,} of {MAX_ENTRIES + dropped:,} starts and ends were dropped"
        try:
            send_queued(settings, outbox)
        except GisfarmError as error:
            waiting = f"job events kept for the next run: {outbox.count_unsent():,}"
            message = "; ".join([str(error), waiting, *([loss] if dropped else [])])
            raise GisfarmError(message, remedy=error.remedy) from None
        if dropped:
            raise GisfarmError(f"the outbox of job events was full: {loss}")


def _news(outbox: Outbox, snapshot: Snapshot, lifecycle: Lifecycle) -> list[JobRecord]:
    """The starts and ends that have not been queued before, in the order in which they happened."""
    cluster, now = snapshot.cluster, snapshot.collected_at or int(time.time())
    ends = [
        _announced(cluster, one._replace(end_time=one.end_time or now))
        for one in (*lifecycle.finished, *lifecycle.vanished)
        if one.job.start_time
    ]
    news = []
    if outbox.meet(snapshot.id, cluster):
        outbox.mark(_starts(cluster, filter(has_started, snapshot.farm.jobs)), "untold", now)
    else:
        starts = _starts(cluster, lifecycle.started)
        news = [job for job in starts if outbox.stage_of(job)[0] is None]
        outbox.mark(news, "begun", now)
        for job in ends:
            stage, hosts = outbox.stage_of(job)
            # A batch system may take hosts off a job's list as they finish.
            ended = job._replace(hosts=hosts or job.hosts)
            if ended.hosts and stage != "ended":
                news += [ended] if stage == "begun" else [ended._replace(end_time=None), ended]
    outbox.mark((job._replace(hosts=()) for job in ends), "ended", now)
    outbox.forget_old_runs(cluster, now)
    return sorted(news, key=_moment)


def _moment(job: JobRecord) -> tuple[int, int, bool]:
    start = job.start_time or 0
    return max(start, job.end_time or 0), start, job.end_time is not None


def _starts(cluster: str, jobs: Iterable[Job]) -> list[JobRecord]:
    return [_announced(cluster, FinishedJob(job, "unknown")) for job in jobs if job.hosts]


def _announced(cluster: str, run: FinishedJob) -> JobRecord:
    """Events have no place for a grid identity, so the outbox does not keep it."""
    return record_of(cluster, "batch", run._replace(job=run.job._replace(grid=None)))
