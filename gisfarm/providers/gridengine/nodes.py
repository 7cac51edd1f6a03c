"""Execution hosts, each counted once, and the share that each queue has of them."""

from __future__ import annotations

from collections import Counter, defaultdict
from operator import attrgetter
from typing import NamedTuple

from gisfarm.model import GPUModel, Node, NodeState
from gisfarm.model.queues import NodeShare, tightest
from gisfarm.providers.gridengine.configuration import Configuration, Resource
from gisfarm.providers.gridengine.jobs import Holdings
from gisfarm.providers.gridengine.listing import Instance
from gisfarm.providers.gridengine.quotas import Place, Quota
from gisfarm.providers.gridengine.settings import GPU_MODEL_RESOURCES
from gisfarm.providers.gridengine.values import MEGABYTE, amount, pairs_of, whole

# By qstat's letter, why a queue instance cannot take work.
_UNUSABLE = {
    "u": "unreachable",
    "E": "in an error state",
    "c": "ambiguously configured",
    "o": "orphaned",
    "d": "disabled",
    "s": "suspended",
}
# These pass by themselves. Until then the instance starts no job.
_PAUSED = {
    "a": "over a load threshold",
    "A": "over a suspend threshold",
    "S": "suspended by a superior queue",
    "C": "suspended by its calendar",
    "D": "disabled by its calendar",
}
_SYSTEMS = {"lx": "Linux", "ulx": "Linux", "xlx": "Linux", "sol": "Solaris", "darwin": "macOS"}
_SYSTEMS.update(fbsd="FreeBSD", lx24="Linux", lx26="Linux", linux="Linux")
_ARCHITECTURES = {"amd64": "x86_64", "x64": "x86_64", "x86": "i686", "arm64": "aarch64"}
# No queue has this name.
_FARM = ""


class Hosts(NamedTuple):
    nodes: tuple[Node, ...]
    shares: dict[Place, NodeShare]
    # The shares that are a whole node.
    whole: set[tuple[object, ...]]


def is_usable(instance: Instance) -> bool:
    return _UNUSABLE.keys().isdisjoint(instance.state)


def read_hosts(
    configuration: Configuration,
    instances: list[Instance],
    quotas: list[Quota],
    gpu: Resource | None,
    holdings: Holdings,
    reserved_gpus: Counter[str],
) -> Hosts:
    """`reserved_gpus` are, by host, those of the advance reservations that are active."""
    by_host = defaultdict(list)
    for instance in instances:
        by_host[instance.host].append(instance)
    pooled = [quota for quota in quotas if not quota.is_for_each_user]
    quotas_at = defaultdict(list)
    for number, quota in enumerate(pooled):
        for place in quota.places:
            quotas_at[place].append(number)
    is_on_one_host = [len({host for _, host in quota.places}) == 1 for quota in pooled]
    # What a quota has left is handed out host by host: once for each queue, and once for the farm.
    left = [dict.fromkeys([_FARM, *dict(quota.places)], quota.left) for quota in pooled]
    consumables = [one for one in configuration.resources.values() if one.consumable != "NO"]
    nodes, shares = [], {}
    for name, own in by_host.items():
        numbers = [quotas_at[one.queue, name] for one in own]
        common = set(numbers[0]).intersection(*numbers)
        limit = tightest(*(pooled[n].slots for n in common if is_on_one_host[n]))
        node = _node(configuration, own, limit, holdings)
        free = 0
        for one, binding in zip(own, numbers):
            caps = (pooled[n].slots for n in binding if is_on_one_host[n])
            cpus = min([one.slots, node.cpus or 0, *caps])
            spare = min(_spare(one, consumables, holdings), node.free_cpus or 0)
            for_queue = _take(spare, [left[n] for n in binding], one.queue)
            shares[one.queue, name] = NodeShare(name, is_usable(one), cpus, for_queue, one.used)
            spare = min(spare, (node.free_cpus or 0) - free)
            free += _take(spare, [left[n] for n in binding], _FARM)
        node = node._replace(free_cpus=free)
        if gpu:
            idle_reserved = max(0, reserved_gpus[name] - holdings.reserved_gpus[name])
            node = _with_gpus(node, configuration, own, gpu, idle_reserved)
        nodes.append(node)
    return Hosts(tuple(nodes), shares, set(map(attrgetter(*NodeShare._fields), nodes)))


def _take(wanted: int, accounts: list[dict[str, int]], taker: str) -> int:
    taken = min([wanted, *(account[taker] for account in accounts)])
    for account in accounts:
        account[taker] -= taken
    return taken


