"""The step of a publishing run that gives each queue its wait estimates."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING

from gisfarm.config.settings import Settings
from gisfarm.errors import StateError
from gisfarm.model import Snapshot
from gisfarm.model.lifecycle import Lifecycle
from gisfarm.waits.judging import judge_queues
from gisfarm.waits.learning import catch_up, start_over
from gisfarm.waits.memory import QueueMemory, WaitMemory
from gisfarm.waits.sightings import Sighting, sight_queues

if TYPE_CHECKING:
    from gisfarm.history.record import JobRecord

# How many of a queue's latest jobs are replayed. An import adds nothing to one that has seen more.
_REPLAYED_JOBS = 3000
_LARGEST_STEP_BACK_SECONDS = 3600


def add_wait_estimates(
    settings: Settings, snapshot: Snapshot, lifecycle: Lifecycle, memory: WaitMemory
) -> Snapshot:
    """What is learnt is put in `memory`, for the caller to save."""
    farm, now = snapshot.farm, snapshot.collected_at
    if snapshot.failure or now is None:
        return snapshot
    stored = memory.load()
    memories = {queue.name: _usable(stored.get(queue.name), now) for queue in farm.queues}
    sightings = sight_queues(farm, lifecycle)
    if farm.sees_all_jobs:
        records = _unlearnt_records(settings, snapshot.cluster, memories)
        for name, one in memories.items():
            _update(one, sightings[name], now, records.get(name, []))
        memory.keep(memories)

    estimators = {name: one.estimator for name, one in memories.items()}
    estimates = judge_queues(farm, estimators, sightings, now)
    queues = []
    for queue in farm.queues:
        median, bound = estimates[queue.name] or (None, None)
        queues.append(replace(queue, estimated_wait_seconds=median, worst_wait_seconds=bound))
    return replace(snapshot, farm=replace(farm, queues=tuple(queues)))


def _usable(memory: QueueMemory | None, now: int) -> QueueMemory:
    """A memory from the future, after the clock has jumped, would learn nothing until then."""
    if memory and (memory.estimator.seen_until or 0) <= now + _LARGEST_STEP_BACK_SECONDS:
        return memory
    return QueueMemory()


def _update(memory: QueueMemory, sighting: Sighting, now: int, records: list[JobRecord]) -> None:
    if records or memory.estimator.seen_until is None:
        start_over(memory, sighting, now, records)
    else:
        catch_up(memory, sighting, now, memory.estimator.seen_until)


def _unlearnt_records(
    settings: Settings, cluster: str, memories: dict[str, QueueMemory]
) -> dict[str, list[JobRecord]]:
    """The history's latest jobs, for each queue of which it knows more than the estimator."""
    young = {name: one for name, one in memories.items() if one.estimator.starts < _REPLAYED_JOBS}
    if not young:
        return {}
    from gisfarm.history.queries import Selection, import_mark, recent_jobs
    from gisfarm.history.store import open_history

    found = {}
    with contextlib.suppress(StateError), open_history(settings) as history:
        mark = import_mark(history)
        for name, memory in young.items():
            if memory.import_mark != mark:
                records = recent_jobs(history, Selection(cluster, name), _REPLAYED_JOBS)
                if sum(one.start_time is not None for one in records) > memory.estimator.starts:
                    found[name] = records
                memory.import_mark = mark
    return found
