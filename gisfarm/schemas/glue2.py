"""The GLUE 2.0 tree.

Everything hangs directly below the service: arcinfo looks nowhere else, and BDII, which deletes
parents before their children, can remove a queue only if it has none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from unicodedata import normalize

from gisfarm.config import Settings
from gisfarm.config.endpoints import id_part
from gisfarm.frozen import replace
from gisfarm.ldif import Entry
from gisfarm.model import Job, Snapshot
from gisfarm.schemas.glue.names import Names, check_ids, distinct_ids
from gisfarm.schemas.glue.slots import SlotCounter
from gisfarm.schemas.glue.views import (
    Environment,
    View,
    as_offered,
    environments_of,
    usable_sockets,
    views_of,
)
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import Tree

Render = Callable[..., list[Entry]]


def build_tree(snapshot: Snapshot, settings: Settings, renderer: Renderer) -> Tree:
    check_ids(settings)
    snapshot = as_offered(snapshot)
    farm, glue, names = snapshot.farm, settings.glue, Names(snapshot, settings)
    render = partial(renderer.entries, jobmanager=snapshot, glue=glue, names=names)
    parents = render("glue2/parents.ldif.j2")
    jobs, slots = farm.job_counts(), SlotCounter(farm, knows_grid=bool(settings.grid.gateways))
    root = renderer.entry(
        "glue2/service.ldif.j2", parent=parents[-1].dn, jobs=jobs, **render.keywords
    )
    site = [one for one in parents if "GLUE2DomainID" in one.attributes]
    below_site = render("glue2/site.ldif.j2", parent=site[0].dn) if site else []
    render = partial(render, parent=root.dn)

    # The schema demands an environment's memory, and a made-up size would attract wrong jobs.
    environments = {
        names.urn("ExecutionEnvironment", environment.key): environment
        for environment in environments_of(snapshot, settings, farm.queues)
        if environment.memory_mb
    }
    shares = names.shares()
    entries = [
        root,
        *render("glue2/endpoint.ldif.j2", jobs=jobs, **_endpoint_facts(snapshot, settings)),
        *render(
            "glue2/manager.ldif.j2", slots=slots.count(), **_manager_facts(snapshot, environments)
        ),
        *_environment_entries(render, names, environments),
        *_share_entries(render, snapshot, settings, shares, environments, slots),
    ]
    tree = Tree((*parents, *below_site), tuple(entries), site_entries=(*site, *below_site))
    if not glue.activities:
        return tree
    group = renderer.entry("glue2/activities.ldif.j2", parent=root.dn)

    def job_entry(job: Job) -> Entry:
        job = job._replace(queues=tuple(name for name in job.queues if name in shares))
        return renderer.entry(
            "glue2/activity.ldif.j2",
            parent=group.dn,
            job=job,
            id=f"{names.service}:{id_part(job.local_id)}",
            endpoint=names.endpoint,
            share=shares[job.queues[0]],
        )

    recipe = ascii((group.dn, names.endpoint, sorted(shares.items())))
    tree = replace(tree, entries=(*entries, group), job_queues=frozenset(shares))
    return replace(tree, job_entry=job_entry, job_recipe=recipe)


def _endpoint_facts(snapshot: Snapshot, settings: Settings) -> dict[str, object]:
    queues = snapshot.farm.queues
    statuses = {snapshot.status_of(queue) for queue in queues}
    best = next(
        (one for one in ("production", "queueing", "draining") if one in statuses), "closed"
    )
    health = "ok" if snapshot.health == "ok" else "warning"
    rules = sorted({f"VO:{vo}" for queue in queues for vo in queue.authorized_vos})
    if settings.glue.subjects:
        lists = {id(queue.authorized_subjects): queue.authorized_subjects for queue in queues}
        rules += _subject_rules(sorted(set().union(*lists.values())))
    downtimes = (one for one in snapshot.farm.reservations if one.is_maintenance and one.is_total)
    return {
        "downtime": next(downtimes, None),
        "status": best,
        "health": "unknown" if snapshot.expired or snapshot.collected_at is None else health,
        "rules": tuple(rules) or ("NONE",) * any(queue.restricted for queue in queues),
    }


def _subject_rules(subjects: Sequence[str]) -> tuple[str, ...]:
    # LDAP ignores runs of blanks and the form of an accent, and refuses a repeated value.
    by_key = {" ".join(normalize("NFKC", one).split()): f"DN:{one}" for one in subjects}
    return tuple(by_key.values())


def _manager_facts(snapshot: Snapshot, environments: dict[str, Environment]) -> dict[str, object]:
    # The manager has room for one scratch area, so it names one only if all queues agree.
    areas = {(queue.scratch_path, queue.scratch_free_mb) for queue in snapshot.farm.queues}
    path, free_mb = areas.pop() if len(areas) == 1 else (None, None)
    return {
        "capacity": None if snapshot.collected_at is None else snapshot.farm.capacity(),
        "sockets": usable_sockets(snapshot.farm),
        "homogeneous": len(environments) == 1 if environments else None,
        "scratch_path": path,
        # GLUE's gigabyte is 10**9 bytes.
        "scratch_free_gb": free_mb and free_mb * 2**20 // 10**9,
    }


def _environment_entries(
    render: Render, names: Names, environments: dict[str, Environment]
) -> Iterator[Entry]:
    offering: dict[str, list[str]] = {}
    for environment_id, environment in environments.items():
        yield from render("glue2/environment.ldif.j2", id=environment_id, environment=environment)
        for application in environment.applications:
            offering.setdefault(application, []).append(environment_id)
    ids = distinct_ids({name: names.urn("ApplicationEnvironment", name) for name in offering})
    for name, where in offering.items():
        yield from render(
            "glue2/application.ldif.j2", id=ids[name], application=name, environments=where
        )


def _share_entries(
    render: Render,
    snapshot: Snapshot,
    settings: Settings,
    shares: dict[str, str],
    environments: dict[str, Environment],
    slots: SlotCounter,
) -> Iterator[Entry]:
    subject_rules = cache(_subject_rules)

    def rules_of(view: View) -> Sequence[str]:
        # A VO's rule is on its own share alone, since clients add up the shares that match.
        if view.vo:
            return (f"VO:{view.vo}",)
        if settings.glue.subjects and view.queue.authorized_subjects:
            return subject_rules(view.queue.authorized_subjects)
        return ("NONE",) if view.queue.restricted and not view.queue.authorized_vos else ()

    for queue in snapshot.farm.queues:
        used = [key for key, one in environments.items() if queue.name in one.queues]
        for view in views_of(snapshot, queue):
            yield from render(
                "glue2/share.ldif.j2",
                id=f"{shares[queue.name]}:{id_part(view.vo)}" if view.vo else shares[queue.name],
                environments=used,
                rules=rules_of(view),
                slots=slots.count(queue.name, view.vo),
                **view._asdict(),
            )
