"""The farm tree: site, jobmanager, queues and jobs."""

from __future__ import annotations

from gisfarm.config import Settings
from gisfarm.ldif import Entry
from gisfarm.model import Job, Queue, Snapshot
from gisfarm.schemas.rendering import Renderer
from gisfarm.schemas.tree import Tree


def build_tree(snapshot: Snapshot, settings: Settings, renderer: Renderer) -> Tree:
    farm = snapshot.farm
    parents = renderer.entries("farm/site.ldif.j2", site=snapshot.site)
    root = renderer.entry(
        "farm/jobmanager.ldif.j2",
        parent=parents[-1].dn,
        jobmanager=snapshot,
        capacity=None if snapshot.collected_at is None else farm.capacity(),
        jobs=farm.job_counts(),
    )

    def queue_entry(queue: Queue) -> Entry:
        return renderer.entry(
            "farm/queue.ldif.j2",
            parent=root.dn,
            jobmanager=snapshot,
            queue=queue,
            capacity=farm.capacity(queue),
            jobs=farm.job_counts(queue),
        )

    queues = {queue.name: queue_entry(queue) for queue in farm.queues}

    def job_entry(job: Job) -> Entry:
        # A job of the last run is rendered to be deleted, and its queue may be gone too.
        queue = queues.get(job.queues[0]) or queue_entry(Queue(job.queues[0]))
        return renderer.entry("farm/job.ldif.j2", parent=queue.dn, job=job)

    return Tree(tuple(parents), (root, *queues.values()), job_entry)
