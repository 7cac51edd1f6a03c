"""Turns what was learnt into what is published, minding what only a live queue shows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime

from gisfarm.model import Farm, JobCounts, Queue, Window
from gisfarm.model.windows import MINUTES_PER_DAY, time_zone
from gisfarm.waits.estimator import LEAST_WAIT_SECONDS, PERIOD_SECONDS, Estimate, Estimator
from gisfarm.waits.sightings import Sighting

ENOUGH_STARTS = 30
_DAY_SECONDS = 86400
# Added for a queue that has stopped dispatching and does not say until when.
_UNKNOWN_STOP = Estimate(_DAY_SECONDS, 7 * _DAY_SECONDS)
_LONGEST_SECONDS = 365 * _DAY_SECONDS


def judge_queues(
    farm: Farm, estimators: Mapping[str, Estimator], sightings: Mapping[str, Sighting], now: int
) -> dict[str, Estimate | None]:
    """The estimate for each queue's name."""
    estimates = {
        queue.name: _judge(farm, queue, estimators[queue.name], sightings[queue.name], now)
        for queue in farm.queues
    }
    destinations = [
        estimate
        for queue in farm.queues
        if queue.status == "production" and farm.capacity(queue).total_cpus
        if (estimate := estimates[queue.name])
    ]
    for queue in farm.queues:
        # A queue that routes looks empty, since its jobs wait in others, and which is not known.
        if not queue.node_names and (own := estimates[queue.name]):
            estimates[queue.name] = Estimate(*map(max, zip(own, *destinations)))
    return estimates


def _judge(
    farm: Farm, queue: Queue, estimator: Estimator, sighting: Sighting, now: int
) -> Estimate | None:
    """None where the batch system hides its jobs, and so its backlog."""
    capacity, counts = farm.capacity(queue), farm.job_counts(queue)
    # A queue with no nodes of its own, such as one that routes, is not thereby full or down.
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
