"""How the jobs of one collection differ from those of the one before."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gisfarm.model.jobs import Job

WALL_CLOCK_LAG_SECONDS = 60
WALL_CLOCK_LAG_FRACTION = 0.05
_WALL = Job._fields.index("wall_seconds")


class JobChanges(NamedTuple):
    """Jobs matched by local id. A changed pair may be a new job that reuses an id."""

    added: Sequence[Job] = ()
    changed: Sequence[tuple[Job, Job]] = ()
    removed: Sequence[Job] = ()


def compare_jobs(before: Sequence[Job], now: Sequence[Job]) -> tuple[tuple[Job, ...], JobChanges]:
    """Return the jobs to publish and the changes that lead to them.

    A job whose wall clock alone has moved, and only a little, is kept as it was, so that a run
    need not rewrite every running job.
    """
    unmatched = {job.local_id: job for job in before}
    current, added, changed = list(now), [], []
    for position, job in enumerate(now):
        old = unmatched.pop(job.local_id, None)
        if old == job:
            continue
        if old is None:
            added.append(job)
        elif _only_wall_clock_lags(old, job):
            current[position] = old
        else:
            changed.append((old, job))
    return tuple(current), JobChanges(added, changed, list(unmatched.values()))


def _only_wall_clock_lags(old: Job, new: Job) -> bool:
    if old.wall_seconds is None or new.wall_seconds is None:
        return False
    allowed = max(WALL_CLOCK_LAG_SECONDS, WALL_CLOCK_LAG_FRACTION * new.wall_seconds)
    return (
        0 <= new.wall_seconds - old.wall_seconds <= allowed
        and new[:_WALL] == old[:_WALL]
        and new[_WALL + 1 :] == old[_WALL + 1 :]
    )
