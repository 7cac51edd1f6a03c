"""Values as people read them, on a terminal or a page. Times are on this machine's clock."""

from __future__ import annotations

import functools
import locale
import math
import re
import sys
import time
from collections.abc import Collection
from datetime import datetime
from typing import Any

from gisfarm.attributes import Attribute

UNKNOWN = "-"


def has_unicode() -> bool:
    """Python writes UTF-8 even in the C locale, where a terminal may not read it."""
    names = (locale.nl_langinfo(locale.CODESET), sys.stdout.encoding)
    return all("utf" in name.lower() for name in names)


def shown(text: str | None) -> str:
    """Other people's text, with all that a terminal would act on or cannot show spelled out."""
    if not text:
        return UNKNOWN
    if text.isascii() and text.isprintable():
        return text
    is_wide = has_unicode()
    return "".join(
        one if one.isprintable() and (is_wide or one.isascii()) else ascii(one)[1:-1]
        for one in text
    )


def number(value: int | None) -> str:
    return UNKNOWN if value is None else str(value)


def percent(fraction: float | None) -> str:
    """Only nothing is 0%, and only all is 100%."""
    if fraction is None:
        return UNKNOWN
    if 0 < fraction < 0.005 or 0.995 <= fraction < 1:
        return "<1%" if fraction < 0.5 else ">99%"
    return f"{fraction:.0%}"


def duration(seconds: float | None) -> str:
    """The two largest units: 45s, 12m, 3h05m, 2d12h."""
    if seconds is None:
        return UNKNOWN
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    for large, small, units in ((days, hour, "dh"), (hours, minute, "hm"), (minutes, second, "ms")):
        if large:
            return f"{large}{units[0]}" + (f"{small:02}{units[1]}" if small else "")
    return f"{second}s"


def megabytes(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    size, unit = (value / 1024, "GB") if value >= 10_240 else (value, "MB")
    return f"{size:,.0f} {unit}" if size >= 100 else f"{size:.3g} {unit}"


@functools.lru_cache(maxsize=4096)
def iso_time(seconds: int | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def value_of(attribute: Attribute, value: Any) -> str:
    """A value of a row, by its attribute's syntax."""
    if value is None or value == ():
        return "no limit" if attribute.is_limit else UNKNOWN
    if attribute.multiple:
        return "; ".join(value)
    if attribute.syntax == "boolean":
        return "yes" if value else "no"
    return {"seconds": duration, "megabytes": megabytes}.get(attribute.syntax, str)(value)


def counted(number: int, noun: str = "job") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def named_clusters(names: Collection[str]) -> str:
    return ", ".join(sorted(names)) if len(names) <= 5 else counted(len(names), "cluster")


def natural_order(text: str) -> str:
    """A key that puts 9 before 10, and 12_9 before 12_10."""
    if text.isdigit():
        return text.zfill(20)
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), text)


def rounded(value: float | str | None, spread: float = 0) -> str:
    """Whole numbers in full, and others to about three digits, or to a hundredth of `spread`.

    That is how far apart the numbers lie that this one is shown among.
    """
    if value is None or isinstance(value, str):
        return UNKNOWN if value is None else value
    digits = 3
    if value and spread:
        needed = math.floor(math.log10(abs(value))) - math.floor(math.log10(spread)) + 3
        digits = min(max(digits, needed), 15)
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"


def page_value(found: Any, attribute: Attribute) -> str:
    if attribute.syntax == "time":
        return clock(found)
    is_count = attribute.syntax == "integer" and found is not None
    return rounded(found) if is_count else value_of(attribute, found)


def quantity(value: float | str | None, unit: str, spread: float = 0) -> str:
    """A number with no unit may be a code or an id, so it stays as it was reported."""
    if value is None or isinstance(value, str) or not unit:
        return UNKNOWN if value is None else str(value)
    return f"{rounded(value, spread)} {unit}"


def local_minute(instant: float, *, with_zone: bool = True) -> str:
    return time.strftime("%Y-%m-%d %H:%M" + " %Z" * with_zone, time.localtime(instant))


def clock(moment: datetime | None, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return UNKNOWN if moment is None else moment.astimezone().strftime(form)


def age(moment: datetime | None) -> float | None:
    return None if moment is None else max(0.0, time.time() - moment.timestamp())


def sentence(text: str) -> str:
    """One of the command line's messages, for a page. A first word that is a name stays."""
    is_word = text.partition(" ")[0].isalpha()
    return f"{text[0].upper() if is_word else text[:1]}{text[1:].rstrip('.')}."
