"""Takes events in, a batch at a time, and says what became of them once that is on disk."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Optional, Union

from gisfarm.config.settings import Settings
from gisfarm.database import transaction
from gisfarm.events.parsing import Facts
from gisfarm.events.pending import Pending, open_pending
from gisfarm.events.runs import Run
from gisfarm.events.storing import Recorder
from gisfarm.events.wire import Kind
from gisfarm.history.record import JobRecord
from gisfarm.history.store import open_history

_FAILURES_PER_TRANSACTION = 500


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


News = Union[Event, JobRecord, Failure]


@contextlib.contextmanager
def open_intake(settings: Settings, chosen_cluster: str | None) -> Iterator[Intake]:
    with open_history(settings, create=True) as history, open_pending(settings) as pending:
        yield Intake(pending, Recorder(settings, history, chosen_cluster))


class Intake:
    def __init__(self, pending: Pending, recorder: Recorder) -> None:
        self.pending, self.recorder = pending, recorder

    def take(self, arrivals: Sequence[Arrival]) -> list[News]:
        """Each new event, then each job that the batch has completed."""
        news: list[News] = []
        whole: list[tuple[str, Run]] = []
        self.recorder.refresh()
        # The history is written first. After a kill in between, the events come again and
        # yield the same record, which the history then knows.
        with transaction(self.pending.connection):
            for stated, facts, payload in arrivals:
                if (runs := self.pending.add(stated, facts)) is not None:
                    cluster = self.recorder.cluster_of(stated, facts.local_id)
                    news.append(Event(facts.kind, cluster, facts.local_id, facts.node, payload))
                    whole += [(stated, run) for run in runs]
            news += self.recorder.store(whole)
        return news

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
