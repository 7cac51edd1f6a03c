"""What reservations take from a queue, in a form that names no node and no person.

    2 x 16 CPUs, 64000 MB: 20270310T080000Z/20270310T180000Z; 4 CPUs from jobs over 1800 s
    all: 20270310T080000Z/20270310T180000Z every week (Europe/Rome)

Nodes are grouped by their size and by all that holds them, since a job needs the same nodes from
its start to its end.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import NamedTuple, Optional

from gisfarm.model.nodes import Node
from gisfarm.model.reservations import Recurrence, Reservation
from gisfarm.model.usage import NodeGroup

_INSTANT = "%Y%m%dT%H%M%S%z"
_HOLD = r"(?:(\d{1,9}) CPUs )?(?:from jobs over (\d{1,12}) s|(\w+)/(\w*)(?: (.+))?)"


class Hold(NamedTuple):
    """One reservation's claim on a node."""

    start: int = 0
    end: Optional[int] = None
    recurrence: Optional[Recurrence] = None
    # None: the whole node.
    cpus: Optional[int] = None
    # Where the start floats, how far ahead it stays. Then it has no other times.
    lead_seconds: Optional[int] = None

    @classmethod
    def parse(cls, text: str) -> Hold:
        if not (found := re.fullmatch(_HOLD, text)):
            raise ValueError("not a hold")
        cpus, lead = (int(one) if one else None for one in found.group(1, 2))
        start, end = (_instant(one) if one else None for one in found.group(3, 4))
        return cls(start or 0, end, Recurrence.parse(found[5]) if found[5] else None, cpus, lead)

    def __str__(self) -> str:
        share = "" if self.cpus is None else f"{self.cpus} CPUs "
        if self.lead_seconds is not None:
            return f"{share}from jobs over {self.lead_seconds} s"
        end = "" if self.end is None else _text(self.end)
        return f"{share}{_text(self.start)}/{end} {self.recurrence or ''}".rstrip()


class Booking(NamedTuple):
    # None: the queue as a whole.
    nodes: Optional[NodeGroup]
    holds: tuple[Hold, ...]

    @classmethod
    def parse(cls, text: str) -> Booking | None:
        what, _, holds = text.partition(": ")
        if (nodes := NodeGroup.parse(what)) is None and what != "all":
            return None
        try:
            return cls(nodes, tuple(map(Hold.parse, holds.split("; "))))
        except ValueError:
            return None

    def __str__(self) -> str:
        return f"{self.nodes or 'all'}: {'; '.join(map(str, self.holds))}"


def bookings_of(
    queue: str,
    machines: Sequence[Node],
    parts: Sequence[Node],
    touching: Sequence[Reservation],
    now: int,
) -> list[Booking]:
    """`machines` are what a job of the queue could get, and `parts` the nodes that they are of."""
    stops = tuple(_hold(one, now) for one in touching if queue in one.stopped_queues)
    usable = {node.name: node for node in parts if node.usable}
    sizes = {node.host or node.name: node for node in machines if node.cpus}
    holds: dict[str, list[Hold]] = defaultdict(list)
    for one in touching:
        shares, whole, taken = dict(one.node_shares), _hold(one, now), Counter[str]()
        for node in filter(None, map(usable.get, one.node_names)):
            # The machines already lack what a node counts as reserved.
            if not (node.reserved_cpus and one.is_active(now + 60)):
                taken[node.host or node.name] += shares.get(node.name, node.cpus or 0)
        for name, cpus in taken.items():
            if cpus and name in sizes:
                is_whole = cpus >= (sizes[name].cpus or 0)
                holds[name].append(whole if is_whole else whole._replace(cpus=cpus))
    groups = Counter(
        ((node.cpus or 0, node.memory_mb or 0, node.gpus or 0), tuple(holds[name]))
        for name, node in sizes.items()
        if name in holds
    )
    booked = [Booking(NodeGroup(count, *size), own) for (size, own), count in groups.items()]
    return [Booking(None, stops), *booked] if stops else booked


def _hold(one: Reservation, now: int) -> Hold:
    if one.floats:
        # To the minute, since the batch system was asked a moment after `now`.
        return Hold(lead_seconds=max(0, round(((one.start or now) - now) / 60) * 60))
    return Hold(one.start or 0, one.end, one.recurrence)


def _text(instant: int) -> str:
    return f"{datetime.fromtimestamp(instant, timezone.utc):%Y%m%dT%H%M%SZ}"


def _instant(text: str) -> int:
    return int(datetime.strptime(text, _INSTANT).timestamp())
