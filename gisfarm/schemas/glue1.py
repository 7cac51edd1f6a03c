"""The GLUE 1.3 tree. Its values are ASCII, and compare without regard to case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial

from gisfarm.config import Settings
from gisfarm.config.endpoints import id_part
from gisfarm.model import Queue, Snapshot
from gisfarm.schemas.glue.names import Names, check_ids, distinct_ids
from gisfarm.schemas.glue.text import plain_ascii, rewritten
from gisfarm.schemas.glue.views import as_offered, benchmark_of, environments_of, views_of
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import Tree


def build_tree(snapshot: Snapshot, settings: Settings, renderer: Renderer) -> Tree:
    check_ids(settings)
    snapshot = as_offered(snapshot)
    farm, glue, names = snapshot.farm, settings.glue, Names(snapshot, settings)
    render = partial(renderer.entries, jobmanager=snapshot, glue=glue, names=names)
    parents = render("glue1/parents.ldif.j2")
    root = renderer.entry("glue1/jobmanager.ldif.j2", parent=parents[-1].dn, **render.keywords)
    # Above a resource BDII, the site's own BDII describes the site.
    site = [] if glue.level == "resource" else render("glue1/site.ldif.j2", parent=parents[-1].dn)
    render = partial(render, parent=root.dn)

    @cache
    def rules(vos: tuple[str, ...], subjects: tuple[str, ...]) -> tuple[str, ...]:
        return (*(f"VO:{vo}" for vo in vos), *subjects)

    entries, ces = [root], names.ces()
    for cluster, queues in _clusters(names, farm.queues).items():
        entries += render(
            "glue1/cluster.ldif.j2",
            id=cluster,
            ces=[ces[queue.name] for queue in queues],
            scratch_path=queues[0].scratch_path,
            environments=environments_of(snapshot, settings, queues),
        )
        for queue in queues:
            whole, *by_vo = views_of(snapshot, queue)
            subjects = queue.authorized_subjects if glue.subjects else ()
            ce = ces[queue.name]
            allowed = rules(queue.authorized_vos, subjects) or ("NONE",) * queue.restricted
            entries += render(
                "glue1/ce.ldif.j2",
                id=ce,
                cluster=cluster,
                rules=allowed,
                benchmark=benchmark_of(settings, snapshot.name, queue),
                **whole._asdict(),
            )
            for view in by_vo:
                entries += render("glue1/vo_view.ldif.j2", ce=ce, **view._asdict())
            if queue.close_storage_elements:
                storage = {name.lower(): name for name in queue.close_storage_elements}
                entries += render("glue1/storage.ldif.j2", ce=ce, storage=list(storage.values()))
    in_ascii = partial(rewritten, rewrite=plain_ascii, ignore_case=True)
    site = list(in_ascii(site))
    return Tree((*in_ascii(parents), *site), tuple(in_ascii(entries)), site_entries=site)


def _clusters(names: Names, queues: Sequence[Queue]) -> dict[str, list[Queue]]:
    """Queues with the same nodes and offers share a cluster, named after the first of them."""
    alike = defaultdict(list)
    for queue in sorted(queues, key=lambda queue: queue.name):
        hosts = frozenset(queue.node_names), queue.architectures, queue.operating_systems
        alike[hosts, queue.application_environments, queue.scratch_path].append(queue)
    by_first = {group[0].name: group for group in alike.values()}
    ids = distinct_ids({name: f"{names.jobmanager}_{id_part(name)}" for name in by_first})
    return {ids[name]: group for name, group in by_first.items()}
