"""Reservations: nodes that are set aside for a time."""

from __future__ import annotations

from typing import Literal, NamedTuple, Optional

ReservationKind = Literal["maintenance", "reserved"]


class Reservation(NamedTuple):
    """One that is active or yet to come."""

    name: str
    kind: ReservationKind
    start: Optional[int]
    # None: it has no end.
    end: Optional[int]
    node_names: tuple[str, ...] = ()
    cpus: Optional[int] = None
    # Users, groups and accounts, and so not for anonymous readers.
    reserved_for: tuple[str, ...] = ()
