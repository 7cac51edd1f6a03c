"""Execution hosts, from `bhosts` and `lshosts`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Optional

from gisfarm.model import GPUModel, Node, NodeState
from gisfarm.providers.lsf.groups import EVERY, Selection
from gisfarm.providers.lsf.output import count, megabytes, table

BATCH_COLUMNS = ("HOST_NAME", "STATUS", "MAX", "NJOBS")
MACHINE_COLUMNS = ("HOST_NAME", "type", "cpuf", "ncpus", "maxmem", "server")
# Hosts that are closed only by the work that they do.
_OCCUPIED = ("closed_full", "closed_excl", "closed_busy", "closed_cu_excl")
# Hosts on which an admin may have left a comment.
CLOSED_BY_HAND = ("closed_adm", "closed_lock")
_DOWN = {
    "unavail": "LIM and sbatchd do not answer",
    "unreach": "sbatchd does not answer",
    "closed_lim": "LIM does not answer",
}
_REASONS = {
    **_DOWN,
    "closed_adm": "closed by an administrator",
    "closed_lock": "locked by an administrator",
    "closed_wind": "its dispatch window is shut",
    "closed_ego": "not allocated to LSF by EGO",
}
COMMENT = "ADMIN ACTION COMMENT:"
LOAD = "CURRENT LOAD USED FOR SCHEDULING:"


class BatchHost(NamedTuple):
    name: str
    status: str
    max_slots: Optional[int]
    # Running, suspended and reserved.
    taken_slots: int
    # Being gathered for a job that still waits.
    reserved_slots: int
    # Whether its jobs have reserved all of its memory.
    lacks_memory: bool = False

    @property
    def is_partly_used(self) -> bool:
        return self.status == "ok" and 0 < self.taken_slots != self.max_slots


class Machine(NamedTuple):
    type: Optional[str] = None
    cpu_factor: Optional[float] = None
    cpus: Optional[int] = None
    memory_mb: Optional[int] = None

    @property
    def architecture(self) -> str | None:
        """The host type, unless it is the stock one, which names only the operating system."""
        return None if (self.type or "").lower() == "linux" else self.type


def parse_batch_hosts(text: str) -> list[BatchHost]:
    return [
        BatchHost(
            row["HOST_NAME"],
            row["STATUS"].lower(),
            count(row["MAX"]),
            int(row["NJOBS"]),
            count(row.get("RSV", "-")) or 0,
        )
        for row in table(text, BATCH_COLUMNS)
        # LSF's place for the jobs of hosts that were removed.
        if row["HOST_NAME"] != "lost_and_found"
    ]


def parse_machines(text: str) -> dict[str, Machine]:
    return {
        row["HOST_NAME"]: Machine(
            None if row["type"].upper().startswith(("UNKNOWN", "-")) else row["type"],
            None if row["cpuf"] == "-" else float(row["cpuf"]),
            count(row["ncpus"]),
            megabytes(row["maxmem"]),
        )
        for row in table(text, MACHINE_COLUMNS)
    }


def parse_comments(text: str) -> dict[str, str]:
    """What admins said when they closed hosts, from `bhosts -l`."""
    comments = {}
    for block in re.split(r"(?m)^HOST +", text)[1:]:
        if said := block.partition(COMMENT)[2].strip().partition("\n\n")[0]:
            comments[block.split(maxsplit=1)[0]] = " ".join(said.split()).strip('"')
    return comments


def parse_hosts_without_memory(text: str) -> set[str]:
    """From `bhosts -l`, whose Total is what is left once the reservations are taken off."""
    hosts = set()
    for block in re.split(r"(?m)^HOST +", text)[1:]:
        header, *rows = block.partition(LOAD)[2].strip().split("\n")[:3]
        memory = {
            label: megabytes(dict(zip(header.split(), values)).get("mem", "").lstrip("*"))
            for label, *values in filter(None, map(str.split, rows))
        }
        if memory.get("Total") == 0 and memory.get("Reserved"):
            hosts.add(block.split(maxsplit=1)[0])
    return hosts


def parse_gpus(text: str) -> dict[str, tuple[GPUModel, ...]]:
    """From `bhosts -gpu -w`, which names a host in the row of its first GPU alone."""
    rows = table(re.sub(r"(?m)^[ \t]+(?=\S)", '" ', text), ("HOST_NAME", "MODEL", "NJOBS"))
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    free: Counter[tuple[str, str]] = Counter()
    host = ""
    for row in rows:
        host = host if row["HOST_NAME"] == '"' else row["HOST_NAME"]
        totals[host][row["MODEL"]] += 1
        free[host, row["MODEL"]] += count(row["NJOBS"]) == 0
    return {
        host: tuple(GPUModel(model, total, free[host, model]) for model, total in own.items())
        for host, own in totals.items()
    }


def nodes_of(
    hosts: Sequence[BatchHost],
    machines: Mapping[str, Machine],
    booked: Mapping[str, int],
    comments: Mapping[str, str],
    gpus: Mapping[str, tuple[GPUModel, ...]],
) -> tuple[Node, ...]:
    """`booked` are the empty slots of active advance reservations, by host."""
    return tuple(
        _node(
            host,
            machines.get(host.name, Machine()),
            booked.get(host.name, 0),
            comments.get(host.name) if host.status in CLOSED_BY_HAND else None,
            gpus.get(host.name, ()),
        )
        for host in hosts
    )


def _node(
    host: BatchHost, machine: Machine, booked: int, comment: str | None, gpus: tuple[GPUModel, ...]
) -> Node:
    slots = machine.cpus if host.max_slots is None else host.max_slots
    # Also ok_Powered: asleep, and woken for a job.
    is_open = host.status.partition("_")[0] == "ok"
    free: int | None = 0
    if is_open and not host.lacks_memory:
        free = None if slots is None else max(0, slots - host.taken_slots - booked)
    is_full = host.status == "closed" and slots is not None and host.taken_slots >= slots
    usable = is_open or host.status in _OCCUPIED or is_full
    used = max(0, host.taken_slots - host.reserved_slots)
    # No job gets a GPU without a slot beside it.
    gpus = tuple(one._replace(free=0) for one in gpus) if free == 0 else gpus
    state: NodeState | None = "down" if host.status in _DOWN else None
    if usable and not used:
        state = "reserved" if booked else "asleep" if host.status == "ok_powered" else None
    return Node(
        host.name,
        usable=usable,
        cpus=slots,
        free_cpus=free,
        memory_mb=machine.memory_mb,
        architecture=machine.architecture,
        operating_system="Linux" if "linux" in (machine.type or "").lower() else None,
        used_cpus=used,
        gpus=sum(one.total for one in gpus) or None,
        free_gpus=sum(one.free or 0 for one in gpus) if gpus else None,
        told_state=state,
        reason=None if usable else comment or _REASONS.get(host.status, host.status),
        gpu_models=gpus,
    )


def selected_hosts(selection: Selection, all_hosts: Sequence[str]) -> tuple[str, ...]:
    chosen = set(selection.included)
    if chosen & {EVERY, "others"}:
        chosen = set(all_hosts)
    chosen.difference_update(selection.excluded)
    return tuple(name for name in all_hosts if name in chosen)
