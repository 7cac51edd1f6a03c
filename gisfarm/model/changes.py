"""How the jobs and nodes of one collection differ from those of the one before."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gisfarm.model.jobs import Job
from gisfarm.model.nodes import Node
from gisfarm.model.queues import Queue

WALL_CLOCK_LAG_SECONDS = 60
WALL_CLOCK_LAG_FRACTION = 0.05
# A plan that moves by less than this, or than this fraction of the whole wait, has not changed.
_PLAN_LAG_SECONDS, _PLAN_LAG_FRACTION = 600, 0.1
# A scheduler may shift all of its plans at once. The others then follow in later runs.
MOST_NEW_PLANS = 200
_WALL, _PLAN = map(Job._fields.index, ("wall_seconds", "planned_start"))
_REST = Job._fields.index("expected_start") + 1
_SINCE, _QUEUES = map(Node._fields.index, ("since", "queues"))
# A closed node that runs empty has been closed for as long as before.
_CLOSED = {"draining", "offline"}


class JobChanges(NamedTuple):
    """Jobs matched by local id. A changed pair may be a new job that reuses an id."""

    added: Sequence[Job] = ()
    changed: Sequence[tuple[Job, Job]] = ()
    removed: Sequence[Job] = ()


class NodeChanges(NamedTuple):
    added: Sequence[Node] = ()
    changed: Sequence[tuple[Node, Node]] = ()
    removed: Sequence[Node] = ()


def compare_jobs(before: Sequence[Job], now: Sequence[Job]) -> tuple[tuple[Job, ...], JobChanges]:
    """Return the jobs to publish and the changes that lead to them.

    A job whose wall clock or planned start alone has moved, and only a little, is kept as it was,
    with its expected start, so that a run need not rewrite every job.
    """
    unmatched = {job.local_id: job for job in before}
    current, added, changed = list(now), [], []
    new_plans = 0
    for position, job in enumerate(now):
        old = unmatched.pop(job.local_id, None)
        if old is None:
            added.append(job)
        # Most jobs of a large farm wait, and differ from the stored ones in their start alone.
        elif job.state == "idle" and old[:_PLAN] == job[:_PLAN] and old[_REST:] == job[_REST:]:
            if old[_PLAN] != job[_PLAN] and new_plans < MOST_NEW_PLANS and _is_replanned(old, job):
                new_plans += 1
                changed.append((old, job))
            else:
                current[position] = old
        elif old == job:
            continue
        elif _only_wall_clock_lags(old, job):
            current[position] = old
        else:
            changed.append((old, job))
    return tuple(current), JobChanges(added, changed, list(unmatched.values()))


def _is_replanned(old: Job, new: Job) -> bool:
    if old.planned_start is None or new.planned_start is None:
        return True
    wait = new.planned_start - (new.submit_time or new.planned_start)
    return abs(new.planned_start - old.planned_start) > max(
        _PLAN_LAG_SECONDS, _PLAN_LAG_FRACTION * wait
    )


def _only_wall_clock_lags(old: Job, new: Job) -> bool:
    if old.wall_seconds is None or new.wall_seconds is None:
        return False
    allowed = max(WALL_CLOCK_LAG_SECONDS, WALL_CLOCK_LAG_FRACTION * new.wall_seconds)
    return (
        0 <= new.wall_seconds - old.wall_seconds <= allowed
        and new[:_WALL] == old[:_WALL]
        and new[_WALL + 1 :] == old[_WALL + 1 :]
    )


def compare_nodes(
    before: Sequence[Node], now: Sequence[Node], queues: Sequence[Queue], time: int
) -> tuple[tuple[Node, ...], NodeChanges]:
    """Return the nodes to publish and the changes that lead to them.

    Each is given its queues and, where the batch system does not tell since when it has been in its
    state, the `time` of the first run that saw it so.
    """
    unmatched, queues_of = {node.name: node for node in before}, _queues_by_node(queues)
    current, added, changed = [], [], []
    for collected in {node.name: node for node in now}.values():
        old, fields = unmatched.pop(collected.name, None), list(collected)
        if collected.since is None:
            fields[_SINCE] = (old and _stays(old, collected) and old.since) or time
        fields[_QUEUES] = queues_of.get(collected.name, ())
        current.append(node := Node._make(fields))
        if old is None:
            added.append(node)
        elif old != node:
            changed.append((old, node))
    return tuple(current), NodeChanges(added, changed, list(unmatched.values()))


def _stays(old: Node, new: Node) -> bool:
    return (
        old[:_SINCE] == new[:_SINCE] or old.state == new.state or {old.state, new.state} == _CLOSED
    )


def _queues_by_node(queues: Sequence[Queue]) -> dict[str, tuple[str, ...]]:
    """Many queues have the same nodes, and many nodes the same queues: each is worked on once."""
    sharing = defaultdict(list)
    for queue in queues:
        sharing[queue.node_names].append(queue.name)
    # A bit for each set of nodes.
    masks: dict[str, int] = defaultdict(int)
    for position, node_names in enumerate(sharing):
        bit = 1 << position
        for name in node_names:
            masks[name] |= bit
    by_mask = {
        mask: tuple(
            sorted(
                name for at, own in enumerate(sharing.values()) if mask >> at & 1 for name in own
            )
        )
        for mask in set(masks.values())
    }
    return {name: by_mask[mask] for name, mask in masks.items()}
