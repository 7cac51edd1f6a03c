"""PBS's small value formats. Each parser gives None for a value that is absent or unreadable."""

from __future__ import annotations

import re
from datetime import datetime, timezone
from functools import lru_cache

from gisfarm.model import Outcome
from gisfarm.model.windows import MONTHS

PRO_WORD_BYTES = 8
TORQUE_WORD_BYTES = 4

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_DURATION = re.compile(r"(?:(?:(?:(\d{1,9}):)?(\d{1,12}):)?(\d{1,12}):)?(\d{1,15})(?:\.\d*)?")
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)([kmgtp]?)([bw]?)")
_DATE = re.compile(r"\w{3} (\w{3}) +(\d\d?) (\d\d):(\d\d):(\d\d) (\d{4})")
_YEAR_10000 = 253_402_300_800
_SLOT_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")

# A negative exit status is the batch system's own code for why a job did not run or was ended.
_PRO_OUTCOMES: dict[int, Outcome] = {
    -14: "node_fail",
    -20: "node_fail",
    -26: "out_of_memory",
    -27: "out_of_memory",
    -28: "timeout",
    -29: "timeout",
}
_TORQUE_OUTCOMES: dict[int, Outcome] = {-10: "out_of_memory", -11: "timeout", -12: "timeout"}
# 256 plus SIGTERM or SIGKILL, which qdel sends. So do older servers at the time limit.
_KILLED = (271, 265)


@lru_cache(maxsize=1024)
def parse_integer(text: str | None) -> int | None:
    return int(text) if text and _INTEGER.fullmatch(text) else None


@lru_cache(maxsize=4096)
def parse_duration(text: str | None) -> int | None:
    """Seconds, from `131:05:09`, `05:09` or `95`."""
    if not (match := _DURATION.fullmatch(text or "")):
        return None
    days, hours, minutes, seconds = map(int, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


@lru_cache(maxsize=4096)
def parse_instant(text: str | None) -> int | None:
    """Seconds since the epoch, from that number or from `Fri Dec 25 09:01:52 2026` in UTC."""
    if not (match := _DATE.fullmatch(text or "")):
        seconds = parse_integer(text)
        return seconds if seconds and 0 < seconds < _YEAR_10000 else None
    month, day, hour, minute, second, year = match.groups()
    start = _start_of_hour(year, month, day, hour)
    return None if start is None else start + int(minute) * 60 + int(second)


@lru_cache(maxsize=4096)
def _start_of_hour(year: str, month: str, day: str, hour: str) -> int | None:
    try:
        number = MONTHS.index(month) + 1
        start = datetime(int(year), number, int(day), int(hour), tzinfo=timezone.utc)
    except ValueError:
        return None
    return int(start.timestamp())


def parse_megabytes(text: str | None, word_bytes: int = PRO_WORD_BYTES) -> int | None:
    """Megabytes, rounded up, from `2gb`, `64mw` or a number of bytes."""
    if not (match := _SIZE.fullmatch((text or "").lower())):
        return None
    unit = 1024 ** " kmgtp".index(match[2] or " ") * (word_bytes if match[3] == "w" else 1)
    return int(-(-float(match[1]) * unit // 1024**2))


def short_host(name: str) -> str:
    return re.split("[.:]", name)[0].lower()


def count_slots(ranges: str) -> int:
    """How many slots a list such as `0-2,7` names."""
    matches = filter(None, map(_SLOT_RANGE.fullmatch, ranges.split(",")))
    return sum(int(match[2] or match[1]) - int(match[1]) + 1 for match in matches)


def parse_exec_host(text: str | None) -> dict[str, int]:
    """CPUs by host, in order, from Pro's `a/0*2+b/1` or Torque's `a/0-3,7+b/0`."""
    cpus: dict[str, int] = {}
    for chunk in (text or "").split("+"):
        host, _, slots = chunk.strip().partition("/")
        if host:
            _, star, times = slots.partition("*")
            count = (parse_integer(times) or 0) if star else count_slots(slots) or 1
            cpus[host] = cpus.get(host, 0) + count
    return cpus


@lru_cache(maxsize=1024)
def count_in_node_spec(spec: str | None, resource: str = "ppn") -> int | None:
    """The CPUs (`ppn`) or `gpus` that a request such as `2:ppn=3:gpus=1+wn07` asks for."""
    if not spec:
        return None
    total = 0
    for part in spec.partition("#")[0].split("+"):
        words = part.split(":")
        amounts = dict(word.partition("=")[::2] for word in words)
        each = parse_integer(amounts.get(resource, "1" if resource == "ppn" else "0"))
        if each is None:
            return None
        nodes = parse_integer(words[0])
        total += each * (1 if nodes is None else nodes)
    return total


def outcome_of(
    exit_status: int | None,
    *,
    torque: bool,
    wall_seconds: int | None = None,
    time_limit_seconds: int | None = None,
) -> Outcome:
    """How a job ended, by its exit status."""
    if exit_status is None:
        return "unknown"
    if exit_status == 0:
        return "completed"
    if exit_status in _KILLED:
        ran_out = time_limit_seconds and (wall_seconds or 0) >= time_limit_seconds
        return "timeout" if ran_out else "cancelled"
    return (_TORQUE_OUTCOMES if torque else _PRO_OUTCOMES).get(exit_status, "failed")
