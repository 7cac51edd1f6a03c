"""Published nodes, chosen and summed up alike for the command and the page."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Optional

from gisfarm.directory.records import PublishedJobManager, PublishedNode
from gisfarm.formats import natural_order
from gisfarm.hostlists import fold
from gisfarm.model import NODE_STATES, GPUModel
from gisfarm.model.nodes import parse_state_counts, sum_by_model

# What an admin must see first.
_URGENCY: dict[str, int] = {state: rank for rank, state in enumerate(reversed(NODE_STATES))}


class NodeFilter(NamedTuple):
    """A node must pass every field that is given, and any one value of it."""

    names: Optional[Callable[[str], bool]] = None
    states: Collection[str] = ()
    queues: Collection[str] = ()
    gpu_models: Collection[str] = ()
    reason_contains: Optional[str] = None
    only_unusable: bool = False

    def chosen(self, nodes: Iterable[PublishedNode]) -> list[PublishedNode]:
        queues, models = set(self.queues), {model.lower() for model in self.gpu_models}
        text = (self.reason_contains or "").lower()
        return [
            node
            for node in nodes
            if (not self.states or node.state in self.states)
            and not (self.only_unusable and node.usable)
            and (not queues or not queues.isdisjoint(node.queues))
            and (not models or not models.isdisjoint(map(str.lower, node.gpu_models)))
            and (not text or text in (node.reason or "").lower())
            and (not self.names or self.names(node.name))
        ]


class LikeNodes(NamedTuple):
    """Nodes of one size that are in one state for one reason. The counts are sums."""

    site: str
    jobmanager: str
    state: str
    reason: Optional[str]
    # None unless all of the nodes entered the state at the same time.
    since: Optional[int]
    nodes: int
    hosts: str
    queues: list[str]
    cpus: Optional[int]
    used_cpus: Optional[int]
    free_cpus: Optional[int]
    # Of each node.
    memory_mb: Optional[int]
    gpus: Optional[int]
    free_gpus: Optional[int]
    gpu_models: tuple[str, ...]


def like_nodes(nodes: Iterable[PublishedNode]) -> list[LikeNodes]:
    """Those that cannot take work come first, and are alike only if they went in one minute."""
    groups = defaultdict(list)
    for node in nodes:
        minute = None if node.usable or not node.since else node.since // 60
        size = (node.cpus, node.memory_mb, node.gpus, node.gpu_models)
        groups[node.site, node.jobmanager, node.state, node.reason, minute, size].append(node)
    return sorted(
        map(_summed, groups.values()),
        key=lambda one: (one[:2], _URGENCY.get(one.state, 0), natural_order(one.hosts[:60])),
    )


def _summed(nodes: Sequence[PublishedNode]) -> LikeNodes:
    def total(field: str) -> int | None:
        counts = [getattr(node, field) for node in nodes]
        return None if None in counts else sum(counts)

    first, times = nodes[0], {node.since or 0 for node in nodes}
    return LikeNodes(
        first.site,
        first.jobmanager,
        first.state,
        first.reason,
        since=min(times) or None if max(times) - min(times) < 60 else None,
        nodes=len(nodes),
        hosts=fold(node.name for node in nodes),
        queues=sorted(set().union(*{node.queues for node in nodes}), key=natural_order),
        memory_mb=first.memory_mb,
        gpu_models=first.gpu_models,
        **{key: total(key) for key in ("cpus", "used_cpus", "free_cpus", "gpus", "free_gpus")},
    )


def gpus_by_model(holders: Iterable[PublishedNode | PublishedJobManager]) -> tuple[GPUModel, ...]:
    """Of usable nodes, or of whole jobmanagers. GPUs of no known model have an empty name."""
    models = []
    for one in holders:
        total = one.total_gpus if isinstance(one, PublishedJobManager) else one.usable and one.gpus
        if total:
            named = [model for model in map(GPUModel.parse, one.gpu_groups) if model]
            models += named
            if (rest := total - sum(model.total for model in named)) > 0:
                free = one.free_gpus and one.free_gpus - sum(model.free or 0 for model in named)
                models.append(GPUModel("", rest, free))
    return sum_by_model(models)


def count_states(
    nodes: Iterable[PublishedNode], unlisted: Iterable[PublishedJobManager] = ()
) -> dict[str, int]:
    """The nodes in each state, with those that some jobmanagers only count."""
    counts = Counter(node.state for node in nodes)
    for one in unlisted:
        own = parse_state_counts(one.node_states)
        counts.update({"unknown": sum(own.values())} if one.is_expired else own)
    return {state: counts[state] for state in NODE_STATES}


def only_counted(
    jobmanagers: Iterable[PublishedJobManager], nodes: Iterable[PublishedNode]
) -> list[PublishedJobManager]:
    """The jobmanagers that have nodes, none of which this reader was shown."""
    listed = {node[:2] for node in nodes}
    return [one for one in jobmanagers if one[:2] not in listed and one.total_nodes]


def with_unknown_nodes(jobmanagers: Iterable[PublishedJobManager]) -> list[PublishedJobManager]:
    """Those that have never answered, or not for too long, and those that publish only CPUs."""
    return [
        one for one in jobmanagers if one.is_expired or (one.total_cpus and one.total_nodes is None)
    ]
