"""Run windows, in one form for all batch systems.

20:00-06:00 Europe/Rome                          every day
Fri 19:00-Mon 08:30 Europe/Rome                  every week
2027-03-10 08:00-2027-03-10 18:00 Europe/Rome    once
"""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Literal, NamedTuple

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
MINUTES_PER_DAY = 24 * 60
_PERIOD_MINUTES = {"daily": MINUTES_PER_DAY, "weekly": 7 * MINUTES_PER_DAY}
_EPOCH = datetime(1970, 1, 1)
_POINT = r"(?:([A-Za-z]{3})[A-Za-z]* +|(\d{4}-\d\d-\d\d)[ T]+)?(\d\d?):(\d\d)"
_WINDOW = rf"{_POINT} *- *{_POINT}(?: +(\S+))?"

Repeat = Literal["daily", "weekly", "once"]


class Window(NamedTuple):
    """A span of local time in which a queue dispatches. One that repeats may wrap around."""

    repeat: Repeat
    # Minutes on the local clock since midnight, since Monday 00:00, or since 1970-01-01 00:00.
    start_minute: int
    end_minute: int
    zone: str

    @classmethod
    def parse(cls, text: str, default_zone: str) -> Window:
        """Read the form that `str` writes; the zone may be left out. Raises ValueError."""
        match = re.fullmatch(_WINDOW, text.strip())
        if not match:
            raise ValueError("expected a window such as '20:00-06:00' or 'Fri 19:00-Mon 08:30 UTC'")
        repeat, start = _parse_point(*match.group(1, 2, 3, 4))
        end_repeat, end = _parse_point(*match.group(5, 6, 7, 8))
        if end_repeat == "daily" and repeat != "daily":
            end += start - start % MINUTES_PER_DAY
            end += MINUTES_PER_DAY if end <= start else 0
        elif end_repeat != repeat:
            raise ValueError("both ends of a window need a weekday, or both a date, or neither")
        if repeat == "once" and end <= start:
            raise ValueError("the window ends before it starts")
        zone = match[9] or default_zone
        time_zone(zone)
        return cls(repeat, start, end, zone)

    @classmethod
    def once(cls, start: datetime, end: datetime, zone: str) -> Window:
        """A single window between two zoneless local times."""
        return cls("once", _minutes_since_epoch(start), _minutes_since_epoch(end), zone)

    def is_open(self, instant: float) -> bool:
        local = datetime.fromtimestamp(instant, time_zone(self.zone)).replace(tzinfo=None)
        if self.repeat == "once":
            return self.start_minute <= _minutes_since_epoch(local) < self.end_minute
        period = _PERIOD_MINUTES[self.repeat]
        minute = local.weekday() * MINUTES_PER_DAY + local.hour * 60 + local.minute
        length = (self.end_minute - self.start_minute) % period or period
        return (minute - self.start_minute) % period < length

    def __str__(self) -> str:
        return f"{self._point(self.start_minute)}-{self._point(self.end_minute)} {self.zone}"

    def _point(self, minutes: int) -> str:
        if self.repeat == "once":
            return f"{_EPOCH + timedelta(minutes=minutes):%Y-%m-%d %H:%M}"
        day, minute = divmod(minutes, MINUTES_PER_DAY)
        clock = f"{minute // 60:02}:{minute % 60:02}"
        return f"{WEEKDAYS[day % 7]} {clock}" if self.repeat == "weekly" else clock


def time_zone(name: str) -> tzinfo:
    """Look up an IANA name, or an offset such as `UTC+02:00`. Raises ValueError."""
    if offset := re.fullmatch(r"UTC(?:([+-])(\d\d):(\d\d))?", name, re.IGNORECASE):
        span = timedelta(hours=int(offset[2] or 0), minutes=int(offset[3] or 0))
        return timezone(-span if offset[1] == "-" else span)
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone '{name}'; use a name such as Europe/Rome") from None


def _parse_point(day: str | None, date: str | None, hour: str, minute: str) -> tuple[Repeat, int]:
    minutes = int(hour) * 60 + int(minute)
    if int(minute) > 59 or minutes > MINUTES_PER_DAY:
        raise ValueError(f"{hour}:{minute} is not a time of day")
    if date:
        return "once", _minutes_since_epoch(datetime.fromisoformat(date)) + minutes
    if not day:
        return "daily", minutes
    if day.title() not in WEEKDAYS:
        raise ValueError(f"'{day}' is not a weekday")
    return "weekly", WEEKDAYS.index(day.title()) * MINUTES_PER_DAY + minutes


def _minutes_since_epoch(local: datetime) -> int:
    return (local - _EPOCH) // timedelta(minutes=1)
