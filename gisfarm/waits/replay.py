"""Plays past jobs back as a publisher would have seen them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from gisfarm.model.waits import PERIOD_SECONDS
from gisfarm.waits.estimator import Start
from gisfarm.waits.table import JobClass, class_of

if TYPE_CHECKING:
    from gisfarm.history.record import JobRecord


class PastJob(NamedTuple):
    submit_time: int
    wait_seconds: int
    # False for a job that left the queue without running.
    ran: bool
    job_class: JobClass = class_of(None, None, None)
    cpus: int = 1

    @property
    def leave_time(self) -> int:
        return self.submit_time + self.wait_seconds


class Poll(NamedTuple):
    """What the estimators observe. The next poll changes the waiting jobs in place."""

    now: int
    started: list[Start]
    waiting: list[int]
    started_by_class: dict[JobClass, list[Start]]
    waiting_by_class: dict[JobClass, list[int]]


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
    job_class = class_of(record.cpus, record.gpus, record.time_limit_seconds)
    job = PastJob(submit_time, wait_seconds, ran, job_class, record.cpus or 1)
    return job if wait_seconds >= 0 else None


def poll_before(time: int) -> int:
    """The latest periodic poll that cannot have seen an event at `time`."""
    return time - time % PERIOD_SECONDS


class Replay:
    def __init__(self, jobs: Sequence[PastJob]) -> None:
        self._arrivals = sorted(((job.submit_time, job.job_class) for job in jobs), reverse=True)
        self._departures = sorted(
            ((job.leave_time, job.submit_time, job.ran, job.job_class) for job in jobs),
            reverse=True,
        )
        self._waiting: list[int] = []
        self._by_class: dict[JobClass, list[int]] = {}

    def poll(self, now: int) -> Poll:
        """From the events strictly before `now`, which must not be before the last poll."""
        waiting, by_class = self._waiting, self._by_class
        while self._arrivals and self._arrivals[-1][0] < now:
            submit_time, job_class = self._arrivals.pop()
            waiting.append(submit_time)
            by_class.setdefault(job_class, []).append(submit_time)
        poll = Poll(now, [], waiting, {}, by_class)
        while self._departures and self._departures[-1][0] < now:
            leave_time, submit_time, ran, job_class = self._departures.pop()
            for submit_times in waiting, by_class[job_class]:
                del submit_times[bisect_left(submit_times, submit_time)]
            if not by_class[job_class]:
                del by_class[job_class]
            if ran:
                poll.started.append(start := Start(submit_time, leave_time))
                poll.started_by_class.setdefault(job_class, []).append(start)
        return poll
