"""Calendars, as calendar_conf(5) defines them. A day is a number with a bit for each minute."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from gisfarm.model import Window
from gisfarm.model.windows import MINUTES_PER_DAY, MONTHS, WEEKDAYS
from gisfarm.providers.gridengine.configuration import Record

_ALL_DAY = (1 << MINUTES_PER_DAY) - 1
_HORIZON_DAYS = 366
_STATES = ("on", "off", "suspended")
_CLOCK = r"(\d\d?)(?::(\d\d?))?(?::\d\d?)?"
_TIMES = re.compile(rf"{_CLOCK}-{_CLOCK}")


class _Entry(NamedTuple):
    # Ranges of days. None of them: every day.
    days: list[tuple[str, str]]
    minutes: int
    is_on: bool


class Calendar(NamedTuple):
    """When a queue is open."""

    # From Monday on.
    week: tuple[int, ...]
    # The days of the coming year on which the week does not count.
    dates: dict[date, int]

    @classmethod
    def parse(cls, record: Record, today: date) -> Calendar:
        """Raises ValueError."""
        weekly: dict[int, list[_Entry]] = defaultdict(list)
        for entry in _entries(record["week"]):
            for first, last in entry.days or [("mon", "sun")]:
                start, end = WEEKDAYS.index(first.title()), WEEKDAYS.index(last.title())
                for day in range(start, start + (end - start) % 7 + 1):
                    weekly[day % 7].append(entry)
        yearly: dict[date, list[_Entry]] = defaultdict(list)
        coming = [today + timedelta(days) for days in range(_HORIZON_DAYS)]
        for entry in _entries(record.get("year", "NONE")):
            spans = [(_date(first), _date(last)) for first, last in entry.days]
            for one in coming:
                if not spans or any(first <= one <= last for first, last in spans):
                    yearly[one].append(entry)
        week = tuple(_open_minutes(weekly[day]) for day in range(7))
        return cls(week, {one: _open_minutes(entries) for one, entries in yearly.items()})

    @classmethod
    def union(cls, calendars: list[Calendar]) -> Calendar:
        """Open whenever one of these is."""
        week, dates = [0] * 7, dict.fromkeys((day for one in calendars for day in one.dates), 0)
        for one in calendars:
            week = [known | own for known, own in zip(week, one.week)]
            for day in dates:
                dates[day] |= one.dates.get(day, one.week[day.weekday()])
        return cls(tuple(week), dates)

    def windows(self, zone: str) -> tuple[Window, ...]:
        """None for a week that is always open."""
        if all(day == _ALL_DAY for day in self.week):
            return ()
        is_daily = len(set(self.week)) == 1
        days = self.week[:1] if is_daily else self.week
        spans = _runs(enumerate(days))
        if len(spans) > 1 and (spans[0][0], spans[-1][1]) == (0, len(days) * MINUTES_PER_DAY):
            spans = [*spans[1:-1], (spans[-1][0], spans[0][1])]
        extra = {day: own & ~self.week[day.weekday()] for day, own in self.dates.items()}
        return (
            *(Window("daily" if is_daily else "weekly", *span, zone) for span in spans),
            *(Window.once(start, end, zone) for start, end in _dated_runs(extra)),
        )

    def closures(self) -> list[tuple[datetime, datetime]]:
        """The local times at which a date shuts what the week leaves open."""
        shut = {day: self.week[day.weekday()] & ~own for day, own in self.dates.items()}
        return _dated_runs(shut)


def _entries(text: str) -> Iterator[_Entry]:
    for entry in re.sub(r"\s*([,=-])\s*", r"\1", text.lower()).split():
        if entry == "none":
            continue
        days, minutes, is_on = [], _ALL_DAY, False
        for part in entry.split("="):
            if part in _STATES:
                is_on = part == "on"
            elif _TIMES.fullmatch(part.partition(",")[0]):
                minutes = _minutes(part)
            else:
                days = [(one.split("-")[0], one.split("-")[-1]) for one in part.split(",")]
        yield _Entry(days, minutes, is_on)


def _minutes(text: str) -> int:
    """A range that ends before it starts covers both ends of the same day."""
    minutes = 0
    for found in _TIMES.findall(text):
        start, end = (60 * int(found[at]) + int(found[at + 1] or 0) for at in (0, 2))
        between = abs((1 << end) - (1 << start))
        minutes |= between if start <= end else ~between
    return minutes & _ALL_DAY


def _date(text: str) -> date:
    if not (found := re.fullmatch(r"(\d\d?)\.(\d\d?|[a-z]+)\.(\d{4})", text)):
        raise ValueError("not a date")
    day, month, year = found.groups()
    number = int(month) if month.isdecimal() else MONTHS.index(month.title()) + 1
    return date(int(year), number, int(day))


def _open_minutes(entries: list[_Entry]) -> int:
    minutes = _ALL_DAY
    for entry in sorted(entries, key=lambda one: one.is_on):
        minutes = minutes | entry.minutes if entry.is_on else minutes & ~entry.minutes
    return minutes


def _runs(days: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """The spans of minutes that are set, over numbered days in their order."""
    spans: list[tuple[int, int]] = []
    for number, minutes in days:
        for run in re.finditer("1+", f"{minutes:b}"[::-1]):
            start, end = (number * MINUTES_PER_DAY + minute for minute in run.span())
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    return spans


def _dated_runs(days: dict[date, int]) -> list[tuple[datetime, datetime]]:
    def clock(minutes: int) -> datetime:
        day, minute = divmod(minutes, MINUTES_PER_DAY)
        return datetime.combine(date.fromordinal(day), time(*divmod(minute, 60)))

    spans = _runs((day.toordinal(), days[day]) for day in sorted(days))
    return [(clock(start), clock(end)) for start, end in spans]
