"""Reservations: nodes or queues that are set aside for a time, once or again and again."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Optional

from gisfarm.model.windows import WEEKDAYS, time_zone

ReservationKind = Literal["maintenance", "reserved"]
# A start and an end. None: it has no end.
Span = tuple[int, Optional[int]]

_UNITS = {"week": 168, "day": 24, "hour": 1}
_DAY = f"(?:{'|'.join(WEEKDAYS)})"
_RECURRENCE = (
    rf"every (?:([1-9]\d{{0,2}}) )?(week|day|hour)s?((?: {_DAY})*)"
    r"(?: ([1-9]\d{0,5}) times)? \((\S+)\)"
)


class Recurrence(NamedTuple):
    """As text: `every day Mon Wed 10 times (Europe/Rome)`."""

    hours: int
    # Days and weeks are counted on this clock.
    zone: str
    # The days on which it may start, where Monday is 0. None of them: any day.
    weekdays: tuple[int, ...] = ()
    # Counted from the current occurrence. None: for ever.
    times: Optional[int] = None

    @classmethod
    def parse(cls, text: str) -> Recurrence:
        """Raises ValueError."""
        if not (found := re.fullmatch(_RECURRENCE, text)):
            raise ValueError("not a recurrence")
        time_zone(found[5])
        days = tuple(map(WEEKDAYS.index, found[3].split()))
        times = int(found[4]) if found[4] else None
        return cls(int(found[1] or 1) * _UNITS[found[2]], found[5], days, times)

    def __str__(self) -> str:
        unit, hours = next(one for one in _UNITS.items() if not self.hours % one[1])
        step = unit if self.hours == hours else f"{self.hours // hours} {unit}s"
        times = [f"{self.times} times"] if self.times else []
        days = (WEEKDAYS[day] for day in self.weekdays)
        return " ".join(["every", step, *days, *times, f"({self.zone})"])

    def starts(self, first: int, until: int) -> Iterator[int]:
        return itertools.islice(self._starts(first, until), self.times)

    def _starts(self, first: int, until: int) -> Iterator[int]:
        zone = time_zone(self.zone)
        clock = datetime.fromtimestamp(first, zone)
        yield first
        for hours in range(self.hours, (until - first) // 3600 + 2, self.hours):
            if self.hours % 24:
                start = datetime.fromtimestamp(first + hours * 3600, zone)
            else:
                start = clock + timedelta(hours=hours)
            if not self.weekdays or start.weekday() in self.weekdays:
                yield int(start.timestamp())


def occurrences(span: Span, recurrence: Recurrence | None, until: int) -> Iterator[Span]:
    """This span, and its repetitions that start by about `until`."""
    start, end = span
    if recurrence is None or end is None or start > until:
        return iter([span])
    return ((later, later + end - start) for later in recurrence.starts(start, until))


class Reservation(NamedTuple):
    """One that is active or yet to come. Of one that recurs, the current or next occurrence."""

    name: str
    kind: ReservationKind
    start: Optional[int]
    # None: it has no end.
    end: Optional[int]
    node_names: tuple[str, ...] = ()
    cpus: Optional[int] = None
    # Users, groups and accounts, and so not for anonymous readers.
    reserved_for: tuple[str, ...] = ()
    # (node, CPUs), for those of its nodes that it may hold only a part of.
    node_shares: tuple[tuple[str, int], ...] = ()
    # The queues that it stops as a whole, whatever their nodes.
    stopped_queues: tuple[str, ...] = ()
    recurrence: Optional[Recurrence] = None
    # Its start stays as far ahead as it is now, so it only keeps long jobs off its nodes.
    floats: bool = False

    # The run sets the rest. First, the name for anonymous readers, if `name` gives someone away.
    alias: Optional[str] = None
    # The queues that it touches, and whether it leaves none of the farm to other jobs.
    queues: tuple[str, ...] = ()
    is_total: bool = False
    # Of a downtime that the settings declare. Anyone may read the reason.
    is_declared: bool = False
    reason: Optional[str] = None
    announced: Optional[int] = None

    @property
    def public_name(self) -> str:
        return self.alias or self.name

    @property
    def is_maintenance(self) -> bool:
        """Whether maintenance really comes at its start."""
        return self.kind == "maintenance" and not self.floats

    def is_active(self, now: float) -> bool:
        return (self.start or 0) <= now and (self.end is None or now < self.end)
