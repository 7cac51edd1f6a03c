"""A queue's limits as GLUE states them. Clients fill one that is absent with their own guess."""

from __future__ import annotations

from typing import NamedTuple, Optional

from gisfarm.model import Capacity, Queue
from gisfarm.model.queues import tightest

# GLUE's value for a limit that is not set, in any unit.
NO_LIMIT = 999_999_999
# DIRAC takes a CPU limit of so many minutes for hours.
_MISREAD_MINUTES = (12, 24, 36, 48, 168)


class Limits(NamedTuple):
    # NO_LIMIT, or None while the batch system's limits are not all known.
    none: Optional[int]
    wall_seconds: Optional[int]
    default_wall_seconds: Optional[int]
    slot_cpu_seconds: Optional[int]
    default_cpu_seconds: Optional[int]
    job_cpu_seconds: Optional[int]
    running_jobs: Optional[int]
    total_jobs: Optional[int]
    memory_mb: Optional[int]
    virtual_memory_mb: Optional[int]


def limits_of(queue: Queue, capacity: Capacity, knows_rules: bool) -> Limits:
    none = NO_LIMIT if knows_rules else None
    wall = tightest(queue.max_wall_seconds, none)
    default_wall = tightest(queue.default_wall_seconds, wall)
    # One slot cannot compute for longer than its job runs.
    slot_cpu = tightest(queue.max_cpu_seconds, wall)
    if slot_cpu and slot_cpu // 60 in _MISREAD_MINUTES:
        slot_cpu = slot_cpu // 60 * 60 - 1
    # Each job takes a CPU. DIRAC reads this limit as the queue's CPUs.
    cpus = capacity.total_cpus if queue.node_names else None
    memory = tightest(queue.max_memory_mb, capacity.node_memory_mb)
    return Limits(
        none,
        wall,
        default_wall,
        slot_cpu,
        tightest(slot_cpu, default_wall),
        tightest(queue.max_cpu_seconds, none),
        tightest(queue.max_running_jobs, queue.max_total_jobs, cpus, none),
        tightest(queue.max_total_jobs, none),
        memory,
        memory and memory + (queue.swap_mb or 0),
    )
