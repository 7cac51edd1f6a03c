"""Advance reservations, from `brsvs -w` of IBM's LSF."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from gisfarm.model import Reservation
from gisfarm.model.reservations import Recurrence
from gisfarm.model.windows import time_zone
from gisfarm.providers.lsf.windows import parse_window

NO_RESERVATIONS = re.compile(r"(?im)^No (?:\w+ )?reservations? found")
_HOST = re.compile(r"(?<!\S)([^\s:]+):(-|\d{1,9}) */ *(\d{1,9})(?!\S)")
_WINDOW = re.compile(r"(?<!\S)\d+[/:][\d/:]+-[\d/:]+(?=[\s*]|\Z)")
_START = re.compile(r"(\S+) +(user|group|sys)\S* +(\S+)")


class Row(NamedTuple):
    # These three are empty in what release 1.0 anonymized.
    name: str
    type: str
    user: str
    # `11/12/6/0-11/12/8/0` once, perhaps with years first; `5:18:0-5:20:0` again and again.
    window: str
    # By host, the slots that its own jobs use, and all its slots.
    slots: dict[str, tuple[int, int]]


def parse_rows(text: str) -> list[Row]:
    heading, *lines = re.split(r"\n(?=\S)", text.strip())
    if not heading.startswith("RSVID"):
        raise ValueError("there is no column RSVID")
    rows = []
    for line in lines:
        if not (window := _WINDOW.search(line)):
            raise ValueError("a reservation has no time window")
        name, kind, user = start.groups() if (start := _START.match(line)) else ("", "", "")
        hosts = _HOST.findall(line)
        slots = {host: (int(used.replace("-", "0")), int(total)) for host, used, total in hosts}
        rows.append(Row(name, kind, user, window[0], slots))
    return rows


def read_reservations(text: str, now: int, zone: str) -> tuple[list[Reservation], Counter[str]]:
    """Also, by host, the empty slots that the active ones keep from other jobs."""
    reservations, unused = [], Counter[str]()
    for row in parse_rows(text):
        one = _reservation(row, now, zone)
        if one.is_active(now):
            unused += Counter({host: total - used for host, (used, total) in row.slots.items()})
        if (one.end or 0) > now:
            reservations.append(one)
    return reservations, unused


def _reservation(row: Row, now: int, zone: str) -> Reservation:
    today = datetime.fromtimestamp(now, time_zone(zone)).replace(hour=0, minute=0, second=0)
    recurrence = None
    if ":" in row.window:
        window = parse_window(row.window, zone)
        days = 7 if window.repeat == "weekly" else 1
        first = today + timedelta(-(today.weekday() % days), minutes=window.start_minute)
        minutes = (window.end_minute - window.start_minute) % (days * 1440) or days * 1440
        starts = (first + timedelta(days * turn) for turn in (-1, 0, 1))
        spans = _instants((start, start + timedelta(minutes=minutes)) for start in starts)
        start, end = next(span for span in spans if span[1] > now)
        recurrence = Recurrence(24 * days, zone)
    else:
        start, end = _once(row.window, today, now)
    shares = {host: total for host, (_, total) in row.slots.items()}
    return Reservation(
        row.name or "reservation",
        "maintenance" if row.type == "sys" else "reserved",
        start,
        end,
        node_names=tuple(shares),
        cpus=sum(shares.values()) or None,
        reserved_for=() if row.type == "sys" else tuple(filter(None, row.user.split(","))),
        node_shares=tuple(shares.items()),
        recurrence=recurrence,
    )


def _once(window: str, today: datetime, now: int) -> tuple[int, int]:
    """Without years, the first that has not ended; LSF lists one for a moment after its end."""
    start, end = (tuple(map(int, point.split("/"))) for point in window.split("-"))
    spans = []
    for year in range(today.year - 1, today.year + 2):
        first = start if len(start) == 5 else (year, *start)
        last = end if len(end) == 5 else (first[0] + (end < first[1:]), *end)
        # 29 February is not in every year.
        with suppress(ValueError, OverflowError):
            spans.append((_moment(first, today), _moment(last, today)))
    if not spans:
        raise ValueError(f"'{window}' is not a time window")
    instants = _instants(spans)
    return next((span for span in instants if span[1] > now - 86400), instants[-1])


def _moment(point: tuple[int, ...], today: datetime) -> datetime:
    year, month, day, hour, minute = point
    return today.replace(year, month, day) + timedelta(hours=hour, minutes=minute)


def _instants(spans: Iterable[tuple[datetime, datetime]]) -> list[tuple[int, int]]:
    return [(int(start.timestamp()), int(end.timestamp())) for start, end in spans]
