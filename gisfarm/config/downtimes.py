"""Downtimes that a site declares, and their times as people write them."""

import re
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple, Optional

from gisfarm.config.values import REQUIRED, Kind, Name, PositiveDuration, Word, setting
from gisfarm.frozen import frozen
from gisfarm.model.windows import time_zone

_EXPECTED = "expected a time such as 2027-03-10 08:00, 10 March 2027 8am or 2027-03-10T08:00+01:00"
_MONTHS = "january february march april may june july august september october november december"
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    rf"{_DAY}\.?[- ](?P<month>[a-z]{{3,9}})\.?[- ](?P<year>\d{{4}})",
    rf"(?P<month>[a-z]{{3,9}})\.? {_DAY} (?P<year>\d{{4}})",
    r"(?P<day>\d\d?)(?P<mark>[-/.])(?P<month>\d\d?)[-/.](?P<year>\d{4})",
)
_WEEKDAY = r"(?:(?P<weekday>mon|tue|wed|thu|fri|sat|sun)[a-z]*\.? )?"
_CLOCK = (
    r"(?:(?:t| | at )(?P<hour>\d\d?)"
    r"(?:[:.h](?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:\.\d+)?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?(?![\d:]))?(?: ?(?P<zone>[-+a-z]\S*))?"
)
# Those that the zone database lacks, and that have one usual meaning.
_SUMMER_OFFSETS = {"WEST": "+1", "BST": "+1", "CEST": "+2", "EEST": "+3", "EDT": "-4", "PDT": "-7"}


class Moment(NamedTuple):
    clock: datetime
    zone: Optional[str]
    has_time: bool

    def instant(self, default_zone: str) -> int:
        return int(self.clock.replace(tzinfo=time_zone(self.zone or default_zone)).timestamp())


def parse_moment(text: str) -> Moment:
    text = " ".join(text.replace(",", " ").split())
    tries = (re.fullmatch(_WEEKDAY + date + _CLOCK, text, re.IGNORECASE) for date in _DATES)
    if not (found := next(filter(None, tries), None)):
        raise ValueError(_EXPECTED)
    day = _date(found)
    weekday = _DAYS.split()[day.weekday()]
    if not weekday.startswith((found["weekday"] or "").lower()):
        raise ValueError(f"{day:%Y-%m-%d} is a {weekday.title()}")
    hour, minute, second = (int(found[name] or 0) for name in ("hour", "minute", "second"))
    if (hour, minute, second) > ((12, 59, 59) if found["half"] else (24, 0, 0)):
        raise ValueError("there is no such time of day")
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].lower() == "p")
    clock = day + timedelta(hours=hour, minutes=minute, seconds=second)
    return Moment(clock, found["zone"] and _zone(found["zone"]), found["hour"] is not None)


def _date(found: "re.Match[str]") -> datetime:
    year, day, word = int(found["year"]), int(found["day"]), found["month"].lower()
    named = (n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(word))
    month = int(word) if word.isdecimal() else next(named, 0)
    # With dots, the day always comes first.
    if found.groupdict().get("mark") in ("/", "-") and day != month:
        if max(day, month) <= 12:
            raise ValueError(
                f"either number could be the month; write {year}-{month:02}-{day:02} "
                f"or {year}-{day:02}-{month:02}"
            )
        month, day = sorted((day, month))
    if not 2000 <= year < 2200:
        raise ValueError("the year must be from 2000 to 2199")
    try:
        return datetime(year, month, day)
    except ValueError:
        raise ValueError("there is no such date") from None


def _zone(word: str) -> str:
    name = _SUMMER_OFFSETS.get(word.upper(), word if "/" in word else word.upper())
    if offset := re.fullmatch(r"(?:Z|UTC|GMT)?(?:([+-])([01]?\d)(?::?([0-5]\d))?)?", name):
        return f"UTC{offset[1] or '+'}{int(offset[2] or 0):02}:{offset[3] or '00'}"
    time_zone(name)
    return name


Time = Annotated[Moment, Kind("time", parse_moment)]


@frozen
class DowntimeSettings:
    start: Time = setting(
        REQUIRED,
        "When it starts. With no zone after it, in the batch system's time zone.",
        example="2027-03-10 08:00",
    )
    end: Optional[Time] = setting(
        None,
        "When it ends; a date alone includes that day. "
        "With no end and no duration, it lasts until it is removed.",
        example="2027-03-10 18:00",
    )
    duration: Optional[PositiveDuration] = setting(
        None, "How long it lasts, if there is no end.", example="10h"
    )
    name: Optional[Name] = setting(
        None, "By default downtime-<date of its start>.", example="power-work"
    )
    reason: Optional[Name] = setting(None, "Anyone may read this.", example="Work on the power")
    queues: tuple[Word, ...] = setting(
        (), "The queues that it stops; a name may hold `*`. By default all.", example="gpu"
    )
    jobmanagers: tuple[Word, ...] = setting(
        (), "The jobmanagers that it is for. By default all.", example="jobmanager-slurm"
    )
    announced: Optional[Time] = setting(
        None, "When it was announced, for GLUE 2.", example="2027-02-24"
    )

    def __post_init__(self) -> None:
        start, end = self.span("UTC")
        if self.end and self.duration and end != start + self.duration:
            raise ValueError("'end' and 'duration' disagree; give one of them")
        if end is not None and end <= start:
            raise ValueError("it ends before it starts")

    def span(self, default_zone: str) -> tuple[int, Optional[int]]:
        """A zone that is written at one end holds for both."""
        zone = self.start.zone or (self.end and self.end.zone) or default_zone
        start, end = self.start.instant(zone), self.end
        if end is None:
            return start, self.duration and start + self.duration
        if not end.has_time:
            end = end._replace(clock=end.clock + timedelta(days=1))
        return start, end.instant(zone)
