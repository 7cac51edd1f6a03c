"""The farm tree: site, jobmanager, queues, nodes and jobs."""

from __future__ import annotations

from collections import Counter

from gisfarm.attributes import FARM_PARTS
from gisfarm.config import Settings
from gisfarm.ldif import Entry
from gisfarm.model import Job, Node, NodeGroup, Queue, Snapshot
from gisfarm.model.bookings import Booking, bookings_of
from gisfarm.model.nodes import state_counts
from gisfarm.schemas.glue.names import Names
from gisfarm.schemas.nodes import node_renderer
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import Tree


def build_tree(snapshot: Snapshot, settings: Settings, renderer: Renderer) -> Tree:
    farm = snapshot.farm
    parents = renderer.entries("farm/site.ldif.j2", site=snapshot.site)
    root = renderer.entry(
        "farm/jobmanager.ldif.j2",
        parent=parents[-1].dn,
        jobmanager=snapshot,
        glue=settings.glue,
        capacity=None if snapshot.collected_at is None else farm.capacity(),
        jobs=farm.job_counts(),
        node_states=state_counts(farm.nodes),
    )

    groups: dict[object, list[NodeGroup]] = {}

    has_ce_ids = snapshot.endpoint_type != "gram" or settings.glue.ce_id
    ce_ids = Names(snapshot, settings).ces() if has_ce_ids else {}

    def queue_entry(queue: Queue) -> Entry:
        if (nodes := (queue.node_names, queue.node_shares)) not in groups:
            groups[nodes] = _groups_of(farm.nodes_for_a_job(queue))
        return renderer.entry(
            "farm/queue.ldif.j2",
            parent=root.dn,
            jobmanager=snapshot,
            queue=queue,
            ce_id=ce_ids.get(queue.name),
            capacity=farm.capacity(queue),
            jobs=farm.job_counts(queue),
            node_groups=groups[nodes],
            bookings=_bookings(snapshot, queue),
        )

    queues = {queue.name: queue_entry(queue) for queue in farm.queues}
    parts = [
        renderer.entry(
            f"farm/{kind.noun}.ldif.j2",
            parent=root.dn,
            jobmanager=snapshot,
            personal_data=settings.personal_data,
            **{kind.noun: part},
        )
        for kind in FARM_PARTS
        for part in getattr(farm, kind.plural)
    ]

    def job_entry(job: Job) -> Entry:
        # A job of the last run is rendered to be deleted, and its queue may be gone too.
        queue = queues.get(job.queues[0]) or queue_entry(Queue(job.queues[0]))
        return renderer.entry("farm/job.ldif.j2", parent=queue.dn, job=job)

    node_entry = node_renderer(root.dn, settings, renderer)
    entries = (root, *queues.values(), *parts)
    return Tree(tuple(parents), entries, job_entry, node_entry=node_entry, nodes=farm.nodes)


def _bookings(snapshot: Snapshot, queue: Queue) -> list[Booking]:
    farm = snapshot.farm
    if not (touching := [one for one in farm.reservations if queue.name in one.queues]):
        return []
    machines, parts = farm.nodes_for_a_job(queue), farm.nodes_of(queue)
    return bookings_of(queue.name, machines, parts, touching, snapshot.collected_at or 0)


def _groups_of(usable: list[Node]) -> list[NodeGroup]:
    """The largest first. There are none where the size of a usable node is unknown."""
    if any(node.cpus is None for node in usable):
        return []
    sizes = Counter((node.cpus or 0, node.memory_mb or 0, node.gpus or 0) for node in usable)
    return [NodeGroup(sizes[size], *size) for size in sorted(sizes, reverse=True)]