def _idle_reserved(instance: Instance, holdings: Holdings) -> int:
    return max(0, instance.reserved - holdings.reserved_slots[instance.queue, instance.host])


def _spare(instance: Instance, consumables: list[Resource], holdings: Holdings) -> int:
    """The slots that jobs which ask for nothing could get, if the host had no other queue."""
    is_paused = not _PAUSED.keys().isdisjoint(instance.state)
    is_taken = holdings.exclusive & {(None, instance.host), (instance.queue, instance.host)}
    if is_paused or is_taken or not is_usable(instance):
        return 0
    spare = instance.slots - instance.used - _idle_reserved(instance, holdings)
    for resource in consumables:
        remainder = amount(instance.remainders.get(resource.name))
        default = amount(resource.default) or 0
        if remainder is None or resource.name == "slots" or resource.relation == "EXCL":
            continue
        if resource.type == "MEMORY" and remainder <= 0:
            return 0
        if default > 0 and remainder < spare * default:
            spare = int(remainder // default)
    return max(0, spare)


def _node(
    configuration: Configuration,
    instances: list[Instance],
    quota: int | None,
    holdings: Holdings,
) -> Node:
    name = instances[0].host
    record = configuration.hosts.get(name, {})
    loads, defined = pairs_of(record.get("load_values")), pairs_of(record.get("complex_values"))
    usable = list(filter(is_usable, instances))
    slots = [one.slots for one in usable or instances]
    limit = tightest(whole(defined.get("slots")), quota)
    if limit is None:
        limit = max(whole(record.get("processors")) or 0, *slots)
    cpus, used = min(sum(slots), limit), sum(one.used for one in instances)
    idle_reserved = sum(_idle_reserved(one, holdings) for one in instances)
    reserved = min(cpus, sum(one.reserved for one in instances))
    state: NodeState | None = None
    if all("u" in one.state for one in instances):
        state = "down"
    elif usable and not used and 0 < cpus == reserved:
        state = "reserved"
    system, _, machine = loads.get("arch", "").partition("-")
    return Node(
        name,
        usable=bool(usable),
        cpus=cpus,
        free_cpus=max(0, cpus - used - idle_reserved),
        memory_mb=whole(loads.get("mem_total"), MEGABYTE) or None,
        architecture=_ARCHITECTURES.get(machine, machine) or None,
        operating_system=_SYSTEMS.get(system, system) or None,
        used_cpus=used,
        told_state=state,
        reason=_reason(instances) if not usable or all(one.state for one in usable) else None,
        reserved_cpus=reserved,
        sockets=whole(loads.get("m_socket")) or None,
    )


def _reason(instances: list[Instance]) -> str | None:
    """Such as `disabled`, or `a.q is disabled; b.q is in an error state`, and qstat's messages."""
    if common := set(instances[0].state).intersection(*(one.state for one in instances)):
        reasons = [_in_words(common)]
    else:
        reasons = [f"{one.queue} is {_in_words(set(one.state))}" for one in instances]
    messages = (text for one in instances if "u" not in one.state for text in one.messages)
    return "; ".join(dict.fromkeys([*reasons, *messages])) or None


def _in_words(letters: set[str]) -> str:
    """An unreachable host is also in alarm, for lack of a load."""
    found = letters - ({"a"} if "u" in letters else set())
    return " and ".join(text for key, text in {**_UNUSABLE, **_PAUSED}.items() if key in found)


def _with_gpus(
    node: Node,
    configuration: Configuration,
    instances: list[Instance],
    gpu: Resource,
    idle_reserved: int,
) -> Node:
    known = [one for one in instances if node.name in configuration.queues.get(one.queue, ())]
    defined = [configuration.defined(one.queue, node.name) for one in known]
    of_host = pairs_of(configuration.hosts.get(node.name, {}).get("complex_values"))
    counts = [whole(one.get(gpu.name)) or 0 for one in defined]
    total = whole(of_host.get(gpu.name)) or max(counts, default=0)
    if not total:
        return node
    left = (whole(one.remainders.get(gpu.name)) or 0 for one in known if is_usable(one))
    # No job gets a GPU without a slot beside it.
    free = max(0, min(total, max(left, default=0)) - idle_reserved) if node.free_cpus else 0
    models = [one[key] for one in defined for key in GPU_MODEL_RESOURCES if key in one]
    named = (GPUModel(models[0], total, free),) if models else ()
    return node._replace(gpus=total, free_gpus=free, gpu_models=named)
