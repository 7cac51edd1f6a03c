"""Queues: their status, limits and nodes, and where the routing ones lead."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal

from gisfarm.model import AccessList, Farm, Node, Queue
from gisfarm.model.queues import Access, either, tightest, ways_in
from gisfarm.model.routes import Range, Route
from gisfarm.providers.pbs.output import Attributes, Records, is_true, items_of
from gisfarm.providers.pbs.values import (
    PRO_WORD_BYTES,
    TORQUE_WORD_BYTES,
    parse_duration,
    parse_integer,
    parse_megabytes,
    short_host,
)

NEEDNODES = "resources_default.neednodes"
# The entries of a limit that name nobody: the total, and that of each user, group or project.
COMMON_LIMIT = re.compile(r"\[\s*(o:PBS_ALL|[ugp]:PBS_GENERIC)\s*=\s*(\w{1,24})\s*\]")
_DEFAULT_CHUNK = "default_chunk."
_DEFAULT_PARTITION = "pbs-default"
_RESERVATION_NAME = re.compile(r"[RSM]\d+")
# What a job is to Torque unless its owner says otherwise.
_ORDINARY_TYPES = ("batch", "rerunable", "fault_intolerant")
_MAXIMA = ("max_wall_seconds", "max_cpu_seconds", "max_memory_mb", "max_job_nodes")
_MINIMA = ("min_job_cpus", "min_job_gpus", "min_wall_seconds", "min_memory_mb")

_SIGNS = ("+", "-")


def is_routing(record: Attributes) -> bool:
    return record.get("queue_type", "").lower().startswith("r")


def queue_from(name: str, record: Attributes, server: Attributes, *, torque: bool) -> Queue:
    """A queue without its nodes and windows."""
    inherited, get, routes = {**server, **record}, record.get, is_routing(record)
    size = partial(parse_megabytes, word_bytes=TORQUE_WORD_BYTES if torque else PRO_WORD_BYTES)
    most = partial(_most_for_a_job, record, server)
    # Pro sums a request into `ncpus`, and Torque into `procct`. Each node gives a CPU at least.
    cpus = ("ncpus", "procct", "procs")
    queue = Queue(
        name,
        priority=parse_integer(get("Priority")),
        max_wall_seconds=parse_duration(inherited.get("resources_max.walltime")),
        default_wall_seconds=parse_duration(inherited.get("resources_default.walltime")),
        max_cpu_seconds=parse_duration(inherited.get("resources_max.cput")),
        max_running_jobs=_job_limit(record, "max_run", "max_running"),
        max_total_jobs=_job_limit(record, "max_queued", "max_queuable"),
        max_memory_mb=most("mem", size),
        max_job_cpus=tightest(*map(most, cpus)),
        max_job_gpus=most("ngpus"),
        max_job_nodes=tightest(most("nodect"), most("nodes")),
        min_job_cpus=_highest(parse_integer(get(f"resources_min.{n}")) for n in (*cpus, "nodect")),
        min_job_gpus=parse_integer(get("resources_min.ngpus")) or None,
        min_wall_seconds=parse_duration(get("resources_min.walltime")) or None,
        min_memory_mb=size(get("resources_min.mem")) or None,
        access=torque_access(record, server, routes=routes)
        if torque
        else pro_access(record, server),
    )
    return _with_status(queue, record, server)


def _with_status(queue: Queue, record: Attributes, server: Attributes) -> Queue:
    if not is_true(record.get("enabled")):
        queue = queue.refusing("it is disabled")
    if is_true(record.get("from_route_only")):
        queue = queue.refusing("it takes jobs only from a routing queue")
    for kind in () if is_routing(record) else items_of(record.get("disallowed_types")):
        if kind in _ORDINARY_TYPES:
            queue = queue.refusing(f"it takes no {kind} jobs")
    if queue.max_total_jobs == 0:
        queue = queue.refusing("its limit on jobs is 0")
    if not is_true(record.get("started")):
        queue = queue.stopped("it is stopped")
    if not (is_routing(record) or partition_of(record) or _schedules(server)):
        queue = queue.stopped("the server's scheduling is off")
    if queue.max_running_jobs == 0:
        queue = queue.stopped("its limit on running jobs is 0")
    return queue


def _schedules(server: Attributes) -> bool:
    if "scheduling" in server:
        return is_true(server["scheduling"])
    return server["server_state"] != "Idle"


def _job_limit(record: Attributes, new_style: str, old_style: str) -> int | None:
    overall = dict(COMMON_LIMIT.findall(record.get(new_style, ""))).get("o:PBS_ALL")
    limit = parse_integer(overall or record.get(old_style))
    return None if limit is None or limit < 0 else limit


def _most_for_a_job(
    queue: Attributes,
    server: Attributes,
    resource: str,
    parse: Callable[[str | None], int | None] = parse_integer,
) -> int | None:
    """The limit on one job, and the limits on many jobs together, which one alone must fit."""
    key = f"resources_max.{resource}"
    limits = [queue.get(key, server.get(key))]
    for record in (queue, server):
        for name in ("max_run_res", "max_queued_res"):
            limits += dict(COMMON_LIMIT.findall(record.get(f"{name}.{resource}", ""))).values()
        limits += (record.get(f"{name}.{resource}") for name in ("max_user_res", "max_group_res"))
        limits.append(record.get(f"resources_available.{resource}"))
    return tightest(*(limit for limit in map(parse, limits) if limit is not None and limit >= 0))


def _highest(limits: Iterable[int | None]) -> int | None:
    return max(filter(None, limits), default=None)


def with_routes(
    queues: Sequence[Queue], records: Records, nodes: tuple[Node, ...], server_name: str
) -> tuple[Queue, ...]:
    """Give each routing queue what its destinations offer."""
    by_name = {queue.name: queue for queue in queues}

    def local(destination: str) -> str | None:
        name, _, server = destination.partition("@")
        return name if short_host(server or server_name) == short_host(server_name) else None

    @cache
    def resolved(name: str) -> Queue:
        if not is_routing(records[name]):
            return by_name[name]
        under_way.add(name)
        names = list(map(local, items_of(records[name].get("route_destinations"))))
        enabled = [n for n in names if n in records and is_true(records[n].get("enabled"))]
        destinations = tuple(resolved(n) for n in enabled if n not in under_way)
        under_way.remove(name)
        farm = Farm("pbs", queues=destinations, nodes=nodes)
        return _routed(by_name[name], farm, leads_elsewhere=None in names)

    under_way: set[str] = set()
    return tuple(map(resolved, by_name))


def _routed(queue: Queue, destinations: Farm, *, leads_elsewhere: bool) -> Queue:
    """A job must suit the routing queue and one destination. Another server's tell nothing."""
    others = destinations.queues
    names = dict.fromkeys(name for other in others for name in other.node_names)
    ends = dict.fromkeys(name for other in others for name in other.routes_to or [other.name])
    queue = replace(queue, node_names=tuple(names), routes_to=tuple(ends))
    if leads_elsewhere:
        return queue
    if not any(other.dispatches for other in others):
        queue = queue.stopped("none of its destinations takes and starts jobs")
    if not others:
        return queue
    capacities = list(map(destinations.capacity, others))
    maxima = {name: [getattr(other, name) for other in others] for name in _MAXIMA}
    maxima["max_job_cpus"] = [one.max_job_cpus if one.total_cpus != 0 else 0 for one in capacities]
    if any(one.total_gpus for one in capacities):
        maxima["max_job_gpus"] = [one.max_job_gpus or 0 for one in capacities]
    limits: dict[str, Any] = {
        name: tightest(getattr(queue, name), None if None in values else max(values))
        for name, values in maxima.items()
    }
    for name in _MINIMA:
        lowest = min(getattr(other, name) or 0 for other in others)
        limits[name] = _highest([getattr(queue, name), lowest])
    ways = (way for other in others for way in ways_in(other.access))
    access = either(tuple(dict.fromkeys(queue.access + way)) for way in ways)
    routes = dict.fromkeys(route for other in others for route in _routes(other, destinations))
    return replace(queue, access=access, routes=tuple(routes) if len(routes) > 1 else (), **limits)


