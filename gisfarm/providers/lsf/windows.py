"""Time windows, as queues and reservations have them."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime

from gisfarm.model import Window
from gisfarm.model.windows import MINUTES_PER_DAY, time_zone

_SPAN = re.compile(r"\d[\d:]*-\S*")
# Abbreviations that have one usual meaning, and that the zone database has no zone for.
_OFFSETS = {
    "WEST": "+01:00",
    "BST": "+01:00",
    "CEST": "+02:00",
    "MEST": "+02:00",
    "EEST": "+03:00",
    "MSK": "+03:00",
    "HKT": "+08:00",
    "SGT": "+08:00",
    "JST": "+09:00",
    "KST": "+09:00",
    "AEST": "+10:00",
    "AEDT": "+11:00",
    "EDT": "-04:00",
    "CDT": "-05:00",
    "CST": "-06:00",
    "MDT": "-06:00",
    "PDT": "-07:00",
    "PST": "-08:00",
}


class UnknownZoneError(ValueError):
    """A window is followed by a word that names no known time zone."""


def parse_windows(line: str, local_zone: str, now: int) -> list[Window]:
    """From `20:00-6:00 5:19:00-1:8:30 EDT`. A zone holds for the windows before it."""
    windows, zone = [], local_zone
    for word in reversed(line.split()):
        if _SPAN.fullmatch(word):
            windows.append(parse_window(word, zone))
        else:
            zone = _zone_named(word, local_zone, now)
    return windows[::-1]


def parse_window(span: str, zone: str) -> Window:
    """From two of `hour`, `hour:minute` or `day:hour:minute`, where day 0 is Sunday."""
    start, end = ([int(part) for part in point.split(":")] for point in span.split("-"))
    if max(len(start), len(end)) > 3 or (len(start) == 3) != (len(end) == 3):
        raise ValueError(f"'{span}' is not a time window")
    return Window("weekly" if len(start) == 3 else "daily", _minute(start), _minute(end), zone)


def _minute(point: list[int]) -> int:
    day, hour, minute = point if len(point) == 3 else (1, *point, 0)[:3]
    if hour > 24 or minute > 60:
        raise ValueError(f"{hour}:{minute} is no time of day")
    return (day - 1) % 7 * MINUTES_PER_DAY + hour * 60 + minute


def _zone_named(word: str, local_zone: str, now: int) -> str:
    # The cluster's own abbreviation comes first: CST is also China's, and IST has three meanings.
    if word.upper() == datetime.fromtimestamp(now, time_zone(local_zone)).tzname():
        return local_zone
    if word.upper() in _OFFSETS:
        return f"UTC{_OFFSETS[word.upper()]}"
    for name in (word, word.upper()):
        with suppress(ValueError):
            time_zone(name)
            return name
    raise UnknownZoneError(word)
