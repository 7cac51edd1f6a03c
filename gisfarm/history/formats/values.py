"""Numbers, times and lists as logs and spreadsheets write them. A bad one raises ValueError."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache

# The end of the year 9999. Milliseconds in the place of seconds are beyond it.
LAST_INSTANT = 253_402_300_799
LARGEST_COUNT = 10**12
# How many tasks or hosts one line may stand for.
MAX_NAMES = 100_000
_MAX_NAMES_CHARACTERS = 100 * MAX_NAMES

_POINTED = re.compile(r"([0-9]{1,12})[.,]0*")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,'\s])[0-9]{3}(?:\1[0-9]{3}){0,2}")
_EXPONENT = re.compile(r"([0-9])[.,]?([0-9]{0,20})[Ee]\+?(0?[0-9]|1[01])")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d")
_CLOCK = re.compile(
    r"(?:T|(?<![\d:]))(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r"\s?(?P<half>[AP]M)?\s?(?P<zone>(?:Z|UTC|GMT)?[+-]\d\d(?::?\d\d)?|Z|UTC|GMT)?"
)
_DATE_FORMS = [
    "%Y %m %d",
    *(
        f"{weekday}{order.replace('M', month)}"
        for weekday in ("", "%a ", "%A ")
        for order in ("%d M %Y", "M %d %Y", "%Y M %d")
        for month in ("%b", "%B")
    ),
]
# Read as seconds, a spreadsheet's day number or a date such as 20260304 would fall in the 1970s.
_NO_SECONDS = range(10**4, 10**8)
_NAME_PATTERN = re.compile(r"(?:[^,\[]|\[[^\]\[]*\])+")
_BRACKETS = re.compile(r"\[([^\]\[]*)\]")
_RANGE = re.compile(r"(\d{1,30})(?:-(\d{1,30})(?:[:/](\d{1,30}))?)?")


def bad_value(name: str, value: object, expected: str) -> ValueError:
    return ValueError(f"{name} is {value!r:.60}, but must be {expected}")


def count(name: str, text: str | None, expected: str = "a whole number") -> int | None:
    """A whole number that is not negative, also as 8.0, 3,600 or 1.28E+03. No text is None."""
    if not text:
        return None
    if text.isdecimal() and len(text) <= 12:
        return int(text)
    pointed, grouped = _POINTED.fullmatch(text), _GROUPED.fullmatch(text)
    if pointed and grouped:
        raise ValueError(f"{name} is {text!r}, which may be {pointed[1]} or {pointed[1]}000")
    if pointed or grouped:
        return int(pointed[1] if pointed else re.sub(r"\D", "", text))
    if exponent := _EXPONENT.fullmatch(text):
        digits, length = exponent[1] + exponent[2], int(exponent[3]) + 1
        if len(digits) < length:
            raise ValueError(f"{name} is {text!r}, which has lost its last digits")
        if not digits[length:].strip("0"):
            return int(digits[:length])
    raise bad_value(name, text, expected)


def instant(name: str, text: str | None) -> int | None:
    """Seconds since 1970. Logs write 0 for a time that never came."""
    if (seconds := count(name, text, "seconds since 1970")) and seconds > LAST_INSTANT:
        raise bad_value(name, text, "seconds since 1970")
    return seconds or None


def written_time(name: str, text: str) -> datetime:
    """A time in any spelling that has one reading. It has a zone only if the text tells one."""
    with suppress(ValueError, OverflowError):
        if _ISO_TIME.fullmatch(text):
            return datetime.fromisoformat(text)
        if len(text) < 80 and (clock := _CLOCK.search(upper := text.upper())):
            day = _day(f"{upper[: clock.start()]} {upper[clock.end() :]}".strip())
            return datetime.combine(day, _time_of_day(clock))
        if text.isdecimal() and len(text) == 14:
            return datetime.strptime(text, "%Y%m%d%H%M%S")
        if (seconds := instant(name, text) or 0) not in _NO_SECONDS:
            return datetime.fromtimestamp(seconds, timezone.utc)
    if re.match(r"\d\d?[/-]\d\d?[/-]\d", text):
        raise ValueError(
            f"{name} is {text!r:.60}, where the day or the month may come first; "
            "save times like 2025-09-12 14:06:12"
        )
    raise bad_value(name, text, "like 2025-09-12T14:06:12, or seconds since 1970")


def instants_of(written: datetime, zone: tzinfo | None) -> Sequence[int]:
    """What a time can mean: two instants in the hour that the end of summer time repeats."""
    local = written if written.tzinfo or not zone else written.replace(tzinfo=zone)
    try:
        return sorted({int(local.timestamp()), int(local.replace(fold=1).timestamp())})
    except (OverflowError, OSError):
        raise bad_value("a time", str(written), "between 1970 and 9999") from None


def check_list_size(name: str, text: str) -> None:
    """Refuse a list such as `n[1-9],gpu[1-4]` that is too large to spell out."""
    names = characters = 0
    for pattern in _NAME_PATTERN.findall(text) if "[" in text else ():
        # Floats grow to infinity, where whole numbers would take ever longer to multiply.
        size = math.prod(map(_size_of_ranges, _BRACKETS.findall(pattern)))
        names += int(min(size, MAX_NAMES + 1))
        characters += int(min(size, MAX_NAMES + 1)) * len(_BRACKETS.sub("0", pattern))
        if names > MAX_NAMES or characters > _MAX_NAMES_CHARACTERS:
            raise ValueError(
                f"{name} is {text!r:.60}, which is past the limit of {MAX_NAMES:,} names"
            )


def megabytes_of_kilobytes(kilobytes: int) -> int:
    return -(-kilobytes // 1024)


def _size_of_ranges(ranges: str) -> float:
    spans = (
        abs(int(last or first) - int(first)) // max(int(step or 1), 1) + 1
        for first, last, step in _RANGE.findall(ranges)
    )
    return float(sum(spans) or 1)


@lru_cache(maxsize=1024)
def _day(text: str) -> date:
    # Dates with dots have the day first, wherever they are written.
    forms = ["%d %m %Y"] if re.fullmatch(r"\d\d?\.\d\d?\.\d{4},?", text) else _DATE_FORMS
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(" ".join(re.findall(r"\w+", text)), form).date()
    raise ValueError("not a date")


def _time_of_day(clock: re.Match[str]) -> time:
    hour, zone = int(clock["hour"]), None
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "PM" else 0)
    if clock["zone"]:
        digits = re.sub(r"\D", "", clock["zone"]).ljust(4, "0")
        offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:]))
        zone = timezone(-offset if "-" in clock["zone"] else offset)
    return time(hour, int(clock["minute"]), int(clock["second"] or 0), tzinfo=zone)
