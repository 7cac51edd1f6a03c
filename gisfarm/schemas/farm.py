"""The farm tree: site, jobmanager, queues and jobs."""

from __future__ import annotations

from gisfarm.config import Settings
from gisfarm.ldif import Entry
from gisfarm.model import Job, Snapshot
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
    queues = {
        queue.name: renderer.entry(
            "farm/queue.ldif.j2",
            parent=root.dn,
            jobmanager=snapshot,
            queue=queue,
            capacity=farm.capacity(queue),
            jobs=farm.job_counts(queue),
        )
        for queue in farm.queues
    }

    def job_entry(job: Job) -> Entry:
        return renderer.entry("farm/job.ldif.j2", parent=queues[job.queues[0]].dn, job=job)

    # The names of the queues are part of the recipe, since a job's DN is made from its queue's.
    return Tree(tuple(parents), (root, *queues.values()), job_entry, "\n".join(sorted(queues)))