def _routes(queue: Queue, farm: Farm) -> list[Route]:
    """What a destination takes, itself or by each of its own destinations."""
    capacity = farm.capacity(queue)
    own = Route(
        Range(queue.min_job_cpus or 0, 0 if capacity.total_cpus == 0 else capacity.max_job_cpus),
        Range(queue.min_job_gpus or 0, capacity.max_job_gpus or 0),
        Range(0, queue.max_job_nodes),
        Range(queue.min_memory_mb or 0, tightest(queue.max_memory_mb, capacity.node_memory_mb)),
        Range(queue.min_wall_seconds or 0, queue.max_wall_seconds),
    )
    return [own.within(further) for further in queue.routes] or [own]


def is_reservation(name: str, queue: Attributes, nodes: Records) -> bool:
    """Whether Pro made this queue. Those have an access list; a queue called M40 need not."""
    return bool(_RESERVATION_NAME.fullmatch(name)) and (
        is_true(queue.get("acl_user_enable")) or bool(_reserved_for(name, nodes))
    )


def _reserved_for(name: str, nodes: Records) -> tuple[str, ...]:
    return tuple(
        node_name
        for node_name, node in nodes.items()
        if name in (item.partition(".")[0] for item in items_of(node.get("resv")))
    )


def torque_placement(neednodes: str, nodes: Records) -> tuple[str, ...]:
    """The nodes that fit any part of a request such as `grid` or `1:ppn=2:grid:fast+wn07`."""
    parts = [
        {word for word in re.split("[:,]", part) if word and not word.isdigit() and "=" not in word}
        for part in "".join(neednodes.partition("#")[0].split()).split("+")
    ]
    return tuple(
        name
        for name, node in nodes.items()
        if any(needed <= {name, *items_of(node.get("properties"))} for needed in parts)
    )


