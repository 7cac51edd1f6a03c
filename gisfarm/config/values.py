"""The kinds of value that a setting can have.

A section is a frozen dataclass whose fields come from `setting`. A field's type is str, int,
float, bool, Path, a Literal, one of the kinds below, a section, or an Optional, a
`tuple[X, ...]` or a `dict[str, X]` of those. Values are read from their text, never from what
YAML would make of it, so `12:00:00` stays a duration and `1.10` a version. A section's
`__post_init__` may raise ValueError for settings that conflict.
"""

import math
import re
import time
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Callable, NamedTuple

from gisfarm.frozen import MISSING, Field
from gisfarm.model.windows import time_zone

REQUIRED: Any = MISSING

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_TIME_UNIT = (
    r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?|y(?:ears?)?"
)
_MEGABYTES = {"": 1, "m": 1, "g": 1024, "t": 1024**2}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Kind(NamedTuple):
    """How to read a value from its text, and what to call it in the reference."""

    name: str
    parse: Callable[[str], Any]
    # Whether it cannot hold a blank, so that blanks part the items of a list.
    is_word: bool = False


def setting(default: Any, help: str, *, example: str = "") -> Any:
    """Define a setting. A section or a dict is given by its class, as in `setting(dict, ...)`."""
    metadata = {"help": help, "example": example}
    if isinstance(default, type):
        return Field(default_factory=default, metadata=metadata)
    return Field(default=default, metadata=metadata)


def parse_duration(text: str) -> int:
    """Seconds, from `90`, `10m`, `1h30m`, `2 days`, `12:00:00` or `7-00:00:00`."""
    text = text.strip().lower()
    if re.fullmatch(r"\d{1,12}", text):
        return int(text)
    if clock := re.fullmatch(r"(?:(\d{1,6})-)?(\d{1,8}):([0-5]\d):([0-5]\d)", text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    term = rf"(\d{{1,12}}(?:\.\d+)?) *({_TIME_UNIT}) *"
    if re.fullmatch(f"(?:{term})+", text):
        return round(sum(float(n) * _SECONDS[unit[0]] for n, unit in re.findall(term, text)))
    if re.fullmatch(r"\d+:\d\d", text):
        raise ValueError(f"could be hours or minutes; write {text}:00 or 0:{text}")
    raise ValueError("expected a duration such as 90s, 10m, 12:00:00 or 7d")


def parse_positive_duration(text: str) -> int:
    if not 0 < (seconds := parse_duration(text)) <= 100 * _SECONDS["y"]:
        raise ValueError("must be a second or more, and at most 100 years")
    return seconds


def parse_retention(text: str) -> int:
    """Read as minutes, a `6m` that means months would delete nearly all that is kept."""
    if count := re.fullmatch(r"(\d{1,6}) *m", text.strip().lower()):
        days = 30 * int(count[1])
        raise ValueError(f"could be minutes or months; write {count[1]}min or {days}d")
    return parse_positive_duration(text)


def parse_timeout(text: str) -> int:
    if not 0 < (seconds := parse_duration(text)) <= _SECONDS["d"]:
        raise ValueError("must be a second or more, and at most a day")
    return seconds


def parse_instant(text: str) -> int:
    """A local time or an age, as seconds since the epoch."""
    if (days := {"today": 0, "yesterday": 1}.get(text.lower())) is not None:
        text = (date.today() - timedelta(days)).isoformat()
    try:
        if text[-1:].isalpha() and not text.endswith("Z"):
            return max(0, int(time.time()) - parse_duration(text))
        if not text.isdigit():
            return int(datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp())
    except (ValueError, OverflowError):
        pass
    raise ValueError("expected a time such as 2026-03-01 or 2026-03-01T08:00, or an age such as 7d")


def parse_megabytes(text: str) -> int:
    """Megabytes of 1024 x 1024 bytes, from `2048`, `512MB`, `4G` or `1.5 TiB`."""
    size = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) *(?:([mgt])(?:i?b)?)?", text.strip().lower())
    if not size:
        raise ValueError("expected a size such as 2048, 512MB or 4GB")
    return round(float(size[1]) * _MEGABYTES[size[2] or ""])


def parse_integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,18}(?:_\d{3}){0,5}", text.strip()):
        raise ValueError("expected a whole number")
    return int(text)


def parse_number(text: str) -> float:
    if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)", text.strip()) or math.isinf(float(text)):
        raise ValueError("expected a number")
    return float(text)


def parse_count(text: str) -> int:
    if (number := parse_integer(text)) < 0:
        raise ValueError("must not be negative")
    return number


def parse_port(text: str) -> int:
    if not 0 < (port := parse_integer(text)) < 65536:
        raise ValueError("expected a port from 1 to 65535")
    return port


def parse_boolean(text: str) -> bool:
    if text.strip().lower() not in _BOOLEANS:
        raise ValueError("expected true or false")
    return _BOOLEANS[text.strip().lower()]


def parse_name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("expected a name on one line")
    return text.strip()


def parse_zone(text: str) -> str:
    time_zone(text)
    return text


Duration = Annotated[int, Kind("duration", parse_duration)]
PositiveDuration = Annotated[int, Kind("duration", parse_positive_duration)]
Retention = Annotated[int, Kind("duration", parse_retention)]
Timeout = Annotated[int, Kind("duration", parse_timeout)]
Megabytes = Annotated[int, Kind("size", parse_megabytes)]
Count = Annotated[int, Kind("count", parse_count)]
Port = Annotated[int, Kind("port", parse_port)]
Name = Annotated[str, Kind("name", parse_name)]
Word = Annotated[str, Kind("name", parse_name, is_word=True)]
Zone = Annotated[str, Kind("time zone", parse_zone)]
