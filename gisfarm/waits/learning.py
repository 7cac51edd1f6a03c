"""Brings the estimator of one queue up to date."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gisfarm.waits.estimator import Estimator, Start
from gisfarm.waits.memory import QueueMemory
from gisfarm.waits.replay import PastJob, poll_before, polls
from gisfarm.waits.sightings import Sighting

if TYPE_CHECKING:
    from gisfarm.history.record import JobRecord


def catch_up(memory: QueueMemory, sighting: Sighting, now: int, since: int) -> None:
    """Learn the starts from `since` on. A job that is shown again started before that."""
    now = max(now, since)
    started, waiting = _view(memory, sighting, now, since)
    memory.estimator.observe(now, started, waiting)
    memory.estimator.forget_levels(waiting)


def start_over(
    memory: QueueMemory, sighting: Sighting, now: int, records: Sequence[JobRecord]
) -> None:
    """Learn from the beginning, by replaying the history's jobs and the present ones."""
    started, waiting = _view(memory, sighting, now, 0)
    in_sight = {(job.local_id, job.submit_time) for job in (*sighting.active, *sighting.finished)}
    jobs = [PastJob(submit_time, start - submit_time, True) for submit_time, start in started]
    jobs += [PastJob(submit_time, max(0, now - submit_time), False) for submit_time in waiting]
    for record in records:
        job = past_job(record)
        if job and job.leave_time < now and (record.local_id, record.submit_time) not in in_sight:
            jobs.append(job)
    instants = {min(now, poll_before(job.submit_time)) for job in jobs}
    memory.estimator = Estimator()
    for poll in polls(jobs, {now, *instants}):
        memory.estimator.observe(*poll)
    memory.estimator.forget_levels(waiting)


def past_job(record: JobRecord) -> PastJob | None:
    """The time that a job waited while it was free to run, where the record tells."""
    ran = record.start_time is not None
    leave_time = record.start_time if ran else record.end_time
    if record.submit_time is None or leave_time is None:
        return None
    # A job that never ran may have been held all along. A trace states that it waited.
    if not ran and record.eligible_time is None and record.source != "swf":
        return None
    submit_time = max(record.submit_time, record.eligible_time or 0)
    ran = ran and not (record.outcome == "cancelled" and record.run_seconds == 0)
    wait_seconds = leave_time - submit_time
    return PastJob(submit_time, wait_seconds, ran) if wait_seconds >= 0 else None


def _view(
    memory: QueueMemory, sighting: Sighting, now: int, since: int
) -> tuple[list[Start], list[int]]:
    """The starts and the waiting jobs before `now`. A released job counts as submitted anew."""
    started = sighting.started_since(since)
    waiting = sighting.idle_submit_times + [submit for submit, start in started if start >= now]
    started = [one for one in started if one.start_time < now]
    releases = {**memory.releases, **dict.fromkeys(sighting.released_submit_times, now)}
    if releases:
        memory.releases = {time: releases[time] for time in releases.keys() & waiting}
        waiting = list(map(releases.get, waiting, waiting))
        started = [Start(releases.get(submit, submit), start) for submit, start in started]
    waiting.sort()
    return [one for one in started if one.submit_time <= one.start_time], waiting
