"""What a collection shows of the waits in each queue, and what the estimators learn from it."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Optional

from gisfarm.config.settings import Settings
from gisfarm.errors import StateError
from gisfarm.frozen import field, mutable
from gisfarm.model import Farm, Job
from gisfarm.model.lifecycle import Lifecycle
from gisfarm.waits.estimator import Start
from gisfarm.waits.memory import QueueMemory
from gisfarm.waits.replay import PastJob, Poll, Replay, past_job, poll_before
from gisfarm.waits.table import JobClass, class_of

if TYPE_CHECKING:
    from gisfarm.history.record import JobRecord

# How many of a queue's latest jobs are replayed. An import adds nothing to one that has seen more.
_REPLAYED_JOBS = 3000
# A job's queues, CPUs, GPUs and time limit.
_Request = tuple[tuple[str, ...], Optional[int], Optional[int], Optional[int]]


@mutable
class Sighting:
    """Of one queue."""

    idle_submit_times: dict[JobClass, list[int]] = field(default_factory=lambda: defaultdict(list))
    # By class, the CPU seconds that its idle jobs ask for.
    idle_work: dict[JobClass, int] = field(default_factory=lambda: defaultdict(int))
    # Jobs that are running or suspended, and those that have finished.
    active: list[Job] = field(default_factory=list)
    finished: list[Job] = field(default_factory=list)
    # Of jobs that could not compete for this queue at the last run, and now can.
    released_submit_times: set[int] = field(default_factory=set)


def sight_queues(farm: Farm, lifecycle: Lifecycle) -> dict[str, Sighting]:
    """A sighting for each queue's name. Held jobs are in none."""
    idle, active = _idle_and_active(farm.jobs)
    sightings: dict[str, Sighting] = defaultdict(Sighting)
    for (names, cpus, gpus, seconds), submit_times in idle.items():
        job_class, work = class_of(cpus, gpus, seconds), (cpus or 1) * (seconds or 0)
        for name in names:
            sightings[name].idle_submit_times[job_class] += submit_times
            sightings[name].idle_work[job_class] += work * len(submit_times)
    for names, jobs in active.items():
        for name in names[:1]:
            sightings[name].active += jobs
    for finished in farm.finished_jobs:
        # A job that is cancelled while it waits may be given a start at its end.
        if finished.outcome != "cancelled" or finished.end_time != finished.job.start_time:
            job = finished.job._replace(gpus=finished.gpus) if finished.gpus else finished.job
            for name in job.queues[:1]:
                sightings[name].finished.append(job)
    requeued = ((name, job) for job in lifecycle.requeued for name in job.queues)
    for name, job in (*lifecycle.released, *requeued):
        if job.submit_time is not None:
            sightings[name].released_submit_times.add(job.submit_time)
    return sightings


def _idle_and_active(
    jobs: Sequence[Job],
) -> tuple[dict[_Request, list[int]], dict[tuple[str, ...], list[Job]]]:
    """This is the pass over all jobs."""
    idle: dict[_Request, list[int]] = defaultdict(list)
    active: dict[tuple[str, ...], list[Job]] = defaultdict(list)
    for job in jobs:
        if job.state == "idle":
            if job.submit_time is not None:
                idle[job.queues, job.cpus, job.gpus, job.time_limit_seconds].append(job.submit_time)
        elif job.state in ("running", "suspended"):
            active[job.queues].append(job)
    return idle, active


def unlearnt_records(
    settings: Settings, cluster: str, memories: Mapping[str, QueueMemory]
) -> dict[str, list[JobRecord]]:
    """The history's latest jobs, for each queue of which it knows more than the estimators."""
    young = {name: one for name, one in memories.items() if one.by_job.starts < _REPLAYED_JOBS}
    if not young:
        return {}
    from gisfarm.history.queries import Selection, import_mark, recent_jobs
    from gisfarm.history.store import open_history

    found = {}
    # Nothing is written in this step. An older history is learnt from once it has been upgraded.
    with contextlib.suppress(StateError), open_history(settings, upgrade=False) as history:
        mark = import_mark(history)
        for name, memory in young.items():
            if memory.import_mark != mark:
                records = recent_jobs(history, Selection(cluster, name), _REPLAYED_JOBS)
                if sum(one.start_time is not None for one in records) > memory.by_job.starts:
                    found[name] = records
                memory.import_mark = mark
    return found


