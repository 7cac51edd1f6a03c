"""The values that sacct prints. Each parser raises ValueError for one that it cannot read."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from datetime import datetime, tzinfo
from functools import lru_cache

from gisfarm.history.formats.reader import bad_value, instant
from gisfarm.providers.slurm import values

_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d")


def readings_of_time(name: str, text: str | None, zone: tzinfo | None) -> Sequence[int | None]:
    """What a time can mean: two instants in the hour that the end of summer time repeats."""
    if not text or text.isdigit():
        return (instant(name, text),)
    try:
        if not _DATE_AND_TIME.match(text):
            raise ValueError
        time = datetime.fromisoformat(text.replace("Z", "+00:00"))
        time = time if time.tzinfo else time.replace(tzinfo=zone)
        return sorted({int(time.timestamp()), int(time.replace(fold=1).timestamp())})
    except (ValueError, OverflowError):
        raise bad_value(name, text, "like 2025-09-12T14:06:12, or seconds since 1970") from None


def lacks_zone(text: str) -> bool:
    return bool(_DATE_AND_TIME.fullmatch(text))


def likeliest_times(
    readings: Sequence[Sequence[int | None]], elapsed: int | None
) -> tuple[int | None, ...]:
    """Of the readings of submit, eligible, start and end time, those that fit each other best."""

    def misfit(times: tuple[int | None, ...]) -> tuple[bool, int, int]:
        known = [time for time in times if time] or [0]
        start, end = times[-2:]
        off = abs(end - start - elapsed) if start and end and elapsed is not None else 0
        return known != sorted(known), off, known[-1] - known[0]

    choices = list(itertools.product(*readings))
    return choices[0] if len(choices) == 1 else min(choices, key=misfit)


def seconds(name: str, text: str | None) -> int | None:
    if (duration := values.parse_duration(text or "")) is None and text:
        raise bad_value(name, text, "a duration such as 1-02:03:04")
    return duration


def resident_mb(text: str | None) -> int | None:
    if (size := values.parse_resident_mb((text or "").upper())) is None and text:
        raise bad_value("MaxRSS", text, "a size such as 512M")
    return size


def requested_mb(text: str | None, cpus: int | None, nodes: int | None) -> int | None:
    """Before Slurm 21.08, a request ends in `c` or `n`: for each CPU or each node."""
    if not text or text.endswith("?"):
        return None
    times = {"c": cpus, "n": nodes}.get(text[-1].lower(), 1)
    return (_megabytes("ReqMem", text.rstrip("cnCN")) or 0) * (times or 0) or None


def exit_code(text: str | None) -> int | None:
    if text and not re.fullmatch(r"\d{1,3}:\d{1,3}", text):
        raise bad_value("ExitCode", text, "a code and a signal, such as 1:0")
    return values.parse_exit_code(text or "")


@lru_cache(maxsize=256)
def hosts(text: str | None) -> tuple[str, ...]:
    if not (names := values.parse_hosts(text or "")) and text:
        raise bad_value("NodeList", text, "a list of hosts")
    return names


def task_ids(text: str) -> list[str]:
    """Tasks that were cancelled before they started share one line, as `12_[3-5,9%2]`."""
    if not (ids := values.parse_job_ids(text)):
        raise bad_value("JobID", text, "the id of a job, or a whole list of tasks")
    return ids


def _megabytes(name: str, text: str | None) -> int | None:
    if (size := values.parse_megabytes((text or "").upper())) is None and text:
        raise bad_value(name, text, "a size such as 512M")
    return size
