"""Nodes, from `scontrol show node`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from gisfarm.model import GPUModel, Node, NodeState
from gisfarm.providers.slurm.commands import records, unreadable
from gisfarm.providers.slurm.values import (
    gpus_in_resources,
    parse_count,
    parse_hosts,
    parse_instant,
    parse_megabytes,
    parse_resources,
    parse_text,
)
from gisfarm.runner import Command

NODE_KEYS = (
    *("NodeName", "Arch", "CPUAlloc", "CPUEfctv", "CPUTot", "Gres", "GresUsed", "OS"),
    *("RealMemory", "AllocMem", "MemSpecLimit", "State", "Owner", "MCS_label"),
    *("CfgTRES", "AllocTRES", "Sockets"),
)
NO_NODES = "No nodes in the system"
_PAIR = re.compile(rf" ({'|'.join(NODE_KEYS)})=([^ ]*)")
# These come last and hold free text, which may look like keys.
_FREE_TEXT = re.compile(r" (?:Reason|Comment|Extra)=")
_AFTER_REASON = re.compile(r" (?:Comment|Extra|InstanceId|InstanceType|ReservationName|TLS\w+)=")
# Who gave a reason, and when, follows its first line.
_STAMP = re.compile(r" \[\S{0,256}@([^\s@\]]+)\](?=  | [A-Z]\w+=| ?$)")
_WORKING_STATES = {"IDLE", "MIXED", "ALLOCATED", "COMPLETING", "RESERVED", "PLANNED", "BLOCKED"}
_CLOSED = re.compile(r"DRAIN|FAIL|MAINT|INVALID|REBOOT_ISSUED|[$^]")
_SILENT = re.compile(r"NOT_RESPONDING|\*")
# A node that sleeps to save power, or is waking, does not respond either, and yet takes work.
_SAVING_POWER = re.compile(r"POWERING_|POWERED_DOWN|POWER(?!_)|[~#%]")
# BLOCKED is kept empty for an exclusive job nearby. A node cannot wake before it is fully down.
_NOTHING_FREE = re.compile(r"^ALLOCATED|BLOCKED|POWERING_DOWN|%")
_GRES = re.compile(r"(?:^|,)(gpu|shard|mps)((?::(?:\(null\)|[^,(:]*))*)(?:\(([^)]*)\))?(?=[,(]|$)")

# What scontrol printed of one node.
Pairs = dict[str, str]


class Reserved(NamedTuple):
    """A node's CPUs in active reservations, and those of them that jobs hold."""

    cpus: int = 0
    allocated: int = 0


def read_nodes(command: Command) -> dict[str, Pairs]:
    nodes: dict[str, Pairs] = {}
    last_node = ""
    answered = False
    for line in records(command):
        pairs = node_pairs(line)
        if "State" in pairs and "CPUTot" in pairs:
            pairs["State"] = pairs["State"].upper()
            nodes.setdefault(pairs["NodeName"], pairs)
            answered, last_node = True, line
        elif line == NO_NODES:
            answered = True
        elif line.strip() and not _FREE_TEXT.search(last_node):
            raise unreadable(command, line)
    if not answered:
        raise command.failure("printed nothing")
    return nodes


def node_pairs(line: str) -> Pairs:
    """The first word of each value in NODE_KEYS, and the reason; nothing if no node begins here."""
    if not line.startswith("NodeName="):
        return {}
    text = _FREE_TEXT.search(line)
    pairs = dict(_PAIR.findall(" " + line[: text.start() if text else None]))
    if text and text[0] == " Reason=":
        *stamped, rest = _STAMP.split(line[text.end() :], maxsplit=1)
        first_line, pairs["ReasonTime"] = stamped or ("", "")
        pairs["Reason"] = " ".join((first_line + _AFTER_REASON.split(rest)[0]).split())
    return pairs


def cpus_of(pairs: Pairs) -> int | None:
    """Without those that are kept for the system."""
    return parse_count(pairs.get("CPUEfctv", pairs["CPUTot"]))


