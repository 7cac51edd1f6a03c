"""Reservations as read back from a directory."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Optional

from gisfarm.attributes import RESERVATION
from gisfarm.directory.reader import Reader
from gisfarm.directory.records import PublishedJobManager
from gisfarm.model.reservations import Recurrence, Span, occurrences

_YEAR_SECONDS = 366 * 86400


class PublishedReservation(NamedTuple):
    """The fields are the columns of its kind."""

    site: str
    jobmanager: str
    name: str
    kind: Optional[str]
    start: Optional[int]
    end: Optional[int]
    cpus: Optional[int]
    queues: tuple[str, ...]
    whole_farm: Optional[bool]
    recurrence: Optional[str]
    node_count: Optional[int]
    reason: Optional[str]
    local_name: Optional[str]
    reserved_for: tuple[str, ...]
    nodes: Optional[str]

    @property
    def is_maintenance(self) -> bool:
        """Whether maintenance really comes at its start."""
        return self.kind == "maintenance" and self.recurrence != "floating"

    def spans(self, since: int, until: int) -> Iterator[Span]:
        """Its occurrences that have not ended by `since`: the first, and those up to `until`."""
        try:
            is_recent = (self.start or 0) > since - _YEAR_SECONDS
            rule = Recurrence.parse(self.recurrence or "") if is_recent else None
        except ValueError:
            rule = None
        spans = occurrences((self.start or 0, self.end), rule, until)
        return ((start, end) for start, end in spans if end is None or end > since)


def read_reservations(
    reader: Reader, site: str | None = None, *, personal: bool = True
) -> list[PublishedReservation]:
    """By their start, and as they stand now, however long ago they were published.

    A reader who may see a reservation's own name is given that, and not its stand-in.
    """
    now, found = int(time.time()), []
    for record in reader.records(RESERVATION, site):
        one = PublishedReservation(*(getattr(record, key) for key in PublishedReservation._fields))
        if not personal:
            one = one._replace(local_name=None, reserved_for=(), nodes=None)
        if span := next(one.spans(now, now + _YEAR_SECONDS), None):
            name = one.local_name or one.name
            found.append(one._replace(name=name, start=span[0] or None, end=span[1]))
    return sorted(found, key=lambda one: one.start or 0)


def with_unknown_reservations(
    jobmanagers: Iterable[PublishedJobManager],
) -> list[PublishedJobManager]:
    """The jobmanagers that may have reservations beyond those listed."""
    return [one for one in jobmanagers if one.reservation_count is None or one.is_expired]
