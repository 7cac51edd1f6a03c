"""Plays past jobs back as a publisher would have seen them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gisfarm.waits.estimator import PERIOD_SECONDS, Start

if TYPE_CHECKING:
    from gisfarm.history.record import JobRecord


class PastJob(NamedTuple):
    submit_time: int
    wait_seconds: int
    # False for a job that left the queue without running.
    ran: bool

    @property
    def leave_time(self) -> int:
        return self.submit_time + self.wait_seconds


class Poll(NamedTuple):
    """What `Estimator.observe` takes. The next poll changes `waiting` in place."""

    now: int
    started: list[Start]
    waiting: list[int]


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


def poll_before(time: int) -> int:
    """The latest periodic poll that cannot have seen an event at `time`."""
    return time - time % PERIOD_SECONDS


def polls(jobs: Sequence[PastJob], instants: Iterable[int]) -> Iterator[Poll]:
    """One poll for each instant, in order, from the events strictly before it."""
    arrivals = sorted((job.submit_time for job in jobs), reverse=True)
    departures = sorted(((job.leave_time, job.submit_time, job.ran) for job in jobs), reverse=True)
    waiting: list[int] = []
    for now in sorted(set(instants)):
        while arrivals and arrivals[-1] < now:
            waiting.append(arrivals.pop())
        started = []
        while departures and departures[-1][0] < now:
            leave_time, submit_time, ran = departures.pop()
            del waiting[bisect_left(waiting, submit_time)]
            if ran:
                started.append(Start(submit_time, leave_time))
        yield Poll(now, started, waiting)
