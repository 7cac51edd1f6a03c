"""Slurm's notations for single values. Whatever cannot be read is unknown."""

from __future__ import annotations

import itertools
import math
import re
import sys
from functools import lru_cache
from typing import Callable, TypeVar

from gisfarm.model import Outcome

_Value = TypeVar("_Value")

MAX_LIST_LENGTH = 4_000_001  # Slurm's own bound on the size of an array.
_NOTHING = frozenset(("", "(null)", "N/A", "n/a", "None", "None assigned"))
_DURATION = re.compile(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d)(?:\.\d+)?")
_MEGABYTES_PER = {"K": 2**-10, "": 1, "M": 1, "G": 2**10, "T": 2**20, "P": 2**30}
_HOST_PATTERN = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?")
_HIGHEST_SIGNAL = 64
# Finished jobs repeat a few sizes and limits thousands of times.
_remembered = lru_cache(maxsize=256)

OUTCOMES: dict[str, Outcome] = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "CANCELLED": "cancelled",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "out_of_memory",
    "NODE_FAIL": "node_fail",
    "BOOT_FAIL": "node_fail",
    "PREEMPTED": "preempted",
}
# A requeued job starts a new run with a new submit time. Only sacct tells of the old one.
OUTCOMES_OF_RUNS: dict[str, Outcome] = {**OUTCOMES, "REQUEUED": "preempted"}


class Memo(dict[str, _Value]):
    """Parses each distinct text once, so that equal values are also one object in memory."""

    def __init__(self, parse: Callable[[str], _Value]) -> None:
        self._parse = parse

    def __missing__(self, text: str) -> _Value:
        value = self[text] = self._parse(text)
        return value


def parse_text(text: str) -> str | None:
    return None if text in _NOTHING else text


@_remembered
def parse_names(text: str) -> tuple[str, ...]:
    """`short,long`."""
    return () if text in _NOTHING else tuple(dict.fromkeys(filter(None, text.split(","))))


def parse_count(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 19 else None


def parse_instant(text: str) -> int | None:
    """Seconds since the epoch. Slurm has 0 for never, and the top of 32 bits for unknown."""
    seconds = parse_count(text)
    return seconds if seconds and seconds < 2**32 - 2 else None


@_remembered
def parse_duration(text: str) -> int | None:
    """`[days-][hours:]minutes:seconds` in seconds."""
    match = _DURATION.fullmatch(text)
    if not match:
        return None
    days, hours, minutes, seconds = match.groups("0")
    return ((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 + int(seconds)


def is_measured(cpu_time: str) -> bool:
    """sacct prints 0 where nothing was measured, and fractions for a job of under a second."""
    return bool(cpu_time.strip("0:.,-"))


@_remembered
def parse_megabytes(text: str) -> int | None:
    """`62.50G`, or a bare number of megabytes."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)", text)
    return math.ceil(float(match[1]) * _MEGABYTES_PER[match[2]]) if match else None


def parse_resident_mb(text: str) -> int | None:
    """MaxRSS, rounded up like every size. Here a bare number is of bytes."""
    size = parse_count(text)
    return parse_megabytes(text) if size is None else -(-size // 2**20)


def parse_resources(text: str) -> dict[str, str]:
    """Trackable resources: `cpu=4,mem=8G,gres/gpu=1`."""
    return dict(pair.split("=", 1) for pair in text.split(",") if "=" in pair)


@_remembered
def gpus_in_resources(text: str) -> int | None:
    resources = parse_resources(text)
    if "gres/gpu" in resources:
        return parse_count(resources["gres/gpu"])
    by_model = (count for name, count in resources.items() if name.startswith("gres/gpu:"))
    return sum(parse_count(count) or 0 for count in by_model) or None


def parse_exit_code(text: str) -> int | None:
    """`code:signal` or a raw wait status, as a shell would report it."""
    first, colon, second = text.partition(":")
    code, signal = parse_count(first), parse_count(second)
    if code is not None and not colon:
        code, signal = code >> 8, code & 0x7F
    if code is None or signal is None or code > 255 or signal > _HIGHEST_SIGNAL:
        return None
    return 128 + signal if signal else code


def parse_hosts(text: str) -> tuple[str, ...]:
    """`n[1-2,07],gpu1`: each host once, in Slurm's order."""
    if text in _NOTHING:
        return ()
    if "[" not in text and "," not in text:
        return (sys.intern(text),)
    hosts: list[str] = []
    try:
        for pattern in _HOST_PATTERN.findall(text):
            pieces = _BRACKETS.split(pattern)
            choices = [_numbers(piece) if n % 2 else [piece] for n, piece in enumerate(pieces)]
            if len(hosts) + math.prod(map(len, choices)) > MAX_LIST_LENGTH:
                return ()
            hosts += map("".join, itertools.product(*choices))
    except ValueError:
        return ()
    return tuple(dict.fromkeys(map(sys.intern, hosts)))


def parse_job_ids(text: str) -> list[str]:
    """The jobs that `12`, `12_3`, `12+1` or `12_[1-9:2%4]` names; none if it cannot be read."""
    if re.fullmatch(r"[0-9]+(?:[_+][0-9]+)?", text):
        return [text]
    match = re.fullmatch(r"([0-9]+)_\[([-0-9,:]+)(?:%\d+)?\]", text)
    try:
        return [f"{match[1]}_{task}" for task in _numbers(match[2])] if match else []
    except ValueError:
        return []


def _numbers(ranges: str) -> list[str]:
    """Expand `1-9:2,012`, in order and with the padding kept. Raises ValueError.

    ClusterShell, which the tests hold this against, sorts, and takes several times as long.
    """
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        if not match:
            raise ValueError("not a range")
        first = match[1]
        span = range(int(first), int(match[2] or first) + 1, int(match[3] or 1))
        if not span or len(numbers) + len(span) > MAX_LIST_LENGTH:
            raise ValueError("an empty or endless range")
        numbers += [str(number).zfill(len(first)) for number in span]
    return numbers
