"""What one collection shows of the waits in each queue."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from gisfarm.model import Farm, Job
from gisfarm.model.lifecycle import Lifecycle
from gisfarm.waits.estimator import Start


@dataclass
class Sighting:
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


def sight_queues(farm: Farm, lifecycle: Lifecycle) -> dict[str, Sighting]:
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
