"""Whether a queue would take a job at all: from this user, and of this size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Optional

from gisfarm.directory.reader import PublishedQueue
from gisfarm.matching.request import Size
from gisfarm.model import NodeGroup
from gisfarm.model.queues import tightest
from gisfarm.model.routes import Route

Authorization = Literal["open", "granted", "not checked"]

# What is read of every queue, for the checks here.
CHECKED = {
    *("farmRestricted", "farmAuthorizedVO", "farmAuthorizedUserCount", "farmQueueStatusInfo"),
    *("farmTotalCPUs", "farmTotalGPUs", "farmTotalJobs", "farmMaxTotalJobs", "farmMaxRunningJobs"),
    *("farmMaxJobCPUs", "farmMaxJobGPUs", "farmMaxJobNodes", "farmMaxCPUsPerNode"),
    *("farmMinJobCPUs", "farmMinJobGPUs", "farmMinWallClockTime", "farmMinMemoryMB"),
    *("farmNodeGroup", "farmNodeMemoryMB", "farmOffered", "farmRoute"),
}


@dataclass(frozen=True)
class Reason:
    clause: str
    # What the queue has instead.
    found: str


class Admission(NamedTuple):
    # None is a refusal.
    authorization: Optional[Authorization]
    reason: str = ""


class Gatekeeper:
    def __init__(
        self, queues: Sequence[PublishedQueue], vo: str | None, subject: str | None
    ) -> None:
        self._vo, self._subject = vo, subject
        # The others go by subjects alone, so a VO tells nothing there.
        self._naming_vos = {_home(queue) for queue in queues if queue.authorized_vos}

    def admission(self, queue: PublishedQueue) -> Admission:
        vo, subject, vos = self._vo, self._subject, queue.authorized_vos
        if not queue.is_restricted:
            return Admission("open")
        if queue.lists_subject or (vo and vo.lower() in map(str.lower, vos)):
            return Admission("granted")
        has_subjects = queue.subject_count != 0
        if not vos and queue.subject_count is None and queue.lists_subject is None:
            return Admission("not checked", "only some local accounts may submit")
        if not vos and not has_subjects:
            return Admission(None, "admits no VO and no subject")
        if not vo and not subject:
            return Admission("not checked", "neither a VO nor a subject was given")
        if subject and has_subjects and queue.lists_subject is None:
            return Admission("not checked", "the directory withholds the authorized subjects")
        if not subject and _home(queue) not in self._naming_vos:
            return Admission("not checked", "they admit by subject, and none was given")
        refused = " or ".join(filter(None, [vo and f"the VO {vo}", subject and "this subject"]))
        return Admission(None, f"does not admit {refused}: its VOs are {', '.join(vos) or 'none'}")


def _home(queue: PublishedQueue) -> tuple[str, str]:
    return queue.site, queue.jobmanager.id


def refusals(queue: PublishedQueue, size: Size) -> Iterator[Reason]:
    """Why the queue would refuse the job or never start it, whatever its Requirements say."""
    if not queue.offered:
        yield Reason("other.farmOffered", "the site does not offer it to the grid")
    if queue.max_running_jobs == 0:
        yield Reason("other.farmMaxRunningJobs > 0", "farmMaxRunningJobs is 0")
    if queue.max_total_jobs is not None and (queue.total_jobs or 0) >= queue.max_total_jobs:
        found = f"it is full: farmMaxTotalJobs is {queue.max_total_jobs}"
        yield Reason("other.farmTotalJobs < other.farmMaxTotalJobs", found)
    # Time and memory that a job does not state get the queue's defaults.
    for name, least, asked in (
        ("farmMinJobCPUs", queue.min_job_cpus, size.cpus or 1),
        ("farmMinJobGPUs", queue.min_job_gpus, size.gpus),
        ("farmMinWallClockTime", queue.min_wall_seconds, size.wall_seconds or None),
        ("farmMinMemoryMB", queue.min_memory_mb, size.memory_mb or None),
    ):
        if least and asked is not None and asked < least:
            yield Reason(f"other.{name} <= {asked}", f"{name} is {least}")
    # What the queue's totals rule out is told by the request's own clauses.
    if queue.total_cpus == 0 and not size.cpus:
        yield Reason("other.farmTotalCPUs >= 1", "farmTotalCPUs is 0")
    elif (
        size.cpus <= (queue.total_cpus or 0)
        and size.gpus <= (queue.total_gpus or 0)
        and size.memory_mb <= (queue.node_memory_mb or size.memory_mb)
    ):
        yield from (
            list(_limits_passed(queue, size))
            or list(_lack_of_nodes(queue, size))
            or _lack_of_route(queue, size)
        )


def _limits_passed(queue: PublishedQueue, size: Size) -> Iterator[Reason]:
    for name, most, asked in (
        ("farmMaxJobCPUs", queue.max_job_cpus, size.cpus or 1),
        ("farmMaxJobGPUs", queue.max_job_gpus, size.gpus),
        ("farmMaxJobNodes", queue.max_job_nodes, size.nodes),
        ("farmMaxCPUsPerNode", queue.max_cpus_per_node, size.cpus_per_node),
    ):
        if most is not None and asked > most:
            yield Reason(f"other.{name} >= {asked}", f"{name} is {most}")


def _lack_of_nodes(queue: PublishedQueue, size: Size) -> Iterator[Reason]:
    """Each need may be met by some node, and yet no set of nodes meets them all."""
    groups = list(filter(None, map(NodeGroup.parse, queue.node_groups)))
    if groups and not has_nodes_for(queue, size, groups):
        shown = "; ".join(map(str, groups[:5])) + "; ..." * (len(groups) > 5)
        yield Reason(f"nodes for {size}", f"its usable nodes are {shown}")


def _lack_of_route(queue: PublishedQueue, size: Size) -> Iterator[Reason]:
    """A routing queue's limits are its destinations' loosest, but one must take the whole job."""

    def takes(route: Route) -> bool:
        stated = (
            (route.nodes, size.nodes),
            (route.memory_mb, size.memory_mb),
            (route.wall_seconds, size.wall_seconds),
        )
        return (
            route.cpus.holds(size.cpus or 1)
            and route.gpus.holds(size.gpus)
            and all(limits.holds(asked) for limits, asked in stated if asked)
        )

    if queue.routes and not any(map(takes, map(Route.parse, queue.routes))):
        shown = "; ".join(queue.routes[:5]) + "; ..." * (len(queue.routes) > 5)
        yield Reason("a destination that takes the job", f"its routes take {shown}")


def has_nodes_for(queue: PublishedQueue, size: Size, groups: Sequence[NodeGroup]) -> bool:
    """Whether the job fits on these nodes, within the queue's limits."""
    suitable = [
        one._replace(cpus=min(one.cpus, queue.max_cpus_per_node or one.cpus))
        for one in groups
        if one.cpus >= size.cpus_per_node
        and (one.memory_mb or size.memory_mb) >= size.memory_mb
        and (one.gpus or not size.gpus)
    ]
    # A job that asks for GPUs has one at least on each of its nodes.
    most_nodes = size.nodes or tightest(queue.max_job_nodes, size.gpus or None)
    widest = sorted(suitable, key=lambda one: (one.cpus, one.gpus), reverse=True)
    choices = (_offered(order, most_nodes) for order in (widest, _gpus_first(widest, size.gpus)))
    return any(
        nodes >= (size.nodes or 1) and cpus >= size.cpus and gpus >= size.gpus
        for nodes, cpus, gpus in choices
    )


def _gpus_first(groups: Sequence[NodeGroup], gpus: int) -> list[NodeGroup]:
    """The same nodes, with the fewest that have so many GPUs moved to the front."""
    front, rest = [], list(groups)
    for at, group in sorted(enumerate(groups), key=lambda pair: -pair[1].gpus):
        if gpus > 0 and group.gpus:
            taken = min(group.nodes, math.ceil(gpus / group.gpus))
            front.append(group._replace(nodes=taken))
            rest[at] = group._replace(nodes=group.nodes - taken)
            gpus -= taken * group.gpus
    return front + rest


def _offered(groups: Sequence[NodeGroup], most_nodes: int | None) -> tuple[int, int, int]:
    """The nodes, CPUs and GPUs that a job gets from the first nodes of these."""
    nodes = cpus = gpus = 0
    for group in groups:
        taken = min(group.nodes, most_nodes - nodes) if most_nodes else group.nodes
        nodes, cpus, gpus = nodes + taken, cpus + taken * group.cpus, gpus + taken * group.gpus
    return nodes, cpus, gpus
