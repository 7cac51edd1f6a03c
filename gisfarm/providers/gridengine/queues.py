"""Cluster queues. A limit is that of the most generous instance, to which a job would go."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gisfarm.model import Queue
from gisfarm.model.farm import NO_USABLE_NODE
from gisfarm.model.queues import NodeShare, either, tightest
from gisfarm.providers.gridengine.access import Guard
from gisfarm.providers.gridengine.configuration import Configuration, Record
from gisfarm.providers.gridengine.jobs import time_limit
from gisfarm.providers.gridengine.listing import Instance
from gisfarm.providers.gridengine.nodes import Hosts, is_usable
from gisfarm.providers.gridengine.quotas import Quota
from gisfarm.providers.gridengine.values import MEGABYTE, items_of, whole

_CPU_LIMITS = ("h_cpu", "s_cpu")
_MEMORY_LIMITS = ("h_vmem", "s_vmem")


def queue_of(
    name: str,
    configuration: Configuration,
    instances: list[Instance],
    hosts: Hosts,
    quotas: list[Quota],
) -> Queue:
    own = configuration.queues.get(name, {})
    settings = list({id(one): one for one in own.values()}.values())
    shares = [hosts.shares[name, one.host] for one in instances]
    places = {(name, host) for host in own}
    binding = [quota for quota in quotas if places and places <= quota.places]
    pooled = tightest(*(quota.slots for quota in binding if not quota.is_for_each_user))
    largest, spans_hosts = _largest_job(configuration, own, shares)
    guards = (Guard.of(configuration, configuration.hosts[host], one) for host, one in own.items())

    def loosest(limit: Callable[[Record], int | None]) -> int | None:
        limits = list(map(limit, settings))
        return None if None in limits else max((one or 0 for one in limits), default=None)

    queue = Queue(
        name,
        node_names=tuple(one.host for one in instances),
        node_shares=tuple(one for one in shares if one not in hosts.whole),
        max_wall_seconds=loosest(time_limit),
        max_cpu_seconds=loosest(lambda one: tightest(*map(whole, map(one.get, _CPU_LIMITS)))),
        max_memory_mb=loosest(
            lambda one: tightest(*(whole(one.get(key), MEGABYTE) for key in _MEMORY_LIMITS))
        ),
        max_running_jobs=pooled,
        max_job_cpus=tightest(largest, *(quota.slots for quota in binding)),
        max_job_nodes=None if spans_hosts else 1,
        access=either([one.access(configuration) for one in dict.fromkeys(guards)] or [()]),
    )
    return _with_status(queue, configuration, instances)


def _largest_job(
    configuration: Configuration, own: dict[str, Record], shares: list[NodeShare]
) -> tuple[int | None, bool]:
    """The slots that the parallel environments allow, and whether one spans hosts.

    None where the nodes alone set the limit.
    """
    cpus = {share.name: share.cpus for share in shares}
    sizes, spans_hosts = [1], False
    for name, record in configuration.parallel_environments.items():
        rule = record["allocation_rule"]
        slots = [cpus[host] for host, one in own.items() if name in items_of(one.get("pe_list"))]
        if each := whole(rule):
            slots = [each for one in slots if one >= each]
        spans_hosts |= bool(slots) and rule != "$pe_slots"
        size = max(slots, default=0) if rule == "$pe_slots" else sum(slots)
        sizes.append(min(size, whole(record.get("slots")) or 0))
    of_nodes = sum(cpus.values()) if spans_hosts else max(cpus.values(), default=0)
    return max(sizes) if max(sizes) < of_nodes or max(sizes) == 1 else None, spans_hosts


def _with_status(queue: Queue, configuration: Configuration, instances: list[Instance]) -> Queue:
    own = configuration.queues.get(queue.name)
    if own is None:
        return replace(queue.refusing("it has been deleted"), dispatches=False)
    if not instances:
        return queue.stopped("it has no hosts")
    forced = {one.name for one in configuration.resources.values() if one.requestable == "FORCED"}
    batch = [host for host, one in own.items() if "BATCH" in one.get("qtype", "BATCH")]
    if not batch and not any(items_of(one.get("pe_list")) for one in own.values()):
        queue = queue.refusing("it takes no batch jobs")
    elif not batch:
        queue = queue.refusing("it takes only parallel jobs")
    elif forced and all(forced & configuration.defined(queue.name, host).keys() for host in batch):
        queue = queue.refusing("it takes only jobs that ask for a certain resource")
    usable = [one for one in instances if is_usable(one) and one.slots]
    if all("d" in one.state for one in instances):
        return queue.stopped("it is disabled")
    if not usable:
        return queue.stopped(NO_USABLE_NODE)
    if all(set(one.state) & set("CD") for one in usable):
        return queue.stopped("its run window is shut")
    return queue
