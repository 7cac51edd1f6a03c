"""Sums over nodes and jobs."""

from typing import NamedTuple, Optional


class Capacity(NamedTuple):
    """What a set of nodes offers. GPUs are `None` where no node has any."""

    total_cpus: Optional[int]
    free_cpus: Optional[int]
    total_gpus: Optional[int]
    free_gpus: Optional[int]
    # Of the largest node.
    node_memory_mb: Optional[int]
    architectures: tuple[str, ...]
    operating_systems: tuple[str, ...]
    # What jobs hold, on draining nodes too, so it need not be total less free.
    used_cpus: Optional[int] = None
    # Of the largest usable node.
    node_cpus: Optional[int] = None
    # The most that one job can get, by the queue's limits and its usable nodes together.
    max_job_cpus: Optional[int] = None
    max_job_gpus: Optional[int] = None


class JobCounts(NamedTuple):
    """Numbers of jobs, never of slots."""

    running: int = 0
    idle: int = 0
    held: int = 0
    suspended: int = 0
    unknown: int = 0

    @property
    def total(self) -> int:
        return sum(self)
