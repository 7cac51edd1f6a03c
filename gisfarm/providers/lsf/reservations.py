"""Advance reservations, from `brsvs -w` of IBM's LSF."""

from __future__ import annotations

import re
from collections import Counter
from datetime import datetime
from typing import NamedTuple

from gisfarm.model.windows import time_zone
from gisfarm.providers.lsf.windows import parse_window

NO_RESERVATIONS = re.compile(r"(?im)^No (?:\w+ )?reservations? found")
_HOST = re.compile(r"(?<!\S)([^\s:]+):(-|\d{1,9}) */ *(\d{1,9})(?!\S)")
_WINDOW = re.compile(r"(?<!\S)\d+[/:][\d/:]+-[\d/:]+(?=[\s*]|\Z)")


class Reservation(NamedTuple):
    # `11/12/6/0-11/12/8/0` once, perhaps with years first; `5:18:0-5:20:0` again and again.
    window: str
    # By host, the slots that its own jobs do not use.
    unused_slots: dict[str, int]


def parse_reservations(text: str) -> list[Reservation]:
    heading, *rows = re.split(r"\n(?=\S)", text.strip())
    if not heading.startswith("RSVID"):
        raise ValueError("there is no column RSVID")
    reservations = []
    for row in rows:
        if not (window := _WINDOW.search(row)):
            raise ValueError("a reservation has no time window")
        hosts = _HOST.findall(row)
        unused = {host: int(total) - int(used.replace("-", "0")) for host, used, total in hosts}
        reservations.append(Reservation(window[0], unused))
    return reservations


def reserved_slots(text: str, now: int, zone: str) -> Counter[str]:
    """By host, the empty slots that active reservations keep from other jobs."""
    slots: Counter[str] = Counter()
    for window, unused in parse_reservations(text):
        if _is_active(window, now, zone):
            slots += Counter(unused)
    return slots


def _is_active(window: str, now: int, zone: str) -> bool:
    if ":" in window:
        return parse_window(window, zone).is_open(now)
    start, end = (tuple(map(int, point.split("/"))) for point in window.split("-"))
    if not {len(start), len(end)} <= {4, 5}:
        raise ValueError(f"'{window}' is not a time window")
    local = datetime.fromtimestamp(now, time_zone(zone)).timetuple()[:5]
    if len(start) == len(end) == 4 and end < start:
        return not end <= local[1:] < start  # It spans New Year.
    return start <= local[-len(start) :] and local[-len(end) :] < end
