"""A queue as GLUE shows it: once as a whole, and once for each VO."""

from __future__ import annotations

from typing import NamedTuple, Optional

from gisfarm.model import Capacity, JobCounts, Queue, Snapshot


class View(NamedTuple):
    queue: Queue
    vo: Optional[str]
    status: str
    capacity: Capacity
    jobs: Optional[JobCounts]


def views_of(snapshot: Snapshot, queue: Queue) -> list[View]:
    """The whole queue first. GLUE has no status `unknown`, so expired data reads `closed`."""
    farm, status = snapshot.farm, snapshot.status_of(queue).replace("unknown", "closed")
    whole = View(queue, None, status, farm.capacity(queue), farm.job_counts(queue))
    counts = dict(queue.vo_job_counts)
    return [whole, *(whole._replace(vo=vo, jobs=counts.get(vo)) for vo in queue.authorized_vos)]
