"""Takes events in, a batch at a time, and enters each whole run in the history."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, Optional, Union

from gisfarm.config.settings import Settings
from gisfarm.database import transaction
from gisfarm.events.payloads import Facts, Kind
from gisfarm.events.pending import Pending, open_pending
from gisfarm.events.runs import Run
from gisfarm.history import database
from gisfarm.history.queries import published_clusters
from gisfarm.history.record import JobRecord
from gisfarm.history.store import History, open_history

_log = logging.getLogger(__name__)

_FAILURES_PER_TRANSACTION = 500


class Recorder:
    """`stated` is always the cluster in the topic, or empty for a bare payload."""

    def __init__(self, settings: Settings, history: History, chosen_cluster: str | None) -> None:
        self._settings, self._history, self._chosen = settings, history, chosen_cluster
        self._configured = {one.cluster for one in settings.jobmanagers if one.cluster}
        self._own = self._configured
        self._has_noted_a_stranger = False

    def refresh(self) -> None:
        """Learn of clusters that have been published meanwhile."""
        self._own = self._configured | set(published_clusters(self._history))

    def cluster_of(self, stated: str, local_id: str) -> str:
        server = _server_in(local_id)
        renamed = self._settings.events.clusters
        if name := self._chosen or renamed.get(stated or server):
            return name
        if name := next((one for one in (stated, server) if one in self._own), None):
            return name
        if stated:
            return stated
        # As for an accounting log: the site's only cluster, unless the id names another.
        candidates = self._configured if server else self._own
        return min(candidates) if len(candidates) == 1 else server or self._settings.host_name

    def store(self, runs: Iterable[tuple[str, Run]]) -> list[JobRecord]:
        """Return the records of the runs that had not been stored before."""
        new, worth_adding = [], []
        for stated, run in runs:
            local_id = run.events[0].local_id
            known = self._statements(local_id)
            record = self._placed(run.record(self.cluster_of(stated, local_id)), stated, known)
            if record not in known:
                new.append(record)
                if not any(_echoes_a_guess(record, one) for one in known):
                    worth_adding.append(record)
        self._history.add(worth_adding)
        return new

    def _placed(self, record: JobRecord, stated: str, known: list[JobRecord]) -> JobRecord:
        """Follow an accounting log that has filed this very job under its server's name."""
        if self._chosen or record.cluster != stated or stated in self._own:
            return record
        server = _server_in(record.local_id)
        if any((one.cluster, one.submit_time) == (server, record.submit_time) for one in known):
            return record._replace(cluster=server)
        if self._own and not self._has_noted_a_stranger:
            self._has_noted_a_stranger = True
            _log.warning(
                "%s is not a cluster that is published here; if it is %s, say so with --cluster "
                "or events.clusters, or its jobs will be counted twice",
                stated,
                " or ".join(sorted(self._own)),
            )
        return record

    def _statements(self, local_id: str) -> list[JobRecord]:
        query = f"SELECT statements, {database.RECORD_COLUMNS} FROM jobs WHERE local_id = ?"
        found = self._history.connection.execute(query, (local_id,))
        return [
            one for stated, *columns in found for one in database.statements_of(stated, columns)
        ]


def _server_in(local_id: str) -> str:
    return local_id.partition(".")[2].partition(".")[0]


def _echoes_a_guess(record: JobRecord, known: JobRecord) -> bool:
    """Whether `publish` made these events from a vanished job, whose end they then do not prove."""
    return (
        known.source == "vanished"
        and not record.hardware_threads
        and (known.cluster, known.start_time, known.end_time)
        == (record.cluster, record.start_time, record.end_time)
    )


class Event(NamedTuple):
    """What `on_receive` is given."""

    kind: Kind
    cluster: str
    local_id: str
    # None for jobs_runjob.
    node: Optional[str]
    payload: Mapping[str, Any]


class Failure(NamedTuple):
    """What `on_fail` is given."""

    cluster: str
    local_id: str
    # Which events never came.
    reason: str


class Arrival(NamedTuple):
    # The cluster that was chosen or is in the topic; empty if there is neither.
    cluster: str
    facts: Facts
    payload: Mapping[str, Any]
    # The topic's, where the cluster is the topic's too.
    org: str


News = Union[Event, JobRecord, Failure]


@contextlib.contextmanager
def open_intake(settings: Settings, chosen_cluster: str | None) -> Iterator[Intake]:
    with open_history(settings, create=True) as history, open_pending(settings) as pending:
        yield Intake(settings, pending, Recorder(settings, history, chosen_cluster))


class Intake:
    def __init__(self, settings: Settings, pending: Pending, recorder: Recorder) -> None:
        self.pending, self.recorder = pending, recorder
        self._own_org = (settings.events.org or settings.site_name).lower()
        # The history's names of the clusters whose events have been taken.
        self.clusters: set[str] = set()

    def take(self, arrivals: Sequence[Arrival]) -> list[News]:
        """Each new event, then each job that the batch has completed."""
        news: list[News] = []
        whole: list[tuple[str, Run]] = []
        self.recorder.refresh()
        # The history is written first. After a kill in between, the events come again and
        # yield the same record, which the history then knows.
        with transaction(self.pending.connection):
            distinct = cache(self._distinct)
            for name, facts, payload, org in arrivals:
                stated = distinct(name, org.lower())
                self.clusters.add(cluster := self.recorder.cluster_of(stated, facts.local_id))
                if (runs := self.pending.add(stated, facts)) is not None:
                    news.append(Event(facts.kind, cluster, facts.local_id, facts.node, payload))
                    whole += [(stated, run) for run in runs]
            news += self.recorder.store(whole)
        return news

    def _distinct(self, cluster: str, org: str) -> str:
        """Many sites call their cluster `cluster` or `linux`, and their job ids would clash."""
        if org and org != self.pending.org_of(cluster, org, takes_over=org == self._own_org):
            return f"{cluster}@{org}"
        return cluster

    def expire(self, now: int, quiet_seconds: int = 0) -> Iterator[list[News]]:
        """Give up the jobs that are overdue at `now`, some at a time."""
        self.recorder.refresh()
        while True:
            with transaction(self.pending.connection):
                self.pending.forget_old()
                overdue = self.pending.overdue(now, quiet_seconds, _FAILURES_PER_TRANSACTION)
                failures: list[News] = [
                    Failure(self.recorder.cluster_of(stated, local_id), local_id, reason)
                    for job, stated, local_id in overdue
                    if (reason := self.pending.give_up(job))
                ]
            if not overdue:
                return
            yield failures
