"""The wait estimates of a farm's queues: what a collection teaches, and what is published."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING

from gisfarm.config.settings import Settings
from gisfarm.errors import StateError
from gisfarm.model import Farm, Job, JobCounts, Queue, Snapshot, Window
from gisfarm.model.lifecycle import Lifecycle
from gisfarm.model.windows import MINUTES_PER_DAY, time_zone
from gisfarm.waits.estimator import LEAST_WAIT_SECONDS, PERIOD_SECONDS, Estimate, Estimator, Start
from gisfarm.waits.memory import QueueMemory, WaitMemory
from gisfarm.waits.replay import PastJob, past_job, poll_before, polls

if TYPE_CHECKING:
    from gisfarm.history.record import JobRecord

# How many of a queue's latest jobs are replayed. An import adds nothing to one that has seen more.
_REPLAYED_JOBS = 3000
_LARGEST_STEP_BACK_SECONDS = 3600
ENOUGH_STARTS = 30
_DAY_SECONDS = 86400
# Added for a queue that has stopped dispatching and does not say until when.
_UNKNOWN_STOP = Estimate(_DAY_SECONDS, 7 * _DAY_SECONDS)
_LONGEST_SECONDS = 365 * _DAY_SECONDS


@dataclass
class Sighting:
    """What one collection shows of the waits in one queue."""

    idle_submit_times: list[int] = field(default_factory=list)
    # Jobs that are running or suspended, and those that have finished.
    active: list[Job] = field(default_factory=list)
    finished: list[Job] = field(default_factory=list)
    # Of jobs that could not compete for this queue at the last run, and now can.
    released_submit_times: set[int] = field(default_factory=set)

    def started_since(self, instant: int) -> list[Start]:
        return [
            Start(job.submit_time, job.start_time)
            for jobs in (self.active, self.finished)
            for job in jobs
            if job.start_time is not None
            and job.start_time >= instant
            and job.submit_time is not None
        ]


def add_wait_estimates(
    settings: Settings, snapshot: Snapshot, lifecycle: Lifecycle, memory: WaitMemory
) -> Snapshot:
    """What is learnt is put in `memory`, for the caller to save."""
    farm, now = snapshot.farm, snapshot.collected_at
    if snapshot.failure or now is None:
        return snapshot
    stored = memory.load()
    memories = {queue.name: _usable(stored.get(queue.name), now) for queue in farm.queues}
    sightings = _sight_queues(farm, lifecycle)
    if farm.sees_all_jobs:
        records = _unlearnt_records(settings, snapshot.cluster, memories)
        for name, one in memories.items():
            _update(one, sightings[name], now, records.get(name, []))
        memory.keep(memories)

    estimators = {name: one.estimator for name, one in memories.items()}
    estimates = _judge_queues(farm, estimators, sightings, now)
    queues = []
    for queue in farm.queues:
        median, bound = estimates[queue.name] or (None, None)
        queues.append(replace(queue, estimated_wait_seconds=median, worst_wait_seconds=bound))
    return replace(snapshot, farm=replace(farm, queues=tuple(queues)))


def _sight_queues(farm: Farm, lifecycle: Lifecycle) -> dict[str, Sighting]:
    """A sighting for each queue's name. Held jobs are in none."""
    idle, active = _idle_and_active(farm.jobs)
    sightings: dict[str, Sighting] = defaultdict(Sighting)
    for names, submit_times in idle.items():
        for name in names:
            sightings[name].idle_submit_times += submit_times
    for names, jobs in active.items():
        for name in names[:1]:
            sightings[name].active += jobs
    for finished in farm.finished_jobs:
        # A job that is cancelled while it waits may be given a start at its end.
        if finished.outcome != "cancelled" or finished.end_time != finished.job.start_time:
            for name in finished.job.queues[:1]:
                sightings[name].finished.append(finished.job)
    requeued = ((name, job) for job in lifecycle.requeued for name in job.queues)
    for name, job in (*lifecycle.released, *requeued):
        if job.submit_time is not None:
            sightings[name].released_submit_times.add(job.submit_time)
    return sightings


def _idle_and_active(
    jobs: Sequence[Job],
) -> tuple[dict[tuple[str, ...], list[int]], dict[tuple[str, ...], list[Job]]]:
    """The one pass over all jobs."""
    idle: dict[tuple[str, ...], list[int]] = defaultdict(list)
    active: dict[tuple[str, ...], list[Job]] = defaultdict(list)
    for job in jobs:
        if job.state == "idle":
            if job.submit_time is not None:
                idle[job.queues].append(job.submit_time)
        elif job.state in ("running", "suspended"):
            active[job.queues].append(job)
    return idle, active


def _usable(memory: QueueMemory | None, now: int) -> QueueMemory:
    """A memory from the future, after the clock has jumped, would learn nothing until then."""
    if memory and (memory.estimator.seen_until or 0) <= now + _LARGEST_STEP_BACK_SECONDS:
        return memory
    return QueueMemory()


