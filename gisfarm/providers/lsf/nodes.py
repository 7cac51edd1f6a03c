"""Execution hosts, from `bhosts -w` and `lshosts -w`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Optional

from gisfarm.model import Node
from gisfarm.providers.lsf.groups import EVERY, Selection
from gisfarm.providers.lsf.output import count, megabytes, table

BATCH_COLUMNS = ("HOST_NAME", "STATUS", "MAX", "NJOBS")
MACHINE_COLUMNS = ("HOST_NAME", "type", "cpuf", "ncpus", "maxmem", "server")
# Hosts that are closed only by the work that they do.
_OCCUPIED = ("closed_full", "closed_excl", "closed_busy", "closed_cu_excl")


class BatchHost(NamedTuple):
    name: str
    status: str
    max_slots: Optional[int]
    # Running, suspended and reserved.
    taken_slots: int
    # Being gathered for a job that still waits.
    reserved_slots: int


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


def nodes_of(
    hosts: Sequence[BatchHost], machines: Mapping[str, Machine], booked: Mapping[str, int]
) -> tuple[Node, ...]:
    """`booked` are the empty slots of active advance reservations, by host."""
    return tuple(
        _node(host, machines.get(host.name, Machine()), booked.get(host.name, 0)) for host in hosts
    )


def _node(host: BatchHost, machine: Machine, booked: int) -> Node:
    slots = machine.cpus if host.max_slots is None else host.max_slots
    # Also ok_Powered: asleep, and woken for a job.
    is_open = host.status.partition("_")[0] == "ok"
    free: int | None = 0
    if is_open:
        free = None if slots is None else max(0, slots - host.taken_slots - booked)
    is_full = host.status == "closed" and slots is not None and host.taken_slots >= slots
    return Node(
        host.name,
        usable=is_open or host.status in _OCCUPIED or is_full,
        cpus=slots,
        free_cpus=free,
        memory_mb=machine.memory_mb,
        architecture=machine.architecture,
        operating_system="Linux" if "linux" in (machine.type or "").lower() else None,
        used_cpus=max(0, host.taken_slots - host.reserved_slots),
    )


def selected_hosts(selection: Selection, all_hosts: Sequence[str]) -> tuple[str, ...]:
    chosen = set(selection.included)
    if chosen & {EVERY, "others"}:
        chosen = set(all_hosts)
    chosen.difference_update(selection.excluded)
    return tuple(name for name in all_hosts if name in chosen)
