"""Puts the events of one job id together. A requeued job, or a reused id, has several runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product
from operator import attrgetter
from typing import TypeVar

from gisfarm.events.payloads import BEGIN, END, RUNJOB, Facts
from gisfarm.history.record import JobRecord

_Value = TypeVar("_Value")
_NAMES_SHOWN = 5


@dataclass
class Run:
    runjob: Facts | None = None
    begins: list[Facts] = field(default_factory=list)
    ends: list[Facts] = field(default_factory=list)

    @property
    def events(self) -> list[Facts]:
        return [*filter(None, [self.runjob]), *self.begins, *self.ends]

    def is_running_on(self, node: str | None) -> bool:
        return node in _nodes(self.begins) - _nodes(self.ends)

    def lacks(self) -> str:
        """What has yet to come, in words; empty for a whole run."""
        heard = _nodes(self.begins) | _nodes(self.ends)
        unheard = max(1, *(event.host_count for event in self.events)) - len(heard)
        lacking = [] if self.runjob else [f"no {RUNJOB}"]
        for kind, events in ((BEGIN, self.begins), (END, self.ends)):
            if silent := sorted(heard - _nodes(events)):
                more = ", ..." if len(silent) > _NAMES_SHOWN else ""
                lacking.append(f"no {kind} from {', '.join(silent[:_NAMES_SHOWN])}{more}")
        if unheard > 0:
            lacking.append(f"nothing from {unheard} of {unheard + len(heard)} nodes")
        return "; ".join(lacking)

    def spans(self) -> dict[str, tuple[int, int]]:
        """For each kind, the times at which an event can only be one of this whole run."""
        assert self.runjob
        starts, ends = [one.time for one in self.begins], [one.time for one in self.ends]
        return {
            RUNJOB: (self.runjob.time, self.runjob.time),
            BEGIN: (min(starts), max(*starts, max(ends) - 1)),
            END: (min(*ends, min(starts) + 1), max(ends)),
        }

    def record(self, cluster: str) -> JobRecord:
        """The record of a whole run."""
        runjob = self.runjob
        assert runjob
        cores: dict[str, set[int]] = defaultdict(set)
        for event in (*self.begins, *self.ends):
            cores[event.node or ""].update(event.cores)
        hosts = dict.fromkeys([*(host for host in runjob.hosts if host in cores), *sorted(cores)])
        # Each host repeats the figures of the whole job, as far as it knew them.
        wall_seconds = _largest(end.wall_seconds for end in self.ends)
        return JobRecord(
            cluster,
            runjob.local_id,
            "events",
            runjob.submit_time,
            *self._start_and_end(runjob.submit_time or 0, wall_seconds or 0),
            queue=runjob.queue,
            user=_first(event.user for event in self.events),
            project=runjob.project,
            name=_first(event.name for event in self.events),
            cpus=runjob.cpus,
            gpus=runjob.gpus,
            wall_seconds=wall_seconds,
            time_limit_seconds=runjob.time_limit_seconds,
            cpu_seconds=_largest(end.cpu_seconds for end in self.ends),
            requested_memory_mb=runjob.requested_memory_mb,
            used_memory_mb=_largest(end.used_memory_mb for end in self.ends),
            hosts=tuple(hosts),
            hardware_threads=tuple((one, tuple(sorted(cores[one]))) for one in hosts if cores[one]),
            environment=runjob.environment,
        )

    def _start_and_end(self, submit_time: int, wall_seconds: int) -> tuple[int, int]:
        """Of the readings of a repeated hour, those that fit the submission and the wall clock."""
        first, last = self.begins[0], self.ends[-1]
        return min(
            product((first.time, first.later_time), (last.time, last.later_time)),
            key=lambda pair: (
                pair[0] < submit_time,
                pair[1] < pair[0],
                abs(pair[1] - pair[0] - wall_seconds),
            ),
        )


def split_into_runs(events: Iterable[Facts]) -> list[Run]:
    """Give each begin and end to the last dispatch before it or, as clocks differ, to the first."""
    ordered = sorted(events, key=lambda event: (event.time, event.kind, repr(event)))
    dispatches = {event.time: event for event in ordered if event.kind == RUNJOB}
    runs = [Run(runjob) for runjob in dispatches.values()] or [Run()]
    for event in ordered:
        position = max(0, sum(time <= event.time for time in dispatches) - 1)
        if event.kind == BEGIN:
            runs[position].begins.append(event)
        elif event.kind == END:
            # One run may end in the very second in which the next is dispatched.
            if position and event.time in dispatches:
                position -= runs[position - 1].is_running_on(event.node)
            runs[position].ends.append(event)
    return runs


def _nodes(events: list[Facts]) -> set[str]:
    return set(map(attrgetter("node"), events))


def _largest(values: Iterable[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)


def _first(values: Iterable[_Value | None]) -> _Value | None:
    return next(filter(None, values), None)