def build_node(pairs: Pairs, reserved: Reserved, allocates_memory: bool) -> Node:
    cpus, allocated = cpus_of(pairs), parse_count(pairs.get("CPUAlloc", ""))
    memory_mb = parse_count(pairs.get("RealMemory", ""))
    has_memory_left = True
    if memory_mb and allocates_memory:
        memory_mb -= parse_count(pairs.get("MemSpecLimit", "")) or 0
        has_memory_left = (parse_count(pairs.get("AllocMem", "")) or 0) < memory_mb
    # A node may be held for one user, or for one security label.
    is_held = parse_text(pairs.get("Owner", "")) or parse_text(pairs.get("MCS_label", ""))
    usable, is_full = _condition(pairs["State"])
    if is_full or is_held or not has_memory_left:
        free_cpus: int | None = 0
    else:
        free_cpus = _left(_left(cpus, max(0, reserved.cpus - reserved.allocated)), allocated or 0)
        free_cpus = None if free_cpus and allocated is None else free_cpus
    gpus = _count_gpus(pairs.get("Gres", ""))
    # No job gets a GPU without a CPU beside it.
    free_gpus = None if not gpus else 0 if free_cpus == 0 else _left(gpus, _used_gpus(pairs))
    state = _told_state(pairs["State"], bool(allocated))
    is_future = pairs["State"].startswith("FUTURE")
    implied_reason = "maintenance" if state == "reserved" else "FUTURE" if is_future else None
    return Node(
        name=pairs["NodeName"],
        usable=usable,
        # One that is not there yet has no CPUs to lose.
        cpus=None if is_future else cpus,
        free_cpus=free_cpus,
        # Slurm says 1 where slurm.conf does not tell.
        memory_mb=memory_mb if memory_mb and memory_mb > 1 else None,
        gpus=gpus or None,
        free_gpus=free_gpus,
        architecture=parse_text(pairs.get("Arch", "")),
        operating_system=parse_text(pairs.get("OS", "")),
        used_cpus=allocated,
        told_state=state,
        reason=pairs.get("Reason") or (None if usable else implied_reason),
        since=None if usable else parse_instant(pairs.get("ReasonTime", "")),
        gpu_models=_gpu_models(pairs["Gres"], pairs.get("GresUsed", ""), free_gpus) if gpus else (),
        reserved_cpus=reserved.cpus,
        sockets=parse_count(pairs.get("Sockets", "")),
    )


def unlisted_names(
    partitions: Iterable[Mapping[str, str]], nodes: Mapping[str, Pairs]
) -> list[str]:
    """The nodes that a partition counts and scontrol does not show."""
    host_lists = dict.fromkeys(one["Nodes"] for one in partitions if one["TotalCPUs"])
    return [name for hosts in host_lists for name in parse_hosts(hosts) if name not in nodes]


def with_sleeping_nodes(
    partitions: Iterable[Mapping[str, str]], listed: Mapping[str, Pairs]
) -> dict[str, Pairs]:
    """Add the cloud nodes that Slurm 22.05 hides while they sleep.

    They share what a partition's totals have over its known nodes. Small partitions go first,
    since their nodes are the most likely to be alike.
    """
    nodes = dict(listed)
    counted = ((parse_hosts(one["Nodes"]), one) for one in partitions if one["TotalCPUs"])
    for names, partition in sorted(counted, key=lambda pair: len(pair[0])):
        known = [nodes[name] for name in names if name in nodes]
        hidden = [name for name in names if name not in nodes]
        resources = parse_resources(partition["TRES"])
        cpus = parse_count(partition["TotalCPUs"]) or 0
        cpus -= sum(parse_count(one["CPUTot"]) or 0 for one in known)
        megabytes = parse_megabytes(resources.get("mem", "")) or 0
        megabytes -= sum(parse_count(one.get("RealMemory", "")) or 0 for one in known)
        gpus = gpus_in_resources(partition["TRES"]) or 0
        gpus -= sum(_count_gpus(one.get("Gres", "")) for one in known)
        for position, name in enumerate(hidden):
            cpu_share, memory_share, gpu_share = (
                (max(0, total) + position) // len(hidden) for total in (cpus, megabytes, gpus)
            )
            nodes[name] = node_pairs(
                f"NodeName={name} CPUAlloc=0 CPUTot={cpu_share} RealMemory={memory_share} "
                f"Gres=gpu:{gpu_share} State=IDLE+CLOUD+POWERED_DOWN"
            )
    return nodes


def _left(total: int | None, used: int | None) -> int | None:
    return None if total is None or used is None else max(0, total - used)


