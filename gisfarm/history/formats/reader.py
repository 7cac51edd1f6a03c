"""What the readers of all formats share: their interface, and the origin of a log."""

from __future__ import annotations

import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import cache
from pathlib import Path
from typing import Any, ClassVar
from unicodedata import normalize

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.config.settings import Settings
from gisfarm.errors import InputError
from gisfarm.history.formats.values import LAST_INSTANT, bad_value
from gisfarm.history.record import JobRecord
from gisfarm.model.windows import time_zone

_NAMES = ("queue", "user", "group", "project", "name")
NOT_ENDED = "jobs that have not ended"
# Each task stores a copy of its line's name and hosts.
_MAX_SHARED_CHARACTERS = 8192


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
    # How much was left out by design, by a description in the plural.
    passed_over: Counter[str] = field(default_factory=Counter)
    # What a reader keeps for the next file, where a job's records may be spread over several.
    carried: dict[str, Any] = field(default_factory=dict)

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

    def note_local_zone(self, whose: str) -> None:
        self.note(
            f"warning: the times of {whose} name no time zone, so they are read as "
            f"{time.tzname[0]}, like this machine's; --timezone sets another"
        )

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
    # Found in what is left of a damaged record, and not in a title above the first record.
    record_mark: ClassVar[re.Pattern[str]] = re.compile(r"\d{9}")

    def __init__(self, path: Path, origin: Origin) -> None:
        self.path = path
        self.origin = origin
        self.cluster = cache(self._cluster)

    @staticmethod
    @abstractmethod
    def recognises(line: str) -> bool:
        """Whether this line shows that the file is in this format."""

    def records(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """What `read` is given, with the numbers of the lines: by default, all but comments."""
        for number, line in lines:
            if (line := line.lstrip())[:1] != "#" and line.strip(",;|\t"):
                yield number, line

    @abstractmethod
    def read(self, line: str) -> Iterable[JobRecord]:
        """The finished jobs that this line completes. A bad line raises ValueError."""

    def finish(self) -> Iterable[JobRecord]:
        """The jobs that were still waiting for more lines."""
        return ()

    def _cluster(self, own_name: str | None) -> str:
        return self.origin.cluster_of_log(self.path, self.lrms_type, own_name)


def checked(record: JobRecord) -> tuple[JobRecord]:
    """The record, unless its times are impossible. Accents get one form, so that names match."""
    start, end = record.start_time, record.end_time
    if start and end and end < start:
        raise ValueError(f"the job ends ({end}) before it starts ({start})")
    if not 0 <= record.latest_time <= LAST_INSTANT:
        raise bad_value("the job's last time", record.latest_time, "between 1970 and 9999")
    if not f"{record.queue}{record.user}{record.group}{record.project}{record.name}".isascii():
        texts = {name: getattr(record, name) for name in _NAMES}
        composed: dict[str, Any] = {k: text and normalize("NFC", text) for k, text in texts.items()}
        return (record._replace(**composed),)
    return (record,)


def as_tasks(record: JobRecord, local_ids: Sequence[str]) -> Iterator[JobRecord]:
    """A job for each task of an array that one line stands for."""
    if len(local_ids) > 1 and len(repr(record)) - len(record.local_id) > _MAX_SHARED_CHARACTERS:
        raise ValueError(f"tasks may share no more than {_MAX_SHARED_CHARACTERS:,} characters")
    return (record._replace(local_id=local_id) for local_id in local_ids)
