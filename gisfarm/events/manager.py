"""The Job Manager: events go in, and whole jobs come out into the history."""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable

from gisfarm.config import Settings, load_settings
from gisfarm.errors import ConfigError, InputError
from gisfarm.events.files import Message, messages_in
from gisfarm.events.intake import Arrival, Event, Failure, News, open_intake
from gisfarm.events.listener import batches
from gisfarm.events.payloads import (
    cluster_in,
    decode_payload,
    kind_in,
    org_in,
    parse_event,
    zone_of,
)
from gisfarm.history.record import JobRecord
from gisfarm.model.windows import time_zone

_log = logging.getLogger(__name__)

_BATCH_EVENTS = 1000
_BATCH_CHARACTERS = 4_000_000
_MAX_COMPLAINTS = 1000
# A listener looks for overdue jobs this often, and spares those that it has heard of meanwhile:
# after an outage, their other events may still be on the way.
_EXPIRY_SECONDS = 60
# While events keep coming, it puts that off for this long at most.
_BACKLOG_SECONDS = 600


@dataclass
class Tally:
    """What `JobManager.read` did."""

    events: int = 0
    repeated: int = 0
    stored: int = 0
    failed: int = 0
    # All jobs that still lack events, those of earlier reads too.
    waiting: int = 0
    problems: int = 0
    clusters: set[str] = field(default_factory=set)


class JobManager:
    """Stores each job once, when its runjob event and a begin and an end from each node are in.

    `on_receive(event)` is called for each new event, `on_store(job)` for each stored job and
    `on_fail(failure)` for each job that times out, always after the change is on disk. They can
    also be set as attributes. All state is in the state folder, so there is nothing to close.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        cluster: str | None = None,
        timezone: str | None = None,
        on_receive: Callable[[Event], object] | None = None,
        on_store: Callable[[JobRecord], object] | None = None,
        on_fail: Callable[[Failure], object] | None = None,
    ) -> None:
        self.on_receive, self.on_store, self.on_fail = on_receive, on_store, on_fail
        self._settings = settings or load_settings()
        self._cluster = cluster
        try:
            self._zone = time_zone(timezone) if timezone else zone_of(self._settings)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        self._stopped = False

    def receive(self, payload: str | bytes | Mapping[str, Any], topic: str | None = None) -> None:
        """Take one event, or raise InputError. A message of any other topic is ignored."""
        try:
            arrival = self._parse(topic, payload)
        except ValueError as error:
            raise InputError(f"{topic or 'event'}: {error}") from None
        if arrival:
            with open_intake(self._settings, self._cluster) as intake:
                news = intake.take([arrival])
            self._announce(news)

    def read(self, *files: str | os.PathLike[str]) -> Tally:
        """Take the events in files. What cannot be read is logged and counted."""
        tally, latest = Tally(), 0
        with open_intake(self._settings, self._cluster) as intake:
            for batch in _batched(self._messages(files, tally)):
                arrivals = self._parse_all(batch, tally)
                news = intake.take(arrivals)
                tally.events += len(arrivals)
                tally.repeated += len(arrivals) - sum(isinstance(one, Event) for one in news)
                tally.stored += sum(isinstance(one, JobRecord) for one in news)
                latest = max([latest, *(one.facts.time for one in arrivals)])
                self._announce(news)
            # By the files' own clock: the rest of an old job may be in the next file.
            for failures in intake.expire(min(latest, int(time.time()))):
                tally.failed += len(failures)
                self._announce(failures)
            tally.clusters = intake.clusters
            tally.waiting = intake.pending.count_waiting()
        return tally

    def listen(self) -> None:
        """Take events from the broker in the settings, until `stop` is called."""
        stream = batches(self._settings, lambda: self._stopped)
        next_expiry = time.monotonic() + _EXPIRY_SECONDS
        try:
            with open_intake(self._settings, self._cluster) as intake, contextlib.closing(stream):
                for batch in stream:
                    if batch:
                        self._announce(intake.take(self._parse_all(batch, Tally())))
                    if time.monotonic() >= next_expiry + (_BACKLOG_SECONDS if batch else 0):
                        next_expiry = time.monotonic() + _EXPIRY_SECONDS
                        for failures in intake.expire(int(time.time()), _EXPIRY_SECONDS):
                            self._announce(failures)
        finally:
            self._stopped = False

    def stop(self) -> None:
        """Make `listen` return. For a callback, a signal handler or another thread."""
        self._stopped = True

    def expire(self, now: float | None = None) -> None:
        """Time out the jobs that are overdue. `read` and `listen` do this by themselves."""
        with open_intake(self._settings, self._cluster) as intake:
            for failures in intake.expire(int(time.time() if now is None else now)):
                self._announce(failures)

    def _parse(self, topic: str | None, payload: str | bytes | Mapping[str, Any]) -> Arrival | None:
        kind = kind_in(topic) if topic else None
        if topic and not kind:
            return None
        fields = payload if isinstance(payload, Mapping) else decode_payload(payload)
        facts = parse_event(fields, kind, self._zone, self._settings.events.keep_environment)
        if self._cluster or not topic:
            return Arrival(self._cluster or "", facts, fields, "")
        return Arrival(cluster_in(topic) or "", facts, fields, org_in(topic))

    def _parse_all(self, messages: list[Message], tally: Tally) -> list[Arrival]:
        arrivals = []
        for place, topic, payload in messages:
            try:
                if arrival := self._parse(topic, payload):
                    arrivals.append(arrival)
            except ValueError as error:
                _complain(f"{place}: {error}", tally)
        return arrivals

    def _messages(self, files: Iterable[str | os.PathLike[str]], tally: Tally) -> Iterator[Message]:
        for file in files:
            try:
                yield from messages_in(Path(file))
            except InputError as error:
                _complain(str(error), tally)

    def _announce(self, news: list[News]) -> None:
        """A callback's exception waits for the other calls, which would never be made again."""
        raised = []
        for one in news:
            callback: Callable[[Any], object] | None = self.on_store
            if not isinstance(one, JobRecord):
                callback = self.on_receive if isinstance(one, Event) else self.on_fail
            try:
                if callback:
                    callback(one)
            except Exception as error:
                raised.append(error)
        if raised:
            raise raised[0]


def _batched(messages: Iterable[Message]) -> Iterator[list[Message]]:
    batch: list[Message] = []
    size = 0
    for message in messages:
        batch.append(message)
        size += len(message.payload)
        if len(batch) >= _BATCH_EVENTS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _complain(message: str, tally: Tally) -> None:
    tally.problems += 1
    if tally.problems <= _MAX_COMPLAINTS:
        _log.warning("%s", message)