def pro_placement(
    name: str, queue: Attributes, server: Attributes, nodes: Records
) -> tuple[str, ...]:
    if is_reservation(name, queue, nodes):
        return _reserved_for(name, nodes) if is_true(queue.get("started")) else ()
    own = {key: node for key, node in nodes.items() if node.get("queue") == name}
    candidates = own or {
        key: node
        for key, node in nodes.items()
        if not node.get("queue") and partition_of(node) == partition_of(queue)
    }
    for resource, wanted in _selectors({**server, **queue}, nodes).items():
        candidates = {
            key: node for key, node in candidates.items() if _offers(node.get(resource), wanted)
        }
    return tuple(candidates)


def partition_of(record: Attributes) -> str | None:
    """The partition of a queue or vnode that has a scheduler of its own."""
    partition = record.get("partition")
    return None if partition == _DEFAULT_PARTITION else partition


def is_amount(value: str) -> bool:
    """Whether a resource's value is a number or a size, which jobs consume rather than match."""
    return parse_megabytes(value) is not None


def _selectors(defaults: Attributes, nodes: Records) -> dict[str, str]:
    """What every chunk asks of a vnode by default, such as a value in `Qlist`."""
    asked = {
        f"resources_available.{key[len(_DEFAULT_CHUNK) :]}": value
        for key, value in defaults.items()
        if key.startswith(_DEFAULT_CHUNK) and not is_amount(value)
    }
    return {key: value for key, value in asked.items() if any(key in n for n in nodes.values())}


def _offers(available: str | None, wanted: str) -> bool:
    if wanted in ("True", "False"):
        return is_true(available) == is_true(wanted)
    return wanted in items_of(available)


def pro_access(queue: Attributes, server: Attributes) -> Access:
    groups = tuple(one._replace(groups="first") for one in _lists("group", queue))
    return (*_lists("user", server), *_lists("user", queue), *groups)


def torque_access(queue: Attributes, server: Attributes, *, routes: bool) -> Access:
    inherited = {**server, **queue}
    by_user = _lists("user", queue)
    # A job gets its group only on entering an execution queue.
    by_group = () if routes else _lists("group", queue)
    if not by_group:
        return (*_lists("user", server), *by_user)
    groups = [by_group[0]._replace(groups="primary")]
    if is_true(inherited.get("acl_group_sloppy")):
        # The user's other groups are compared with the entries as they are written.
        plain = (name for name in items_of(queue.get("acl_groups")) if not name.startswith(_SIGNS))
        groups.append(AccessList("group", tuple((True, name) for name in plain)))
    if by_user and is_true(inherited.get("acl_logic_or")):
        ways = [by_user, *((one,) for one in groups)]
    else:
        ways = [(*by_user, one) for one in groups]
    return (*_lists("user", server), *either(ways))


def _lists(kind: Literal["user", "group"], record: Attributes) -> Access:
    """The record's list of this kind, if it is enabled: `alice`, `-bob@*.example.org`, `+`."""
    if not is_true(record.get(f"acl_{kind}_enable")):
        return ()
    entries = items_of(record.get(f"acl_{kind}s"))
    rules = [
        (not entry.startswith("-"), entry.lstrip("+-").partition("@")[0] or "*")
        for entry in entries
        if entry not in _SIGNS
    ]
    # A lone sign, wherever it stands, is the answer for those whom no entry names.
    if [entry for entry in entries if entry in _SIGNS][-1:] == ["+"]:
        rules.append((True, "*"))
    return (AccessList(kind, tuple(rules)),)