def learn(memory: QueueMemory, sighting: Sighting, now: int, records: Sequence[JobRecord]) -> None:
    since = memory.estimator.seen_until
    replayed = None
    if records or since is None or memory.by_job.seen_until is None:
        replayed = _replayed(_view(memory, sighting, now, 0), sighting, records)
    # A job that is shown again started before `since`.
    poll = _view(memory, sighting, max(now, since or now), since or now)
    memory.observe(poll)
    if replayed:
        if since is None or (records and replayed.estimator.starts > memory.estimator.starts):
            memory.estimator = replayed.estimator
        # Only what was really published is scored.
        replayed.by_job.scores, replayed.by_job.scored_from = memory.by_job.scores, now
        memory.by_job = replayed.by_job
        memory.by_job.lean_on(memory.estimator)
    memory.estimator.forget_levels(poll.waiting)
    memory.by_job.forget(poll.waiting_by_class)


def _replayed(present: Poll, sighting: Sighting, records: Iterable[JobRecord]) -> QueueMemory:
    """Learn from the beginning, by replaying the history's jobs and the present ones."""
    now = present.now
    jobs = [
        PastJob(submit_time, start_time - submit_time, True, job_class)
        for job_class, starts in present.started_by_class.items()
        for submit_time, start_time in starts
    ]
    jobs += [
        PastJob(submit_time, max(0, now - submit_time), False, job_class)
        for job_class, submit_times in present.waiting_by_class.items()
        for submit_time in submit_times
    ]
    in_sight = {(job.local_id, job.submit_time) for job in (*sighting.active, *sighting.finished)}
    for record in records:
        job = past_job(record)
        if job and job.leave_time < now and (record.local_id, record.submit_time) not in in_sight:
            jobs.append(job)
    memory, replay = QueueMemory(), Replay(jobs)
    # A table is dear, and so is made only where a job that ran will teach it something.
    telling = {now, *(poll_before(job.submit_time) for job in jobs if job.ran)}
    unseen: dict[JobClass, list[Start]] = {}
    for instant in sorted({now, *(min(now, poll_before(job.submit_time)) for job in jobs)}):
        poll = replay.poll(instant)
        memory.estimator.observe(instant, poll.started, poll.waiting)
        for job_class, starts in poll.started_by_class.items():
            unseen.setdefault(job_class, []).extend(starts)
        if instant in telling:
            memory.by_job.observe(instant, unseen, poll.waiting_by_class, memory.estimator)
            unseen = {}
    return memory


def _view(memory: QueueMemory, sighting: Sighting, now: int, since: int) -> Poll:
    """The starts from `since` on, and the waiting jobs. A released job counts as submitted anew."""
    releases = {**memory.releases, **dict.fromkeys(sighting.released_submit_times, now)}
    started: dict[JobClass, list[Start]] = {}
    about_to_start: dict[JobClass, list[int]] = {}
    for job in chain(sighting.active, sighting.finished):
        if job.start_time is not None and job.start_time >= since and job.submit_time is not None:
            job_class = class_of(job.cpus, job.gpus, job.time_limit_seconds)
            if job.start_time >= now:
                about_to_start.setdefault(job_class, []).append(job.submit_time)
            elif (submit_time := releases.get(job.submit_time, job.submit_time)) <= job.start_time:
                started.setdefault(job_class, []).append(Start(submit_time, job.start_time))
    waiting = dict(sighting.idle_submit_times)
    for job_class, times in about_to_start.items():
        waiting[job_class] = waiting.get(job_class, []) + times
    if releases:
        still_waiting = releases.keys() & chain.from_iterable(waiting.values())
        memory.releases = {time: releases[time] for time in still_waiting}
        waiting = {key: list(map(releases.get, times, times)) for key, times in waiting.items()}
    for submit_times in waiting.values():
        submit_times.sort()
    all_waiting = sorted(chain.from_iterable(waiting.values()))
    return Poll(now, list(chain.from_iterable(started.values())), all_waiting, started, waiting)
