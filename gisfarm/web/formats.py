"""What pages add to `gisfarm.formats`. Times are on the server's clock."""

from __future__ import annotations

import math
import time
from datetime import datetime
from typing import Any

from gisfarm.attributes import Attribute
from gisfarm.formats import UNKNOWN, value_of


def number(value: float | str | None, spread: float = 0) -> str:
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


def value(found: Any, attribute: Attribute) -> str:
    if attribute.syntax == "time":
        return clock(found)
    is_count = attribute.syntax == "integer" and found is not None
    return number(found) if is_count else value_of(attribute, found)


def quantity(value: float | str | None, unit: str, spread: float = 0) -> str:
    """A number with no unit may be a code or an id, so it stays as it was reported."""
    if value is None or isinstance(value, str) or not unit:
        return UNKNOWN if value is None else str(value)
    return f"{number(value, spread)} {unit}"


def clock(moment: datetime | None, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return UNKNOWN if moment is None else moment.astimezone().strftime(form)


def age(moment: datetime | None) -> float | None:
    return None if moment is None else max(0.0, time.time() - moment.timestamp())


def sentence(text: str) -> str:
    """One of the command line's messages, for a page. A first word that is a name stays."""
    is_word = text.partition(" ")[0].isalpha()
    return f"{text[0].upper() if is_word else text[:1]}{text[1:].rstrip('.')}."
