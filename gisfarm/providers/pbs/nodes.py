"""Turns node records into nodes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

from gisfarm.model import Node
from gisfarm.providers.pbs.output import Attributes, Records, items_of
from gisfarm.providers.pbs.values import count_slots, parse_integer, parse_megabytes

_UNUSABLE = {"down", "offline", "unknown", "state-unknown", "stale", "unresolvable", "maintenance"}
# In any other state, such as job-exclusive or provisioning, a node is given no new job.
_OPEN = {"free", "sleep", "time-shared"}
# A node that sleeps to save power does not answer, and is woken when a job needs it.
_SILENT = {"down", "unknown", "state-unknown"}
_TORQUE_ASLEEP = ("Standby", "Suspend", "Sleep", "Hibernate")
_ARCHITECTURE = re.compile(r"x86_64|amd64|i[3-6]86|aarch64|arm64|ppc64(?:le)?|ia64|s390x|riscv64")
# `0-2,7/31.hub`: the slots may hold commas, and the job's id does not.
_TORQUE_JOB = re.compile(r"(?<![^\s,])([\d,-]+)/[^,\s]+")


def pro_nodes(records: Records) -> tuple[Node, ...]:
    hosts = {name: record.get("resources_available.host") for name, record in records.items()}
    vnodes = Counter(hosts.values())
    # A job's memory may come from any vnode of a host.
    memory_left: Counter[str] = Counter()
    for name, record in records.items():
        if total := parse_megabytes(record.get("resources_available.mem")):
            assigned = parse_megabytes(record.get("resources_assigned.mem")) or 0
            memory_left[hosts[name] or name] += max(0, total - assigned)
    return tuple(
        _pro_node(
            name,
            records[name],
            host if vnodes[host] > 1 else None,
            has_memory=memory_left.get(host or name) != 0,
        )
        for name, host in hosts.items()
    )


def torque_nodes(records: Records, busy_gpus: Collection[str] | None) -> tuple[Node, ...]:
    """`busy_gpus` come from the jobs, so they are None where jobs are hidden."""
    by_host = Counter(gpu.partition("-gpu/")[0] for gpu in busy_gpus or ())
    return tuple(
        _torque_node(name, record, None if busy_gpus is None else by_host[name])
        for name, record in records.items()
    )


def job_ids_on(record: Attributes, *, torque: bool) -> set[str]:
    """Pro lists `31.hub/0, 31.hub/1`, and Torque `0-1/31.hub`."""
    items = (item.split("/") for item in items_of(record.get("jobs")))
    return {parts[1 if torque else 0] for parts in items if len(parts) > 1}


def _pro_node(name: str, record: Attributes, host: str | None, *, has_memory: bool) -> Node:
    usable, taken = _condition(record)
    taken = taken or not has_memory
    used = assigned = _pro_amount(record, "resources_assigned.ncpus")
    if assigned and "resv" in record:
        # What a running reservation holds is assigned too. `jobs` has an item for each CPU.
        used = min(assigned, len(items_of(record.get("jobs"))))
    cpus = _pro_amount(record, "resources_available.ncpus")
    gpus = _pro_amount(record, "resources_available.ngpus") or None
    # `arch` names the operating system, to which some sites add the processor.
    arch = record.get("resources_available.arch", "")
    system = record.get("resources_available.os") or _ARCHITECTURE.sub("", arch).strip("_-")
    return Node(
        name,
        usable,
        cpus,
        _free(cpus, assigned, taken),
        parse_megabytes(record.get("resources_available.mem")),
        gpus,
        _free(gpus, _pro_amount(record, "resources_assigned.ngpus"), taken),
        _architecture(arch),
        _system(system),
        used,
        host,
    )


def _pro_amount(record: Attributes, name: str) -> int | None:
    value = record.get(name, "0")
    # `@vnode` borrows another vnode's resource, which is counted there.
    return 0 if value.startswith("@") else parse_integer(value)


def _torque_node(name: str, record: Attributes, busy_gpus: int | None) -> Node:
    usable, taken = _condition(record)
    status = dict(item.partition("=")[::2] for item in items_of(record.get("status")))
    cpus = parse_integer(record.get("np"))
    gpus = parse_integer(record.get("gpus")) or None
    busy_cpus = sum(map(count_slots, _TORQUE_JOB.findall(record.get("jobs", ""))))
    return Node(
        name,
        usable,
        cpus,
        _free(cpus, busy_cpus, taken),
        parse_megabytes(status.get("physmem")),
        gpus,
        _free(gpus, busy_gpus if busy_cpus else 0, taken),
        _architecture(status.get("uname", "")) or status.get("arch"),
        _system(status.get("opsys", "")),
        busy_cpus,
    )


def _condition(record: Attributes) -> tuple[bool, bool]:
    """Whether a node can take work, and whether all of it is taken."""
    states = set(items_of(record["state"].lower()))
    if "sleep" in states or record.get("power_state") in _TORQUE_ASLEEP:
        states -= _SILENT
    return not states & _UNUSABLE, not states <= _OPEN


def _free(total: int | None, assigned: int | None, taken: bool) -> int | None:
    if total is None or assigned is None:
        return None
    return 0 if taken else max(0, min(total, total - assigned))


def _architecture(text: str) -> str | None:
    found: list[str] = _ARCHITECTURE.findall(text)
    return found[-1] if found else None


def _system(name: str) -> str | None:
    return "Linux" if name == "linux" else name or None
