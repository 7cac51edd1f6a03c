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
