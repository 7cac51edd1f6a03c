"""What a queue publishes about waits: what has been learnt, overridden by what is known."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

from gisfarm.config.settings import Settings
from gisfarm.frozen import replace
from gisfarm.model import Capacity, Farm, JobCounts, Queue, Snapshot, Window
from gisfarm.model.lifecycle import Lifecycle
from gisfarm.model.waits import LONGEST_WAIT_SECONDS, PERIOD_SECONDS
from gisfarm.model.windows import MINUTES_PER_DAY, time_zone
from gisfarm.waits.estimator import LEAST_WAIT_SECONDS, Estimate
from gisfarm.waits.job_estimator import DAY_SECONDS
from gisfarm.waits.memory import QueueMemory, WaitMemory
from gisfarm.waits.sightings import Sighting, learn, sight_queues, unlearnt_records
from gisfarm.waits.table import (
    JobClass,
    class_of,
    classes_around,
    classes_between,
    look_up,
    rows_of,
    settled,
)

_LARGEST_STEP_BACK_SECONDS = 3600
ENOUGH_STARTS = 30
# Added for a queue that has stopped dispatching and does not say until when.
_UNKNOWN_STOP = Estimate(DAY_SECONDS, 7 * DAY_SECONDS)
_NO_STOP = Estimate(0, 0)


class _Waits(NamedTuple):
    whole: Estimate
    # Empty where the batch system hides its jobs.
    table: dict[JobClass, Estimate]


def add_wait_estimates(
    settings: Settings, snapshot: Snapshot, lifecycle: Lifecycle, memory: WaitMemory
) -> Snapshot:
    """What is learnt is put in `memory`, for the caller to save."""
    farm, now = snapshot.farm, snapshot.collected_at
    if snapshot.failure or now is None:
        return snapshot
    stored = memory.load()
    memories = {queue.name: _usable(stored.get(queue.name), now) for queue in farm.queues}
    sightings = sight_queues(farm, lifecycle)
    if farm.sees_all_jobs:
        records = unlearnt_records(settings, snapshot.cluster, memories)
        for name, one in memories.items():
            learn(one, sightings[name], now, records.get(name, []))
        memory.keep(memories)

    judged, queues = _judge_queues(farm, memories, sightings, now), []
    for queue in farm.queues:
        (median, bound), table = judged[queue.name] or ((None, None), {})
        by_job = memories[queue.name].by_job
        by_job.overridden = {} if table == by_job.table else table
        queues.append(
            replace(
                queue,
                estimated_wait_seconds=median,
                worst_wait_seconds=bound,
                wait_table=rows_of(table),
                wait_scores=by_job.day_scores(),
            )
        )
    return replace(snapshot, farm=replace(farm, queues=tuple(queues)))


def _usable(memory: QueueMemory | None, now: int) -> QueueMemory:
    """A memory from the future, after the clock has jumped, would learn nothing until then."""
    if memory and (memory.estimator.seen_until or 0) <= now + _LARGEST_STEP_BACK_SECONDS:
        return memory
    return QueueMemory()


def _judge_queues(
    farm: Farm, memories: Mapping[str, QueueMemory], sightings: Mapping[str, Sighting], now: int
) -> dict[str, _Waits | None]:
    """The waits for each queue's name."""
    judged = {
        queue.name: _judge(farm, queue, memories[queue.name], sightings[queue.name], now)
        for queue in farm.queues
    }
    working = {
        queue.name: waits
        for queue in farm.queues
        if queue.dispatches and not queue.routes_to and farm.capacity(queue).total_cpus
        if (waits := judged[queue.name])
    }
    for queue in farm.queues:
        # A queue that routes looks empty, since its jobs wait in others, and which is not known.
        if (queue.routes_to or not queue.node_names) and (own := judged[queue.name]):
            destinations = (working[name] for name in queue.routes_to or working if name in working)
            judged[queue.name] = _longest([own, *destinations])
    for queue in farm.queues:
        # Until it has learnt better, a queue that is only a label waits as long as those beside it.
        is_young = memories[queue.name].estimator.starts < ENOUGH_STARTS
        if not queue.has_own_line and is_young and queue.name in working:
            beside = (one.name for one in farm.queues if one.node_names == queue.node_names)
            judged[queue.name] = _longest([working[name] for name in beside if name in working])
    return judged


def _longest(all_waits: list[_Waits]) -> _Waits:
    tables = [one.table for one in all_waits if one.table]
    classes = {job_class for table in tables for job_class in table}
    return _Waits(
        Estimate(*map(max, zip(*(one.whole for one in all_waits)))),
        {
            job_class: Estimate(*map(max, zip(*(look_up(one, job_class) for one in tables))))
            for job_class in (classes_around(*classes) if classes else ())
        },
    )


