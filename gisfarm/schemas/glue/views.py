"""The farm as GLUE divides it: queues by VO, and nodes by kind.

A kind of node is an execution environment in GLUE 2.0, and a subcluster in GLUE 1.3.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Optional

from gisfarm.config import Settings
from gisfarm.config.site import BenchmarkSettings
from gisfarm.frozen import replace
from gisfarm.model import Capacity, Farm, JobCounts, Node, Queue, Snapshot
from gisfarm.schemas.glue.limits import Limits, limits_of
from gisfarm.schemas.glue.names import short_hash

_FAMILIES = {"windows": "windows", "darwin": "macosx", "macos": "macosx", "sunos": "solaris"}
# LSF has a host type in place of an architecture. It may name a system, a processor or both.
_HOST_TYPE = re.compile(r"(linux)(?:[_-]|$)(.*)|unknown(?:_auto_detect)?|default", re.IGNORECASE)


class View(NamedTuple):
    queue: Queue
    vo: Optional[str]
    status: str
    capacity: Capacity
    jobs: Optional[JobCounts]
    limits: Limits


def as_offered(snapshot: Snapshot) -> Snapshot:
    """Without the queues that are only watched, and the nodes and jobs that are theirs alone."""
    farm = snapshot.farm
    queues = tuple(queue for queue in farm.queues if queue.is_offered)
    if len(queues) == len(farm.queues):
        return snapshot
    names = {queue.name for queue in queues}
    hosts = {name for queue in queues for name in queue.node_names}
    nodes = tuple(node for node in farm.nodes if node.name in hosts)
    jobs = tuple(job for job in farm.jobs if not names.isdisjoint(job.queues))
    nodes = farm.nodes if len(nodes) == len(farm.nodes) else nodes
    return replace(snapshot, farm=replace(farm, queues=queues, nodes=nodes, jobs=jobs))


def benchmark_of(settings: Settings, jobmanager: str, queue: Queue) -> BenchmarkSettings:
    return settings.jobmanager_named(jobmanager).benchmark_of(queue.name) or settings.glue.benchmark


def views_of(snapshot: Snapshot, queue: Queue) -> list[View]:
    """The whole queue first. GLUE has no status `unknown`, so expired data reads `closed`."""
    farm, status = snapshot.farm, snapshot.status_of(queue).replace("unknown", "closed")
    capacity = farm.capacity(queue)
    limits = limits_of(queue, capacity, farm.knows_rules)
    whole = View(queue, None, status, capacity, farm.job_counts(queue), limits)
    counts = dict(queue.vo_job_counts)
    return [whole, *(whole._replace(vo=vo, jobs=counts.get(vo)) for vo in queue.authorized_vos)]


@dataclass
class Environment:
    """Nodes that are alike, and the queues that use them."""

    # Stays the same while the nodes and the queues' settings do.
    key: str
    architecture: str | None
    operating_system: str | None
    cpus: int | None
    memory_mb: int | None
    applications: tuple[str, ...]
    benchmark: BenchmarkSettings
    gpus: int | None
    gpu_models: tuple[str, ...]
    sockets: int | None
    cpu_model: str | None
    swap_mb: int | None
    nodes: dict[str, Node] = field(default_factory=dict)
    queues: set[str] = field(default_factory=set)

    @property
    def usable_cpus(self) -> int | None:
        return self.cpus and self.cpus * (len(self.nodes) - self.unavailable_nodes)

    @property
    def usable_sockets(self) -> int | None:
        return self.sockets and self.sockets * (len(self.nodes) - self.unavailable_nodes)

    @property
    def virtual_memory_mb(self) -> int | None:
        return self.memory_mb and self.memory_mb + (self.swap_mb or 0)

    @property
    def unavailable_nodes(self) -> int:
        return sum(not node.usable for node in self.nodes.values())

    @property
    def os_name(self) -> str | None:
        return self._os_parts()[0] or None

    @property
    def os_version(self) -> str | None:
        return self._os_parts()[1] or None

    @property
    def os_family(self) -> str | None:
        """Batch systems name a kernel or a distribution, and the list of those has no end."""
        name = (self.operating_system or "").lower()
        if other := re.match(r"aix|solaris|\w*bsd", name):
            return other[0]
        return next((v for k, v in _FAMILIES.items() if k in name), "linux") if name else None

    def _os_parts(self) -> list[str]:
        return [*re.split(r" +(?=\d)", self.operating_system or "", maxsplit=1), ""]


def environments_of(
    snapshot: Snapshot, settings: Settings, queues: Iterable[Queue]
) -> list[Environment]:
    """A node is counted once, unless its queues differ in what they say of it."""
    found: dict[object, Environment] = {}
    software_names: dict[tuple[str, ...], str] = {}
    for queue in sorted(queues, key=lambda queue: queue.name):
        applications = queue.application_environments
        software = software_names.setdefault(applications, queue.name if software_names else "")
        benchmark = benchmark_of(settings, snapshot.name, queue)
        for node in snapshot.farm.nodes_of(queue) or [Node("", False, None, None)]:
            architecture, implied_system = _split(
                _described(node.architecture, queue.architectures)
            )
            system = _described(node.operating_system, queue.operating_systems) or implied_system
            memory_mb = node.memory_mb or queue.max_memory_mb
            # Nodes of one model report slightly different amounts of memory.
            traits = (
                architecture,
                system,
                node.cpus,
                memory_mb and round(memory_mb / 1024),
                software,
            )
            models = tuple(sorted(model.name for model in node.gpu_models))
            hardware = (
                benchmark,
                node.gpus,
                models,
                sockets_of(node, queue),
                queue.cpu_model,
                queue.swap_mb,
            )
            if not (environment := found.get((traits, hardware))):
                known = (architecture, system, node.cpus, memory_mb, applications, *hardware)
                environment = found[traits, hardware] = Environment(short_hash(traits), *known)
            environment.queues.add(queue.name)
            if memory_mb and environment.memory_mb:
                environment.memory_mb = min(memory_mb, environment.memory_mb)
            if node.name:
                environment.nodes[node.name] = node
    # The hardware is part of a key only where it has to be, so that a new score renames nothing.
    keys = Counter(environment.key for environment in found.values())
    for traits_and_hardware, environment in found.items():
        if keys[environment.key] > 1:
            environment.key = short_hash(traits_and_hardware)
    return sorted(found.values(), key=lambda environment: environment.key)


def sockets_of(node: Node, queue: Queue) -> int | None:
    if queue.cpus_per_socket and node.cpus:
        return -(-node.cpus // queue.cpus_per_socket)
    return node.sockets


def usable_sockets(farm: Farm) -> int | None:
    """Of all queues' nodes, each counted once. One unknown term makes it unknown."""
    by_node: dict[str, int | None] = {}
    for queue in farm.queues:
        for node in farm.nodes_of(queue):
            if node.usable and node.cpus != 0 and not by_node.get(node.name):
                by_node[node.name] = sockets_of(node, queue)
    counts = by_node.values()
    return None if None in counts or not farm.nodes else sum(filter(None, counts))


def _split(architecture: str | None) -> tuple[str | None, str | None]:
    """The processor and the system: `ARM64` and `Linux`, from `LINUX_ARM64`."""
    host_type = _HOST_TYPE.fullmatch(architecture or "")
    if not host_type:
        return architecture, None
    return host_type[2] or None, host_type[1] and "Linux"


def _described(by_node: str | None, by_site: tuple[str, ...]) -> str | None:
    return by_site[0] if by_site and by_node not in by_site else by_node
