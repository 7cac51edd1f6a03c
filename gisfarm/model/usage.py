"""Sums over nodes and jobs."""

from __future__ import annotations

import re
from typing import NamedTuple, Optional

from gisfarm.model.nodes import GPUModel

_GROUP = re.compile(r"(\d{1,9}) x (\d{1,9}) CPUs?(?:, (\d{1,15}) MB)?(?:, (\d{1,9}) GPUs?)?")


class NodeGroup(NamedTuple):
    """Usable nodes of one size. The figures are each node's; memory that is unknown is 0."""

    nodes: int
    cpus: int
    memory_mb: int
    gpus: int

    def __str__(self) -> str:
        text = f"{self.nodes} x {self.cpus} CPU{'s' * (self.cpus != 1)}"
        text += f", {self.memory_mb} MB" if self.memory_mb else ""
        return text + (f", {self.gpus} GPU{'s' * (self.gpus != 1)}" if self.gpus else "")

    @classmethod
    def parse(cls, text: str) -> NodeGroup | None:
        found = _GROUP.match(text)
        return cls(*map(int, found.groups("0"))) if found else None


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
    total_nodes: Optional[int] = None
    usable_nodes: Optional[int] = None
    # On the nodes that cannot take work, as far as they tell, but for those in planned maintenance.
    lost_cpus: Optional[int] = None
    # Of the usable nodes.
    gpu_models: tuple[GPUModel, ...] = ()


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


def in_service(usable: int | None, used: int | None, free: int | None) -> int:
    """The CPUs or GPUs that use is a share of: usable ones, and those held on draining nodes."""
    return max(usable or 0, (used or 0) + (free or 0))