def _update(memory: QueueMemory, sighting: Sighting, now: int, records: list[JobRecord]) -> None:
    if records or memory.estimator.seen_until is None:
        _start_over(memory, sighting, now, records)
    else:
        _catch_up(memory, sighting, now, memory.estimator.seen_until)


def _unlearnt_records(
    settings: Settings, cluster: str, memories: dict[str, QueueMemory]
) -> dict[str, list[JobRecord]]:
    """The history's latest jobs, for each queue of which it knows more than the estimator."""
    young = {name: one for name, one in memories.items() if one.estimator.starts < _REPLAYED_JOBS}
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
                if sum(one.start_time is not None for one in records) > memory.estimator.starts:
                    found[name] = records
                memory.import_mark = mark
    return found


def _catch_up(memory: QueueMemory, sighting: Sighting, now: int, since: int) -> None:
    """Learn the starts from `since` on. A job that is shown again started before that."""
    now = max(now, since)
    started, waiting = _view(memory, sighting, now, since)
    memory.estimator.observe(now, started, waiting)
    memory.estimator.forget_levels(waiting)


def _start_over(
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


def _judge_queues(
    farm: Farm, estimators: Mapping[str, Estimator], sightings: Mapping[str, Sighting], now: int
) -> dict[str, Estimate | None]:
    """The estimate for each queue's name."""
    estimates = {
        queue.name: _judge(farm, queue, estimators[queue.name], sightings[queue.name], now)
        for queue in farm.queues
    }
    working = {
        queue.name: estimate
        for queue in farm.queues
        if queue.dispatches and not queue.routes_to and farm.capacity(queue).total_cpus
        if (estimate := estimates[queue.name])
    }
    for queue in farm.queues:
        # A queue that routes looks empty, since its jobs wait in others, and which is not known.
        if (queue.routes_to or not queue.node_names) and (own := estimates[queue.name]):
            destinations = (working[name] for name in queue.routes_to or working if name in working)
            estimates[queue.name] = Estimate(*map(max, zip(own, *destinations)))
    return estimates


def _judge(
    farm: Farm, queue: Queue, estimator: Estimator, sighting: Sighting, now: int
) -> Estimate | None:
    """None where the batch system hides its jobs, and so its backlog."""
    capacity, counts = farm.capacity(queue), farm.job_counts(queue)
    # A queue with no nodes, such as one that routes to another server, is not thereby full or down.
    has_nodes = bool(queue.node_names)
    stop = _stop(queue, now) if not queue.dispatches else None
    if has_nodes and capacity.total_cpus == 0:
        stop = max(stop or _UNKNOWN_STOP, _UNKNOWN_STOP)
    if counts is None:
        return stop and _capped(stop)

    is_full = (has_nodes and capacity.free_cpus == 0) or (
        queue.max_running_jobs is not None and counts.running >= queue.max_running_jobs
    )
    if estimator.starts >= ENOUGH_STARTS:
        least = LEAST_WAIT_SECONDS if is_full or counts.idle else 0
        median, bound = (max(least, seconds) for seconds in estimator.estimate())
    elif is_full or counts.idle:
        median, bound = _guess(queue, counts, estimator.backlog_seconds, sighting, now)
    else:
        median, bound = 0, PERIOD_SECONDS
    if stop:
        median, bound = median + stop.median_seconds, bound + stop.bound_seconds
    return _capped(Estimate(median, bound))


def _guess(
    queue: Queue, counts: JobCounts, backlog_seconds: int, sighting: Sighting, now: int
) -> Estimate:
    """For a busy queue with too little history. A job has about as long to run as it has run."""
    ages = [now - job.start_time for job in sighting.active if job.start_time is not None]
    seconds_between_ends = sum(ages) / len(ages) ** 2 if ages else 0
    median = max(PERIOD_SECONDS, backlog_seconds, round((counts.idle + 1) * seconds_between_ends))
    return Estimate(median, max(4 * median, min(queue.max_wall_seconds or 0, _DAY_SECONDS)))


def _stop(queue: Queue, now: int) -> Estimate:
    """How much longer a queue will not dispatch."""
    if any(window.is_open(now) for window in queue.run_windows):
        return _UNKNOWN_STOP
    delays = [delay for window in queue.run_windows for delay in _seconds_to_opening(window, now)]
    return Estimate(min(delays), min(delays)) if delays else _UNKNOWN_STOP


def _seconds_to_opening(window: Window, now: int) -> Iterator[int]:
    local = datetime.fromtimestamp(now, time_zone(window.zone)).replace(tzinfo=None)
    if window.repeat == "once":
        minutes = window.start_minute - int((local - datetime(1970, 1, 1)).total_seconds() // 60)
    else:
        minute_of_week = local.weekday() * MINUTES_PER_DAY + local.hour * 60 + local.minute
        days = 7 if window.repeat == "weekly" else 1
        minutes = (window.start_minute - minute_of_week) % (days * MINUTES_PER_DAY)
    if minutes > 0:
        yield 60 * minutes


def _capped(estimate: Estimate) -> Estimate:
    return Estimate(*(min(seconds, _LONGEST_SECONDS) for seconds in estimate))
