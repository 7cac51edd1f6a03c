"""A pool's slots, added up to nodes.

A partitionable slot tells both what it has and what its dynamic slots have left of that, so the
dynamic ones are never listed. Nor are backfill slots, which offer the same CPUs again.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Optional

from gisfarm.model import GPUModel, Node, NodeState, Queue
from gisfarm.providers.htcondor.ads import Ad, Listing, number, text
from gisfarm.runner import Runner

SLOT_ATTRIBUTES = (
    *("Name", "Machine", "State", "PartitionableSlot", "Cpus", "TotalSlotCpus", "Memory", "Disk"),
    *("TotalSlotMemory", "GPUs", "TotalSlotGPUs", "GPUs_DeviceName", "CUDADeviceName", "Arch"),
    *("OpSys", "OpSysName", "OpSysMajorVer", "Draining", "DrainReason", "LastDrainStartTime"),
    *("Offline", "IsWakeAble", "Absent", "LastHeardFrom"),
)
_COUNTED = "DynamicSlot =!= true && BackfillSlot =!= true"
# GPUs of several models are described one by one, in attributes that are named after them.
_MIXED_GPUS = "TotalSlotGPUs > 0 && GPUs_DeviceName =?= undefined && CUDADeviceName =?= undefined"
_IN_USE = ("Claimed", "Preempting")
_ON_OFFER = ("Unclaimed", "Backfill")


class Slot(NamedTuple):
    name: str
    machine: str
    cpus: int
    free_cpus: int
    used_cpus: int
    memory_mb: int
    gpus: int
    free_gpus: int
    gpu_models: Sequence[GPUModel]
    architecture: Optional[str]
    operating_system: Optional[str]
    usable: bool = True
    told_state: Optional[NodeState] = None
    reason: Optional[str] = None
    since: Optional[int] = None


class Slots:
    """`constraints` has the constraint on slots of each queue that has one."""

    def __init__(self, runner: Runner, constraints: Mapping[str, str]) -> None:
        def meeting(constraint: str, *attributes: str) -> Listing:
            argv = ["condor_status", "-constraint", f"{_COUNTED} && ({constraint})"]
            return Listing(runner, argv, attributes)

        def names(constraint: str) -> set[str | None]:
            return {text(ad.get("Name")) for ad in meeting(constraint, "Name")}

        listing = meeting("true", *SLOT_ATTRIBUTES)
        absent = Listing(
            runner, ["condor_status", "-absent", "-constraint", _COUNTED], SLOT_ATTRIBUTES
        )
        # JSON has START as an expression, which only HTCondor can evaluate.
        closed = names("START =?= false")
        ads = {text(ad.get("Name")): ad for ad in (*absent, *listing)}
        if None in ads or any(number(ad.get("Cpus")) is None for ad in ads.values()):
            raise listing.command.failure("printed a slot without its name or its CPUs")
        if any(ad.get("TotalSlotGPUs") and not _common_model(ad) for ad in ads.values()):
            for whole in meeting(_MIXED_GPUS):
                ads.get(text(whole.get("Name")), {}).update(gpu_attributes(whole))
        self._members = {queue: names(constraint) for queue, constraint in constraints.items()}
        slots = [_slot(ad, name in closed) for name, ad in ads.items()]
        self._by_node = self._grouped(sorted(slots))
        self.nodes = tuple(_node(name, slots) for name, slots in self._by_node.items())

    def queue(self, name: str) -> Queue:
        """An ordinary job runs in one slot, which may be less than a node."""
        members = self._members.get(name)
        by_node = {
            node: slots
            for node, slots in self._by_node.items()
            if members is None or slots[0].name in members
        }
        usable = [slot for slots in by_node.values() for slot in slots if slot.usable]
        queue = Queue(
            name,
            node_names=tuple(by_node),
            max_job_nodes=1,
            has_own_line=False,
            max_job_cpus=max((slot.cpus for slot in usable), default=None),
            max_job_gpus=max((slot.gpus for slot in usable if slot.gpus), default=None),
            max_memory_mb=max((slot.memory_mb for slot in usable if slot.memory_mb), default=None),
        )
        return queue if by_node else queue.stopped("the collector lists no slot for it")

    def _grouped(self, slots: Iterable[Slot]) -> dict[str, list[Slot]]:
        """A node is a machine or, where its slots serve different queues, a part of one."""
        parts = defaultdict(list)
        for slot in slots:
            queues = tuple(slot.name in members for members in self._members.values())
            parts[slot.machine, queues].append(slot)
        counts = Counter(machine for machine, _ in parts)
        return {
            machine if counts[machine] == 1 else part[0].name: part
            for (machine, _), part in parts.items()
        }


def gpu_attributes(ad: Ad) -> Ad:
    """What a slot's whole ad says of the model of each GPU, and of which are its own and free."""
    described = {
        name: {"DeviceName": value["DeviceName"]}
        for name, value in ad.items()
        if name.startswith("GPUs_") and isinstance(value, dict) and "DeviceName" in value
    }
    return {**described, **{key: ad[key] for key in ("AssignedGPUs", "AvailableGPUs") if key in ad}}


