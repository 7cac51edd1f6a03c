"""Checks, for `doctor`, what a publishing run needs short of the directory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import chain

from gisfarm.config import Settings
from gisfarm.cycle.batch_systems import BatchSystem, choose_batch_systems
from gisfarm.cycle.overrides import apply_overrides, unknown_queues
from gisfarm.cycle.reservations import check_reservations, unknown_in_downtimes, with_reservations
from gisfarm.errors import Finding, GisfarmError
from gisfarm.formats import counted
from gisfarm.model import Farm, Job, JobCounts, Node, Queue, Snapshot
from gisfarm.model.farm import NO_USABLE_NODE
from gisfarm.model.nodes import state_counts
from gisfarm.runner import Runner
from gisfarm.schemas.glue.checkup import check_offers
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import tree_of


def check_state(settings: Settings) -> Iterator[Finding]:
    path = settings.state_path
    nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        yield Finding(
            "critical",
            f"the state folder {path} cannot be written",
            "give it to this user, or set state_dir",
        )
        return
    disk = os.statvfs(nearest)
    if (free_mb := disk.f_bavail * disk.f_frsize // 2**20) < 100:
        yield Finding(
            "warning", f"the state folder {path} has {free_mb} MB left", "free some space"
        )
    else:
        yield Finding("ok", f"the state folder is {path}")


def check_templates(settings: Settings) -> Iterator[Finding]:
    if not settings.templates:
        return
    job = Job("1", "running", ("queue",), "user", start_time=1, hosts=("node",))
    farm = Farm("batch", queues=(Queue("queue"),), nodes=(Node("node", True, 1, 0),), jobs=(job,))
    snapshot = Snapshot("site", "host", "name", "contact", farm, collected_at=1, valid_until=2)
    renderer = Renderer(settings.templates)
    for schema in settings.schemas:
        tree = tree_of(snapshot, schema, settings, renderer)
        list(chain(tree.node_entries(), tree.job_entries(farm.jobs)))
    yield Finding("ok", f"the templates in {settings.templates} render")


def check_batch_systems(settings: Settings) -> Iterator[Finding]:
    answers, farms = [], {}
    for system in choose_batch_systems(settings):
        try:
            runner = system.new_runner()
            collected = system.first_answer or system.collect(runner, None)
            answers.append((system.settings, collected))
            farms[system.name] = collected
            for finding in _check_batch_system(settings, system, runner, collected):
                yield finding._replace(message=f"{system.name}: {finding.message}")
        except GisfarmError as error:
            remedy = error.remedy or "check that the server is up and the command works by hand"
            yield Finding("critical", f"{system.name}: {error}", remedy)
    yield from unknown_queues(settings, answers)
    yield from unknown_in_downtimes(settings, farms)


def _check_batch_system(
    settings: Settings, system: BatchSystem, runner: Runner, collected: Farm
) -> Iterator[Finding]:
    farm = apply_overrides(collected, system.settings, runner.now, runner.zone)
    farm = with_reservations(farm, settings, system.name, runner.now, runner.zone, None)
    yield Finding(
        "ok",
        f"{farm.lrms_type} {farm.lrms_version or ''} answers, with {len(farm.queues)} queues, "
        f"{len(farm.nodes)} nodes and {len(farm.jobs)} jobs",
    )
    try:
        own_findings = list(system.new_provider(runner).checkup())
    finally:
        runner.close()
    yield from own_findings
    for problem in farm.problems:
        yield Finding(
            "warning",
            f"published as degraded: {problem}",
            "mend the cause named; if it is gisfarm's, report it with `gisfarm capture`",
        )
    yield from _check_usable_nodes(farm, system.settings.max_lost_percent)
    yield from check_reservations(farm, runner.now)
    yield from _check_homogeneity(farm)
    yield from check_offers(settings, system.name, farm)


def _check_usable_nodes(farm: Farm, max_lost_percent: int) -> Iterator[Finding]:
    remedy = "see why with 'gisfarm nodes --unusable', and bring them back"
    if farm.nodes and not any(node.usable for node in farm.nodes):
        yield Finding("critical", "no node can take work, so no job can start", remedy)
        return
    for queue in farm.queues:
        if NO_USABLE_NODE not in (queue.status_info or ""):
            continue
        message = f"no node of the queue {queue.name} can take work"
        if waiting := (farm.job_counts(queue) or JobCounts()).idle:
            yield Finding("critical", f"{message}, and it has {counted(waiting)} waiting", remedy)
        # One that is closed for another reason too is out of use on purpose.
        elif queue.status_info == NO_USABLE_NODE:
            yield Finding("warning", message, remedy)

    capacity = farm.capacity()
    if lost := capacity.lost_cpus:
        whole = lost + sum(node.cpus or 0 for node in farm.nodes if not node.is_lost)
        states = ", ".join(state_counts(node for node in farm.nodes if node.is_lost))
        message = f"{lost} of {whole} CPUs ({lost / whole:.0%}) are lost; of the nodes, {states}"
        if 100 * lost > max_lost_percent * whole:
            yield Finding("warning", message, f"{remedy}, or raise max_lost_percent")
        else:
            yield Finding("ok", message)


def _check_homogeneity(farm: Farm) -> Iterator[Finding]:
    for queue in farm.queues:
        capacity = farm.capacity(queue)
        for kinds in (capacity.architectures, capacity.operating_systems):
            if len(kinds) > 1:
                yield Finding(
                    "warning",
                    f"the queue {queue.name} mixes {', '.join(kinds)}; all are published",
                    "split the queue, or set its architecture or operating_system",
                )
