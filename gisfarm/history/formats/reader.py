"""What the readers of all formats share: the origin of a log, and the checks of its values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import cache
from pathlib import Path
from typing import ClassVar

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.config.settings import Settings
from gisfarm.errors import InputError
from gisfarm.history.record import JobRecord
from gisfarm.model.windows import time_zone

# The end of the year 9999. Milliseconds in the place of seconds are beyond it.
LAST_INSTANT = 253_402_300_799
LARGEST_COUNT = 10**12


@dataclass(frozen=True)
class Origin:
    """Defaults are chosen so that the site's own logs meet what `publish` records."""

    settings: Settings
    # The type of batch system of each cluster that has been published.
    published: Mapping[str, str]
    # What the batch system of a type calls its cluster, if one answers here.
    ask_cluster_name: Callable[[str], str | None]
    # Told what was assumed, where a wrong guess would go unnoticed.
    note: Callable[[str], None]
    chosen_cluster: str | None = None
    chosen_zone: tzinfo | None = None

    def named(self, name: str) -> str:
        """The cluster of a format that names it just as the history does."""
        return self.chosen_cluster or name

    def cluster_of_trace(self, path: Path) -> str:
        """A trace numbers its jobs from 1, so it is a cluster of its own."""
        return self.named(path.name.partition(".swf")[0] or path.name)

    def cluster_of_log(self, path: Path, lrms_type: str | None, own_name: str | None) -> str:
        """The cluster of a batch system's log, which may hold that system's own name for it."""
        if self.chosen_cluster:
            return self.chosen_cluster
        jobmanagers = self._jobmanagers(lrms_type)
        if len(jobmanagers) == 1 and jobmanagers[0].cluster:
            return jobmanagers[0].cluster
        renamed = {one.cluster for one in jobmanagers if one.cluster}
        published = {name for name, kind in self.published.items() if lrms_type in (None, kind)}
        if own_name and (own_name in published or not renamed):
            return own_name
        candidates = sorted(renamed | published)
        if len(candidates) > 1:
            raise InputError(
                f"{path}: its jobs could be of {' or '.join(candidates)}; say which with --cluster"
            )
        if candidates:
            return candidates[0]
        return (lrms_type and self.ask_cluster_name(lrms_type)) or self.settings.host_name

    def zone(self, lrms_type: str) -> tzinfo | None:
        """None is this machine's zone."""
        zones = {one.timezone for one in self._jobmanagers(lrms_type)}
        configured = zones.pop() if len(zones) == 1 else None
        return self.chosen_zone or (time_zone(configured) if configured else None)

    def _jobmanagers(self, lrms_type: str | None) -> list[JobManagerSettings]:
        return [
            one
            for one in self.settings.jobmanagers
            if not lrms_type or (one.provider or lrms_type).lower() == lrms_type
        ]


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
