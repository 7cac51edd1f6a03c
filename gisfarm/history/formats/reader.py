"""What the readers of all line formats share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar

from gisfarm.history.origin import Origin
from gisfarm.history.record import JobRecord

# The end of the year 9999. Milliseconds in the place of seconds are beyond it.
LAST_INSTANT = 253_402_300_799
LARGEST_COUNT = 10**12


class Reader(ABC):
    """Reads one file, a line at a time."""

    # What a complaint about a line calls the format, and what a list of all formats does.
    title: ClassVar[str]
    description: ClassVar[str]
    # The batch system whose log this is.
    lrms_type: ClassVar[str | None] = None

    def __init__(self, path: Path, origin: Origin) -> None:
        self.path = path
        self.origin = origin
        self.cluster = cache(self._cluster)

    @staticmethod
    @abstractmethod
    def recognises(line: str) -> bool:
        """Whether this line shows that the file is in this format."""

    @abstractmethod
    def read(self, line: str) -> Sequence[JobRecord]:
        """The finished jobs that this line completes. A bad line raises ValueError."""

    def finish(self) -> Sequence[JobRecord]:
        """The jobs that were still waiting for more lines."""
        return ()

    def _cluster(self, own_name: str | None) -> str:
        return self.origin.cluster_of_log(self.path, self.lrms_type, own_name)


def bad_value(name: str, value: object, expected: str) -> ValueError:
    return ValueError(f"{name} is {value!r:.60}, but must be {expected}")


def count(name: str, text: str | None) -> int | None:
    """A whole number that is not negative. No text is None."""
    if not text:
        return None
    if text.isascii() and text.isdigit() and len(text) <= 12:
        return int(text)
    raise bad_value(name, text, "a whole number")


def instant(name: str, text: str | None) -> int | None:
    """Seconds since 1970. Logs write 0 for a time that never came."""
    if not text:
        return None
    if (
        text.isascii()
        and text.isdigit()
        and len(text) <= 12
        and (time := int(text)) <= LAST_INSTANT
    ):
        return time or None
    raise bad_value(name, text, "seconds since 1970")


def checked(record: JobRecord) -> tuple[JobRecord]:
    """The record, unless its times are impossible."""
    start, end = record.start_time, record.end_time
    if start and end and end < start:
        raise ValueError(f"the job ends ({end}) before it starts ({start})")
    if not 0 <= record.latest_time <= LAST_INSTANT:
        raise bad_value("the job's last time", record.latest_time, "between 1970 and 9999")
    return (record,)


def megabytes_of_kilobytes(kilobytes: int) -> int:
    return -(-kilobytes // 1024)
