"""Figures as people read them. Times are on the server's clock."""

from __future__ import annotations

import time
from datetime import datetime

UNKNOWN = "–"

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
_SECONDS_MATTER_BELOW = 600


def number(value: float | str | None) -> str:
    """Whole numbers in full, and others to about three digits."""
    if value is None or isinstance(value, str):
        return UNKNOWN if value is None else value
    if abs(value) >= 1e15:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float | None) -> str:
    """The two largest units: 45 s, 3 h 5 min, 2 d."""
    if seconds is None:
        return UNKNOWN
    rest = max(0, round(seconds))
    if rest >= _SECONDS_MATTER_BELOW:
        rest -= rest % 60
    for (large, size), (small, small_size) in zip(_UNITS, _UNITS[1:]):
        if rest >= size:
            part = rest % size // small_size
            return f"{rest // size:,} {large}" + (f" {part} {small}" if part else "")
    return f"{rest} s"


def megabytes(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{number(value / 1024)} GB" if value >= 10_240 else f"{number(value)} MB"


def quantity(value: float | str | None, unit: str) -> str:
    """A number with no unit may be a code or an id, so it stays as it was reported."""
    if value is None or isinstance(value, str) or not unit:
        return UNKNOWN if value is None else str(value)
    return f"{number(value)} {unit}"


def clock(moment: datetime | None, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return UNKNOWN if moment is None else moment.astimezone().strftime(form)


def age(moment: datetime | None) -> float | None:
    return None if moment is None else max(0.0, time.time() - moment.timestamp())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def sentence(text: str) -> str:
    """One of the command line's messages, for a page. A first word that is a name stays."""
    is_word = text.partition(" ")[0].isalpha()
    return f"{text[0].upper() if is_word else text[:1]}{text[1:].rstrip('.')}."
