"""What the pages are made from: the directory, and every unfinished job and node in memory.

LDAP can neither sort, count nor group, and reading 100,000 jobs takes seconds. So a large farm is
read in the background whenever it has been published anew, and a small one when a page needs it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gisfarm.attributes import JOB, NODE, Kind
from gisfarm.config import Settings
from gisfarm.directory.client import Search, search
from gisfarm.directory.names import GRID
from gisfarm.directory.reader import PublishedJob, PublishedJobManager, Reader, names_of
from gisfarm.directory.records import PublishedNode, job_of, nodes_of
from gisfarm.errors import DirectoryError, GisfarmError
from gisfarm.ldif import Entry
from gisfarm.monitor.receiver import Receiver

# A directory that hangs must be told of before Prometheus gives up, which it does after 10 s.
_MAX_SILENCE_SECONDS = 8

_SMALL_FARM_ENTRIES = 3000
_START_SECONDS = 15
_POLL_SECONDS = 5
# After a read, rest this many times as long. An index of many sites changes all the time.
_REST_FACTOR = 4
_MAX_REST_SECONDS = 60
# A jobmanager's entry may change before or without its jobs', as in an index that catches up.
_MAX_AGE_SECONDS = 120
# If the background has failed for this long, a page reads the jobs itself, and tells what fails.
_ABANDONED_SECONDS = 300
_ENTRIES_PER_TURN = 200
_GIVE_WAY_SECONDS = 0.03
_DIGITS = re.compile(r"[0-9]+")


class Sources:
    """Shared by all requests. A URL that is wrong in itself fails here, not on every page."""

    def __init__(self, settings: Settings, urls: Sequence[str] = ()) -> None:
        timeout = min(settings.ldap.timeout, _MAX_SILENCE_SECONDS)
        ldap = dataclasses.replace(settings.ldap, timeout=timeout)
        self.settings = dataclasses.replace(settings, ldap=ldap)
        self.shows_personal_data = settings.personal_data and settings.web.personal_data
        self.catalog = JobCatalog(self.reader, self.shows_personal_data)
        # None where `monitor.receive` is false.
        self.receiver: Receiver | None = None
        self._urls = urls
        with contextlib.suppress(DirectoryError):
            self.reader()

    def reader(self) -> Reader:
        """A new one each time, as the private directory may have been restarted."""
        return Reader.of(self.settings, self._urls)


class JobList(NamedTuple):
    # By site and jobmanager, and then the highest id first.
    jobs: list[PublishedJob]
    read_at: float
    # The jobmanagers as they were just before.
    jobmanagers: Sequence[PublishedJobManager]
    nodes: Sequence[PublishedNode] = ()

    @property
    def is_large(self) -> bool:
        return len(self.jobs) + len(self.nodes) > _SMALL_FARM_ENTRIES

    @property
    def age_seconds(self) -> float:
        return abs(time.time() - self.read_at)


class JobCatalog:
    def __init__(self, reader: Callable[[], Reader], with_personal_data: bool) -> None:
        self._reader = reader
        # What may not be shown is never fetched, so no search or filter can tell it either.
        self._attributes = names_of(JOB, personal=with_personal_data)
        self._node_attributes = names_of(NODE, personal=with_personal_data)
        self._latest: JobList | None = None
        self._reading = threading.Lock()
        self._busy_threads: set[int] = set()

    def jobs(self, reader: Reader, jobmanagers: Sequence[PublishedJobManager]) -> JobList:
        """`reader` has just given `jobmanagers`. The list of a large farm may be behind them."""
        latest = self._latest
        if latest and latest.is_large and latest.age_seconds < _ABANDONED_SECONDS:
            return latest
        # This request waits for the reading, which must then not wait for it.
        self._busy_threads.discard(threading.get_ident())
        with self._reading:
            if self._latest and self._latest is not latest:
                return self._latest
            return self._read(reader, jobmanagers, gives_way=False)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Keep the list of a large farm up to date. The block starts once there is a first one."""
        tried, stopped = threading.Event(), threading.Event()
        threading.Thread(target=self._follow, args=(tried, stopped), daemon=True).start()
        try:
            tried.wait(_START_SECONDS)
            yield
        finally:
            stopped.set()

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """A reading in the background holds the interpreter, so it gives way to this block."""
        self._busy_threads.add(threading.get_ident())
        try:
            yield
        finally:
            self._busy_threads.discard(threading.get_ident())

    def _follow(self, tried: threading.Event, stopped: threading.Event) -> None:
        rest = 0.0
        while not stopped.wait(rest):
            began = time.monotonic()
            # The pages tell of a directory that is down.
            with contextlib.suppress(GisfarmError):
                self._renew()
            tried.set()
            rest = min(_POLL_SECONDS + _REST_FACTOR * (time.monotonic() - began), _MAX_REST_SECONDS)

    def _renew(self) -> None:
        reader, latest = self._reader(), self._latest
        jobmanagers = reader.jobmanagers()
        if latest and latest.jobmanagers == jobmanagers and latest.age_seconds < _MAX_AGE_SECONDS:
            return
        counted = sum((one.total_jobs or 0) + (one.total_nodes or 0) for one in jobmanagers)
        if counted > _SMALL_FARM_ENTRIES or (latest and latest.is_large):
            with self._reading:
                if self._latest is latest:
                    self._read(reader, jobmanagers, gives_way=True)

    def _read(
        self, reader: Reader, jobmanagers: Sequence[PublishedJobManager], *, gives_way: bool
    ) -> JobList:
        def entries(kind: Kind, names: list[str]) -> Iterator[Entry]:
            found = search(reader.target, Search(GRID, f"(objectClass={kind.name})", names))
            for count, entry in enumerate(found, 1):
                yield entry
                if gives_way and self._busy_threads and not count % _ENTRIES_PER_TURN:
                    time.sleep(_GIVE_WAY_SECONDS)

        began = time.time()
        nodes = nodes_of(entries(NODE, self._node_attributes))
        read = map(job_of, entries(JOB, self._attributes))
        jobs = [(_DIGITS.sub(_padded, job.local_id), job) for job in read]
        jobs.sort(key=lambda pair: pair[0], reverse=True)
        ordered = sorted((job for _, job in jobs), key=lambda job: job[:2])
        self._latest = JobList(ordered, began, jobmanagers, nodes)
        return self._latest


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(12)
