"""The waits of one job in a queue: from the queue's table, and then past its reservations."""

from __future__ import annotations

from gisfarm.directory.reader import PublishedQueue
from gisfarm.matching.request import Size
from gisfarm.matching.reservations import earliest_start
from gisfarm.model.waits import WaitRow, row_for


def row_of(queue: PublishedQueue, size: Size) -> WaitRow | None:
    """None where the site publishes no table."""
    seconds = size.wall_seconds or queue.default_wall_seconds or queue.max_wall_seconds
    rows = filter(None, map(WaitRow.parse, queue.wait_table))
    return row_for(rows, size.cpus, size.gpus, seconds)


def with_waits_of_job(
    queue: PublishedQueue, size: Size, row: WaitRow | None, now: int, start: int | None
) -> PublishedQueue:
    """The queue as a job's expressions see it. `start` is the earliest that reservations allow."""
    likely, worst = row[3:] if row else (queue.estimated_wait_seconds, queue.worst_wait_seconds)
    if queue.bookings and start is not None:
        # A job whose turn comes when reservations are in its way waits on, until they are not.
        likely, worst = (_past_reservations(queue, size, now, wait) for wait in (likely, worst))
        if likely is None and start > now:
            likely = start - now
    waits = {"farmEstimatedWait": likely, "farmWorstWait": worst}
    attributes = {name: one for name, one in queue.attributes.items() if name not in waits}
    attributes.update({name: [str(wait)] for name, wait in waits.items() if wait is not None})
    return queue._replace(
        estimated_wait_seconds=likely, worst_wait_seconds=worst, attributes=attributes
    )


def _past_reservations(queue: PublishedQueue, size: Size, now: int, wait: int | None) -> int | None:
    start = None if wait is None else earliest_start(queue, size, now + wait)
    return None if start is None else start - now
