"""The earliest start that a queue's reservations allow a job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from gisfarm.directory.reader import PublishedQueue
from gisfarm.matching.admission import has_nodes_for
from gisfarm.matching.request import Size
from gisfarm.model import NodeGroup
from gisfarm.model.bookings import Booking, Hold
from gisfarm.model.reservations import occurrences

# What is read of every queue, for this.
BOOKED = {"farmBooking", "farmDefaultWallClockTime", "farmMaxWallClockTime"}

_YEAR_SECONDS = 365 * 86400
# Each costs a pass over the bookings. Only reservations that recur could ask for more.
_MOST_TRIES = 1000


def earliest_start(queue: PublishedQueue, size: Size, not_before: int) -> int | None:
    """When the nodes that the job needs are first free for all of its time. None: never."""
    bookings = list(filter(None, map(Booking.parse, queue.bookings)))
    seconds = size.wall_seconds or queue.default_wall_seconds or queue.max_wall_seconds
    calendars = {hold: _Calendar(hold, not_before) for one in bookings for hold in one.holds}
    start: int | None = not_before
    for _ in range(_MOST_TRIES):
        if start is None:
            break
        end = start + (seconds or _YEAR_SECONDS)
        met = {hold for hold, calendar in calendars.items() if calendar.overlaps(start, end)}
        if not met or _has_room(queue, size, bookings, met):
            return start
        start = min(filter(None, (calendars[hold].end for hold in met)), default=None)
    return None


class _Calendar:
    """The occurrences of a hold, asked about in the order of time."""

    def __init__(self, hold: Hold, now: int) -> None:
        self._lead = hold.lead_seconds
        # What an index holds may be anyone's, so the past is not walked for more than a year.
        rule = hold.recurrence if hold.start > now - _YEAR_SECONDS else None
        self._spans = occurrences((hold.start, hold.end), rule, now + 50 * _YEAR_SECONDS)
        self._start, self.end = next(self._spans)

    def overlaps(self, start: int, end: int) -> bool:
        if self._lead is not None:
            return end - start > self._lead
        while self.end is not None and self.end <= start:
            if (span := next(self._spans, None)) is None:
                return False
            self._start, self.end = span
        return self._start < end


def _has_room(
    queue: PublishedQueue, size: Size, bookings: Iterable[Booking], met: set[Hold]
) -> bool:
    left: Counter[tuple[int, int, int]] = Counter()
    for group in filter(None, map(NodeGroup.parse, queue.node_groups)):
        left[group[1:]] += group.nodes
    for nodes, holds in bookings:
        if taking := [hold for hold in holds if hold in met]:
            if nodes is None:
                return False
            rest = nodes.cpus - sum(hold.cpus or nodes.cpus for hold in taking)
            left[nodes[1:]] -= nodes.nodes
            left[rest, nodes.memory_mb, nodes.gpus] += nodes.nodes
    groups = [NodeGroup(count, *kind) for kind, count in (+left).items() if kind[0] > 0]
    return not queue.node_groups or has_nodes_for(queue, size, groups)
