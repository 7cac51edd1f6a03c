"""Stores a stream of imported jobs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gisfarm.history.record import JobRecord
from gisfarm.history.store import History

# Each batch is read while the history is unlocked, and stored in one short transaction. So
# `publish` gets its turn, and an interrupted import has stored whole batches or nothing.
_BATCH_JOBS = 5000
_BATCH_CHARACTERS = 8_000_000


@dataclass
class ImportTally:
    read_by_cluster: Counter[str] = field(default_factory=Counter)
    new: int = 0
    changed: int = 0
    too_old: int = 0


def import_jobs(history: History, jobs: Iterable[JobRecord], keep_since: int = 0) -> ImportTally:
    """Merge the jobs in, but for those that retention would drop again."""
    tally = ImportTally()
    for batch in _batches(jobs):
        tally.read_by_cluster.update(job.cluster for job in batch)
        kept = [job for job in batch if job.latest_time >= keep_since] if keep_since > 0 else batch
        added = history.add(kept, imported=True)
        tally.too_old += len(batch) - len(kept)
        tally.new += added.new
        tally.changed += added.changed
    return tally


def _batches(jobs: Iterable[JobRecord]) -> Iterator[list[JobRecord]]:
    batch, characters = [], 0
    for job in jobs:
        batch.append(job)
        characters += len(job.ccjl or job.clustercockpit or job.name or "") + 64 * len(job.hosts)
        if len(batch) >= _BATCH_JOBS or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    yield batch
