"""Nodes, from `scontrol show node`."""

from __future__ import annotations

import re
from functools import lru_cache

from gisfarm.model import Node
from gisfarm.providers.slurm.commands import records, unreadable
from gisfarm.providers.slurm.values import gpus_in_resources, parse_count, parse_text
from gisfarm.runner import Command

NODE_KEYS = (
    *("NodeName", "Arch", "CPUAlloc", "CPUEfctv", "CPUTot", "Gres", "GresUsed", "OS"),
    *("RealMemory", "State", "Owner", "MCS_label", "CfgTRES", "AllocTRES"),
)
NO_NODES = "No nodes in the system"
_PAIR = re.compile(rf" ({'|'.join(NODE_KEYS)})=([^ ]*)")
# These come last and hold free text, which may look like keys.
_FREE_TEXT = re.compile(r" (?:Reason|Comment|Extra)=")
# A node that is powered down to save energy still takes work: Slurm wakes it.
_WORKING_STATES = {"IDLE", "MIXED", "ALLOCATED", "COMPLETING", "RESERVED", "PLANNED"}
_CLOSED_FLAGS = re.compile(r"DRAIN|FAIL|MAINT|NOT_RESPONDING|INVALID|REBOOT_ISSUED|[*$^]")


def read_nodes(command: Command) -> tuple[Node, ...]:
    nodes: dict[str, Node] = {}
    answered = in_free_text = False
    for line in records(command):
        pairs = node_pairs(line)
        if "State" in pairs and "CPUTot" in pairs:
            nodes.setdefault(pairs["NodeName"], _node(pairs))
            answered, in_free_text = True, bool(_FREE_TEXT.search(line))
        elif line == NO_NODES:
            answered = True
        elif line.strip() and not in_free_text:
            raise unreadable(command, line)
    if not answered:
        raise command.failure("printed nothing", command.stderr)
    return tuple(nodes.values())


def node_pairs(line: str) -> dict[str, str]:
    """The first word of each value in NODE_KEYS; nothing if the line does not begin a node."""
    if not line.startswith("NodeName="):
        return {}
    return dict(_PAIR.findall(" " + _FREE_TEXT.split(line, maxsplit=1)[0]))


def _node(pairs: dict[str, str]) -> Node:
    state = pairs["State"].upper()
    cpus = parse_count(pairs.get("CPUEfctv", pairs["CPUTot"]))
    allocated = parse_count(pairs.get("CPUAlloc", ""))
    gpus = _count_gpus(pairs.get("Gres", ""))
    # A node may be held for one user, or for one security label.
    taken = parse_text(pairs.get("Owner", "")) or parse_text(pairs.get("MCS_label", ""))
    return Node(
        name=pairs["NodeName"],
        usable=_can_take_work(state),
        cpus=cpus,
        free_cpus=0 if taken or state.startswith("ALLOCATED") else _left(cpus, allocated),
        memory_mb=_memory_mb(pairs),
        gpus=gpus or None,
        free_gpus=None if not gpus else 0 if taken else _left(gpus, _used_gpus(pairs)),
        architecture=parse_text(pairs.get("Arch", "")),
        operating_system=parse_text(pairs.get("OS", "")),
    )


def _left(total: int | None, used: int | None) -> int | None:
    return None if total is None or used is None else max(0, total - used)


def _memory_mb(pairs: dict[str, str]) -> int | None:
    megabytes = parse_count(pairs.get("RealMemory", ""))
    # Slurm says 1 where slurm.conf does not tell.
    return megabytes if megabytes and megabytes > 1 else None


@lru_cache(maxsize=256)
def _can_take_work(state: str) -> bool:
    return re.split(r"\W", state)[0] in _WORKING_STATES and not _CLOSED_FLAGS.search(state)


def _used_gpus(pairs: dict[str, str]) -> int | None:
    if parse_text(pairs.get("GresUsed", "")):
        return _count_gpus(pairs["GresUsed"])
    if gpus_in_resources(pairs.get("CfgTRES", "")):
        return gpus_in_resources(pairs.get("AllocTRES", "")) or 0
    return 0 if pairs.get("CPUAlloc") == "0" else None


@lru_cache(maxsize=256)
def _count_gpus(gres: str) -> int:
    """The GPUs in `gpu:a100:2(IDX:0,3),gpu:1,shard:8`."""
    entries = (entry.split(":") for entry in re.sub(r"\([^)]*\)", "", gres).split(","))
    counts = (parse_count(entry[-1]) for entry in entries if entry[0] == "gpu")
    return sum(1 if count is None else count for count in counts)
