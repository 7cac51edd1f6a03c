"""Turns node records into nodes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

from gisfarm.model import GPUModel, Node, NodeState
from gisfarm.providers.pbs.output import Attributes, Records, items_of
from gisfarm.providers.pbs.values import count_slots, parse_instant, parse_integer, parse_megabytes

_UNUSABLE = {"down", "offline", "unknown", "state-unknown", "stale", "unresolvable", "maintenance"}
# In any other state, such as job-exclusive or provisioning, a node is given no new job.
_OPEN = {"free", "sleep", "time-shared"}
# A node that sleeps to save power does not answer, and is woken when a job needs it.
_SILENT = {"down", "unknown", "state-unknown"}
_TORQUE_ASLEEP = ("Standby", "Suspend", "Sleep", "Hibernate")
_ARCHITECTURE = re.compile(r"x86_64|amd64|i[3-6]86|aarch64|arm64|ppc64(?:le)?|ia64|s390x|riscv64")
# PBS Pro has no resource for a GPU's model. Sites define one, mostly under one of these names.
GPU_MODEL_RESOURCES = ("gpu_model", "gpu_type", "gputype", "gpu_name", "accelerator_model")
TORQUE_GPU_MODEL = re.compile(r"gpu_product_name=([^;,]+)")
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
    free_gpus = _free(gpus, _pro_amount(record, "resources_assigned.ngpus"), taken)
    models = [record.get(f"resources_available.{name}", "") for name in GPU_MODEL_RESOURCES]
    return Node(
        name,
        usable,
        cpus,
        _free(cpus, assigned, taken),
        parse_megabytes(record.get("resources_available.mem")),
        gpus,
        free_gpus,
        _architecture(arch),
        _system(system),
        used,
        host,
        _state(record, usable, used, is_booked=used != assigned),
        # The comment on a node that works is no reason for anything.
        reason=None if usable else record.get("comment") or None,
        # It also moves whenever a node fills up, which is no change of state here.
        since=None if usable else parse_instant(record.get("last_state_change_time")),
        gpu_models=_gpu_models(list(filter(None, models))[:1], gpus, free_gpus),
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
    free_gpus = _free(gpus, busy_gpus if busy_cpus else 0, taken)
    models = TORQUE_GPU_MODEL.findall(record.get("gpu_status", ""))
    return Node(
        name,
        usable,
        cpus,
        _free(cpus, busy_cpus, taken),
        parse_megabytes(status.get("physmem")),
        gpus,
        free_gpus,
        _architecture(status.get("uname", "")) or status.get("arch"),
        _system(status.get("opsys", "")),
        busy_cpus,
        told_state=_state(record, usable, busy_cpus, is_booked=False),
        reason=None if usable else record.get("note") or None,
        gpu_models=_gpu_models(models, gpus, free_gpus),
    )


def _gpu_models(names: list[str], gpus: int | None, free: int | None) -> tuple[GPUModel, ...]:
    """PBS counts a node's GPUs together, so only a node with one model has any."""
    return (GPUModel(names[0], gpus, free),) if gpus and len(set(names)) == 1 else ()


def _state(
    record: Attributes, usable: bool, used_cpus: int | None, *, is_booked: bool
) -> NodeState | None:
    """None where the node's CPUs tell it."""
    states = set(items_of(record["state"].lower()))
    if not usable:
        if states & {"down", "stale", "unresolvable"} and not _is_asleep(record, states):
            return "down"
        return None if states & {"offline", "maintenance"} else "unknown"
    if used_cpus:
        return None
    if is_booked or states & {"resv-exclusive", "reserve"}:
        return "reserved"
    return "asleep" if _is_asleep(record, states) else None


def _is_asleep(record: Attributes, states: set[str]) -> bool:
    return "sleep" in states or record.get("power_state") in _TORQUE_ASLEEP


def _condition(record: Attributes) -> tuple[bool, bool]:
    """Whether a node can take work, and whether all of it is taken."""
    states = set(items_of(record["state"].lower()))
    if _is_asleep(record, states):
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
