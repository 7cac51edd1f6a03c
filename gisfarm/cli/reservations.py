"""`gisfarm reservations`: what is set aside, now and in the future."""

from __future__ import annotations

import argparse
import time

from gisfarm.attributes import RESERVATION
from gisfarm.cli import _listing, warn
from gisfarm.config import load_settings
from gisfarm.directory.reader import Reader
from gisfarm.directory.reservations import (
    PublishedReservation,
    read_reservations,
    with_unknown_reservations,
)
from gisfarm.errors import EXIT_FAILED, EXIT_OK
from gisfarm.formats import duration, local_minute
from gisfarm.tables import print_table

add_arguments = _listing.add_arguments


def run(args: argparse.Namespace) -> int:
    reader = Reader.of(load_settings(args.config), args.ldap)
    jobmanagers = reader.jobmanagers(args.site)
    reservations = read_reservations(reader, args.site)
    untold = with_unknown_reservations(jobmanagers)
    _listing.warn_of_failures(reader)
    _listing.warn_of_health(jobmanagers)
    if untold:
        first, more = untold[0], f" and {len(untold) - 1} more" if untold[1:] else ""
        warn(f"the batch system's reservations are unknown for {first.site} {first.id}{more}")
    if not jobmanagers:
        _listing.warn_of_emptiness(reader, args.site)
    # An empty answer would pass for a farm where no maintenance is coming.
    if not reservations and (untold or not jobmanagers):
        return EXIT_FAILED
    if args.json or args.csv or args.columns:
        _listing.print_records(RESERVATION, reservations, args)
    elif reservations:
        _print_table(reservations, with_sites=len(jobmanagers) > 1)
    else:
        print("No reservation or downtime is listed.")
    return EXIT_OK


def _print_table(reservations: list[PublishedReservation], *, with_sites: bool) -> None:
    now = time.time()
    columns = {
        "SITE": [one.site if with_sites else None for one in reservations],
        "NAME": [one.name for one in reservations],
        "KIND": [one.kind for one in reservations],
        "STARTS": [_starts(one, now) for one in reservations],
        "START": [_clock(one.start) for one in reservations],
        "END": [_clock(one.end) or "no end" for one in reservations],
        "CPUS": [one.cpus for one in reservations],
        "QUEUES": ["all" if one.whole_farm else " ".join(one.queues) for one in reservations],
        "REPEATS": [one.recurrence for one in reservations],
        "FOR": [" ".join(one.reserved_for) for one in reservations],
        "REASON": [one.reason for one in reservations],
    }
    told: dict[str, list[object]] = {
        title: list(cells)  # type: ignore[call-overload]
        for title, cells in columns.items()
        if any(cells)  # type: ignore[arg-type]
    }
    print_table(list(told), zip(*told.values()), numeric=["CPUS"])


def _starts(one: PublishedReservation, now: float) -> str:
    return "active" if (one.start or 0) <= now else f"in {duration((one.start or 0) - now)}"


def _clock(instant: int | None) -> str | None:
    return None if instant is None else local_minute(instant)