def _slot(ad: Ad, refuses_jobs: bool) -> Slot:
    def count(name: str) -> int:
        return number(ad.get(name)) or 0

    state, cpus = ad.get("State"), count("TotalSlotCpus") or count("Cpus")
    is_on_offer = state in _ON_OFFER and count("Cpus") and 0 not in map(ad.get, ("Memory", "Disk"))
    if ad.get("PartitionableSlot") is True:
        used = max(cpus - count("Cpus"), 0)
    else:
        used = cpus if state in _IN_USE else 0
    gpus = count("TotalSlotGPUs") or count("GPUs")
    free_gpus = min(count("GPUs"), gpus) if is_on_offer else 0
    system = text(ad.get("OpSysName")) or text(ad.get("OpSys"))
    slot = Slot(
        ad["Name"],
        text(ad.get("Machine")) or ad["Name"].rpartition("@")[2],
        cpus,
        min(count("Cpus"), cpus) if is_on_offer else 0,
        used,
        count("TotalSlotMemory") or count("Memory"),
        gpus,
        free_gpus,
        _gpu_models(ad, gpus, free_gpus),
        (text(ad.get("Arch")) or "").lower() or None,
        f"{system} {count('OpSysMajorVer')}" if system and count("OpSysMajorVer") else system,
    )
    closed = slot._replace(usable=False, free_cpus=0, free_gpus=0)
    if ad.get("Absent") is True:
        reason, since = "it has stopped reporting to the collector", count("LastHeardFrom") or None
        return closed._replace(used_cpus=0, told_state="down", reason=reason, since=since)
    if ad.get("Offline") is True:
        if ad.get("IsWakeAble") is True and not refuses_jobs:
            return slot._replace(told_state="asleep")
        return closed._replace(used_cpus=0, reason="it is switched off, and cannot be woken")
    if ad.get("Draining") is True or state == "Drained":
        since = (used and count("LastDrainStartTime")) or None
        return closed._replace(reason=text(ad.get("DrainReason")), since=since)
    if refuses_jobs:
        return closed._replace(reason="START is false")
    return closed._replace(reason="its owner is using it") if state == "Owner" else slot


def _common_model(ad: Ad) -> str | None:
    return text(ad.get("GPUs_DeviceName")) or text(ad.get("CUDADeviceName"))


def _gpu_models(ad: Ad, total: int, free: int) -> list[GPUModel]:
    if common := total and _common_model(ad):
        return [GPUModel(common, total, free)]
    available = re.findall(r"GPUs_\w+", str(ad.get("AvailableGPUs"))) if free else []
    ids = re.findall(r"[^,\s]+", text(ad.get("AssignedGPUs")) or "")
    names = ("GPUs_" + re.sub(r"\W", "_", one) for one in ids)
    return [
        GPUModel(model, 1, int(name in available))
        for name in names
        if isinstance(ad.get(name), dict) and (model := text(ad[name].get("DeviceName")))
    ]


def _node(name: str, slots: Sequence[Slot]) -> Node:
    """Where only some of a machine's slots can take work, it is as large as those."""
    counted = [slot for slot in slots if slot.usable] or slots
    first, gpus = counted[0], sum(slot.gpus for slot in counted)
    totals: Counter[str] = Counter()
    free: Counter[str] = Counter()
    for slot in counted:
        for model in slot.gpu_models:
            totals[model.name] += model.total
            free[model.name] += (model.free or 0) if slot.usable else 0
    return Node(
        name,
        first.usable,
        sum(slot.cpus for slot in counted),
        sum(slot.free_cpus for slot in counted),
        memory_mb=sum(slot.memory_mb for slot in counted) or None,
        gpus=gpus or None,
        free_gpus=sum(slot.free_gpus for slot in counted) if gpus else None,
        architecture=first.architecture,
        operating_system=first.operating_system,
        used_cpus=sum(slot.used_cpus for slot in slots),
        host=None if name == first.machine else first.machine,
        told_state=first.told_state,
        reason=first.reason,
        since=first.since,
        gpu_models=tuple(GPUModel(model, totals[model], free[model]) for model in sorted(totals)),
    )