def _judge(
    farm: Farm, queue: Queue, memory: QueueMemory, sighting: Sighting, now: int
) -> _Waits | None:
    """None where the batch system hides its jobs, and so its backlog."""
    capacity, counts = farm.capacity(queue), farm.job_counts(queue)
    stop = _NO_STOP if queue.dispatches else _stop(farm, queue, now)
    # A queue with no nodes, such as one that routes to another server, is not thereby full or down.
    if queue.node_names and capacity.total_cpus == 0:
        stop = max(stop, _UNKNOWN_STOP)
    if counts is None:
        return None if stop == _NO_STOP else _Waits(_capped(*stop), {})

    estimator, by_job = memory.estimator, memory.by_job
    is_learnt = estimator.starts >= ENOUGH_STARTS
    is_busy = counts.idle or not _has_room(queue, capacity, counts, class_of(1, 0, None))
    # This is a pass over the running jobs, which a queue that has learnt enough is spared.
    turn = cache(partial(_seconds_between_ends, sighting, now))
    if is_learnt:
        least = LEAST_WAIT_SECONDS if is_busy else 0
        whole = Estimate(*(max(least, seconds) for seconds in estimator.estimate()))
    elif is_busy:
        whole = _guess(queue, max(estimator.backlog_seconds, (counts.idle + 1) * turn()))
    else:
        whole = Estimate(0, PERIOD_SECONDS)

    table, earlier = {}, by_job.overridden or by_job.table
    novices = [one for one in by_job.lines if not by_job.knows_backlogs(one)]
    largest = class_of(capacity.max_job_cpus, capacity.max_job_gpus, None)
    for job_class in _classes_up_to(largest, by_job.table):
        median, bound = learnt = look_up(by_job.table, job_class)
        has_room = _has_room(queue, capacity, counts, job_class)
        is_unforeseen = (
            not has_room
            and not by_job.knows_backlogs(job_class)
            and any(_is_no_wider(one, job_class) for one in novices)
        )
        if is_learnt and not is_unforeseen:
            median = median if has_room else max(median, LEAST_WAIT_SECONDS)
        elif line := _seconds_of_line(memory, sighting, capacity, job_class, turn, now):
            guess = _guess(queue, max(PERIOD_SECONDS, turn()) + line)
            median, bound = map(max, guess, learnt) if is_learnt else guess
        elif not has_room:
            median, bound = _guess(queue, turn())
        else:
            # It may pass the wider jobs that wait, if the scheduler lets it.
            median, bound = LEAST_WAIT_SECONDS if counts.idle else 0, whole.bound_seconds
        table[job_class] = estimate = _after(stop, Estimate(median, bound))
        if estimate != learnt:
            old = look_up(earlier, job_class)
            is_too_soon = old.median_seconds < stop.median_seconds
            table[job_class] = _capped(*settled(None if is_too_soon else old, *estimate))
    return _Waits(_after(stop, whole), table)


def _classes_up_to(largest: JobClass, table: Mapping[JobClass, Estimate]) -> list[JobClass]:
    first, *_, last = table
    gpus, cpus = max(largest.gpus, last.gpus), max(largest.cpus, last.cpus)
    return classes_between(first, JobClass(gpus, cpus, last.time))


def _is_no_wider(one: JobClass, other: JobClass) -> bool:
    return one.cpus <= other.cpus and one.gpus <= other.gpus


def _has_room(queue: Queue, capacity: Capacity, counts: JobCounts, job_class: JobClass) -> bool:
    """Whether the smallest job of a class could start now."""
    if queue.max_running_jobs is not None and counts.running >= queue.max_running_jobs:
        return False
    needs = (capacity.free_cpus, job_class.least_cpus), (capacity.free_gpus, job_class.least_gpus)
    return not queue.node_names or all(free is None or free >= need for free, need in needs)


def _seconds_between_ends(sighting: Sighting, now: int) -> float:
    """A job has about as long to run as it has run."""
    ages = [now - job.start_time for job in sighting.active if job.start_time is not None]
    return sum(ages) / len(ages) ** 2 if ages else 0


def _seconds_of_line(
    memory: QueueMemory,
    sighting: Sighting,
    capacity: Capacity,
    job_class: JobClass,
    turn: Callable[[], float],
    now: int,
) -> float:
    """How long the waiting jobs that are no wider will take to start. 0 if there are none."""
    ahead = {
        other: line for other, line in memory.by_job.lines.items() if _is_no_wider(other, job_class)
    }
    if not ahead:
        return 0
    # Jobs are taken to use half of the time that they ask for.
    work = sum(sighting.idle_work.get(other, 0) for other in ahead) / 2
    return max(
        PERIOD_SECONDS,
        *(line.backlog_seconds(now) for line in ahead.values()),
        sum(line.jobs for line in ahead.values()) * turn(),
        work / capacity.total_cpus if capacity.total_cpus else 0,
    )


def _guess(queue: Queue, seconds: float) -> Estimate:
    """For a job that has to wait, in a queue with too little history."""
    median = max(PERIOD_SECONDS, round(seconds))
    return Estimate(median, max(4 * median, min(queue.max_wall_seconds or 0, DAY_SECONDS)))


def _stop(farm: Farm, queue: Queue, now: int) -> Estimate:
    """How much longer a queue will not dispatch."""
    if queue.resumes_after_downtime:
        # They are in the order of their starts, and one may lead into the next.
        until = now
        for one in farm.reservations:
            if queue.name in one.stopped_queues and one.is_active(until):
                if one.end is None:
                    return _UNKNOWN_STOP
                until = one.end
        return Estimate(until - now, until - now)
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


def _after(stop: Estimate, wait: Estimate) -> Estimate:
    return _capped(
        stop.median_seconds + wait.median_seconds, stop.bound_seconds + wait.bound_seconds
    )


def _capped(median: int, bound: int) -> Estimate:
    return Estimate(min(median, LONGEST_WAIT_SECONDS), min(bound, LONGEST_WAIT_SECONDS))
