"""The lines of the Standard Workload Format, version 2.2."""

from __future__ import annotations

import math
from typing import NamedTuple

UNKNOWN = -1
_LARGEST = 10**12


class SwfJob(NamedTuple):
    """One job. Times are seconds from the start of the log; memory is KB for each processor."""

    number: int
    submit: int
    wait: int
    run: int
    processors: int
    cpu_seconds_each: int
    used_kb_each: int
    requested_processors: int
    requested_seconds: int
    requested_kb_each: int
    status: int
    user: int
    group: int
    executable: int
    queue: int
    partition: int
    preceding_job: int
    think_seconds: int


def parse_job(line: str) -> SwfJob:
    """Read a line that is neither blank nor a comment. Raises ValueError."""
    words = line.split()
    if len(words) != len(SwfJob._fields):
        raise ValueError(f"expected {len(SwfJob._fields)} numbers, found {len(words)} fields")
    try:
        job = SwfJob._make(map(int, words))
    except ValueError:
        job = SwfJob._make(map(_truncated, words))
    if max(job) > _LARGEST:
        raise ValueError(f"{max(job)} is too large")
    return job


def parse_header(line: str) -> tuple[str, str]:
    """The label, in lower case, and the value of a comment such as `; MaxJobs: 12`."""
    label, _, value = line.strip().lstrip(";").partition(":")
    return label.strip().lower(), value.strip()


def _truncated(word: str) -> int:
    try:
        if math.isfinite(number := float(word)):
            return int(number)
    except ValueError:
        pass
    raise ValueError(f"{word[:40]!r} is not a number")
