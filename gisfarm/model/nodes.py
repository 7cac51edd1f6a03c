"""Nodes: what they have, and what state they are in."""

from __future__ import annotations

from typing import Literal, NamedTuple, Optional, get_args

NodeState = Literal["idle", "busy", "reserved", "asleep", "draining", "offline", "down", "unknown"]
NODE_STATES: tuple[NodeState, ...] = get_args(NodeState)


class GPUModel(NamedTuple):
    """The GPUs of one model, as the batch system names it."""

    name: str
    total: int
    free: Optional[int] = None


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