@lru_cache(maxsize=256)
def _condition(state: str) -> tuple[bool, bool]:
    """Whether a node in this state can take work, and whether it has nothing free all the same."""
    is_lost = _SILENT.search(state) and not _SAVING_POWER.search(state)
    works = re.split(r"\W", state)[0] in _WORKING_STATES and not _CLOSED.search(state)
    return works and not is_lost, bool(_NOTHING_FREE.search(state))


@lru_cache(maxsize=256)
def _told_state(state: str, has_jobs: bool) -> NodeState | None:
    """None where the node's CPUs tell it."""
    has_jobs = has_jobs or "COMPLETING" in state
    if _condition(state)[0]:
        if has_jobs:
            return "busy"
        return (
            "reserved" if "RESERVED" in state else "asleep" if _SAVING_POWER.search(state) else None
        )
    if state.startswith("FUTURE"):
        return "offline"
    if state.startswith("UNKNOWN") and "DRAIN" not in state:
        return "unknown"
    if state.startswith("DOWN") or (_SILENT.search(state) and not _SAVING_POWER.search(state)):
        return "down"
    if has_jobs:
        return "draining"
    # Nothing but a maintenance reservation keeps it from work.
    return "reserved" if _condition(re.sub(r"\+?MAINT\w*|\$", "", state))[0] else "offline"


@lru_cache(maxsize=1024)
def _gpu_models(gres: str, gres_used: str, free_gpus: int | None) -> tuple[GPUModel, ...]:
    """`free_gpus` are those of all models together."""
    totals: Counter[str] = Counter()
    for kind, words, _ in _GRES.findall(gres):
        if kind == "gpu" and _amount(words):
            totals[_model(words)] += _amount(words)
    used: Counter[str] = Counter()
    for one in _GRES.finditer(gres_used):
        used[_model(one[2])] += _count_gpus(one[0]) + _count_shared_gpus(one[0])
    free: dict[str, int | None] = {name: max(0, totals[name] - used[name]) for name in totals}
    if sum(filter(None, free.values())) != free_gpus:
        # Slurm does not say whose GPUs are taken.
        free = dict.fromkeys(totals, free_gpus if len(totals) == 1 or not free_gpus else None)
    return tuple(GPUModel(name, total, free[name]) for name, total in totals.items() if name)


def _model(words: str) -> str:
    """From `:a100:2`, `:a100` or `:a100:no_consume:2`. `:2` has none."""
    names = words.split(":")[1:]
    names = names[:-1] if names and names[-1].isdecimal() else names
    return names[0] if names and names[0] not in ("(null)", "no_consume") else ""


def _used_gpus(pairs: Pairs) -> int | None:
    """Those held whole, and those of which a job holds a share."""
    if parse_text(pairs.get("GresUsed", "")):
        return _count_gpus(pairs["GresUsed"]) + _count_shared_gpus(pairs["GresUsed"])
    if gpus_in_resources(pairs.get("CfgTRES", "")):
        allocated = pairs.get("AllocTRES", "")
        resources = parse_resources(allocated)
        shares = ",".join(f"{kind}:{resources.get(f'gres/{kind}', 0)}" for kind in ("shard", "mps"))
        return (gpus_in_resources(allocated) or 0) + _count_shared_gpus(shares)
    return 0 if pairs.get("CPUAlloc") == "0" else None


@lru_cache(maxsize=256)
def _count_gpus(gres: str) -> int:
    """The GPUs in `gpu:a100:2(IDX:0,3),gpu:1,shard:8`."""
    return sum(_amount(words) for kind, words, _ in _GRES.findall(gres) if kind == "gpu")


@lru_cache(maxsize=256)
def _count_shared_gpus(gres: str) -> int:
    """The GPUs with a share in use: `shard:a100:2(IDX:0-1)`, `shard:l4:5(4/4,1/4,0/4)`, `mps:50`.

    Where Slurm does not say which, each shard may be on a GPU of its own.
    """
    gpus = 0
    for kind, words, detail in _GRES.findall(gres):
        if kind == "gpu" or not (shares := _amount(words)):
            continue
        if detail.startswith("IDX:"):
            told = len(parse_hosts(f"[{detail[4:]}]"))
        else:
            told = len(re.findall(r"\b[1-9]\d*/\d+", detail))
        # MPS is shared out in percent of a GPU.
        gpus += told or (shares if kind == "shard" else -(-shares // 100))
    return gpus


def _amount(words: str) -> int:
    count = parse_count(words.rpartition(":")[2])
    return 1 if count is None else count
