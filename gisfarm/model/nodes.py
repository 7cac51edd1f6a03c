"""Nodes: what they have, and what state they are in."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple, Optional, get_args

NodeState = Literal["idle", "busy", "reserved", "asleep", "draining", "offline", "down", "unknown"]
NODE_STATES: tuple[NodeState, ...] = get_args(NodeState)

_GPU_MODEL = re.compile(r"([0-9]{1,9}) x (.+?)(?:, ([0-9]{1,9}) free)?")
_STATE_COUNT = re.compile(r"([0-9]{1,9}) (\w+)")


class GPUModel(NamedTuple):
    """The GPUs of one model, as the batch system names it."""

    name: str
    total: int
    free: Optional[int] = None

    def __str__(self) -> str:
        return f"{self.total} x {self.name}" + ("" if self.free is None else f", {self.free} free")

    @classmethod
    def parse(cls, text: str) -> GPUModel | None:
        found = _GPU_MODEL.fullmatch(text)
        return found and cls(found[2], int(found[1]), int(found[3]) if found[3] else None)


class Node(NamedTuple):
    """An execution host."""

    name: str
    # False when down, offline, drained, closed by an administrator or unreachable.
    # A node that sleeps to save power, or is waking, is usable.
    usable: bool
    cpus: Optional[int]
    # What an ordinary new job could be given now: none that are reserved, and none on a node
    # that is held exclusively, is being provisioned or has no memory left. GPUs likewise.
    free_cpus: Optional[int]
    # Without what is set aside for the system.
    memory_mb: Optional[int] = None
    gpus: Optional[int] = None
    free_gpus: Optional[int] = None
    architecture: Optional[str] = None
    operating_system: Optional[str] = None
    # What jobs hold, also on a node that is not usable.
    used_cpus: Optional[int] = None
    # Where the batch system splits a machine into several nodes, the machine's name.
    host: Optional[str] = None
    # Needed only where `usable` and the CPUs do not tell the state: read `state` instead.
    told_state: Optional[NodeState] = None
    # Why it is in its state. An admin's free text, and so not for anonymous readers.
    reason: Optional[str] = None
    # When it entered its state. Where a provider gives none, the run tells when it first saw that.
    since: Optional[int] = None
    # Those of its GPUs whose model is known.
    gpu_models: tuple[GPUModel, ...] = ()
    # In an active reservation, in use or not. An ordinary job cannot count on them.
    reserved_cpus: int = 0
    # Set by the run, from the queues' `node_names`.
    queues: tuple[str, ...] = ()
    sockets: Optional[int] = None

    @property
    def is_lost(self) -> bool:
        """Whether it cannot take work, and not because of planned maintenance."""
        return not self.usable and self.told_state != "reserved"

    @property
    def state(self) -> NodeState:
        if self.told_state:
            return self.told_state
        if not self.usable:
            return "draining" if self.used_cpus else "offline"
        if self.used_cpus is not None:
            return "busy" if self.used_cpus else "idle"
        if self.cpus is None or self.free_cpus is None:
            return "unknown"
        return "busy" if self.free_cpus < self.cpus else "idle"


def sum_by_model(models: Iterable[GPUModel]) -> tuple[GPUModel, ...]:
    """One unknown count of free GPUs makes its model's unknown."""
    by_name = defaultdict(list)
    for model in models:
        by_name[model.name].append(model)
    return tuple(
        GPUModel(
            name,
            sum(one.total for one in own),
            None if any(one.free is None for one in own) else sum(one.free or 0 for one in own),
        )
        for name, own in sorted(by_name.items())
    )


def state_counts(nodes: Iterable[Node]) -> tuple[str, ...]:
    """Such as `118 busy` and `2 down`."""
    counts = Counter(node.state for node in nodes)
    return tuple(f"{counts[state]} {state}" for state in NODE_STATES if counts[state])


def parse_state_counts(texts: Iterable[str]) -> dict[str, int]:
    return {found[2]: int(found[1]) for found in map(_STATE_COUNT.fullmatch, texts) if found}
