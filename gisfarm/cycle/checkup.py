"""Checks, for `doctor`, what a publishing run needs short of the directory."""

from __future__ import annotations

import os
from collections.abc import Iterator

from gisfarm.config import Settings
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.cycle.detection import JobManager, choose_jobmanagers
from gisfarm.cycle.overrides import apply_overrides, matches
from gisfarm.errors import Finding, GisfarmError
from gisfarm.model import Farm, Job, Queue, Snapshot
from gisfarm.schemas.rendering import Renderer
from gisfarm.schemas.trees import tree_of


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
    farm = Farm("slurm", queues=(Queue("queue"),), jobs=(job,))
    snapshot = Snapshot("site", "host", "name", "contact", farm, collected_at=1, valid_until=2)
    renderer = Renderer(settings.templates)
    for schema in settings.schemas:
        list(tree_of(snapshot, schema, settings, renderer).job_entries(farm.jobs))
    yield Finding("ok", f"the templates in {settings.templates} render")


def check_batch_systems(settings: Settings) -> Iterator[Finding]:
    for jobmanager in choose_jobmanagers(settings):
        try:
            for finding in _check_jobmanager(jobmanager):
                yield finding._replace(message=f"{jobmanager.name}: {finding.message}")
        except GisfarmError as error:
            remedy = error.remedy or "check that the server is up and the command works by hand"
            yield Finding("critical", f"{jobmanager.name}: {error}", remedy)


def _check_jobmanager(jobmanager: JobManager) -> Iterator[Finding]:
    runner = jobmanager.new_runner()
    collected = jobmanager.first_answer or jobmanager.collect(runner, None)
    farm = apply_overrides(collected, jobmanager.settings, runner.now, runner.zone)
    yield Finding(
        "ok",
        f"{farm.lrms_type} {farm.lrms_version or ''} answers, with {len(farm.queues)} queues, "
        f"{len(farm.nodes)} nodes and {len(farm.jobs)} jobs",
    )
    try:
        own_findings = list(jobmanager.new_provider(runner).checkup())
    finally:
        runner.close()
    yield from own_findings
    for problem in farm.problems:
        yield Finding(
            "warning",
            f"published as degraded: {problem}",
            "mend the cause named; if it is gisfarm's, report it with `gisfarm capture`",
        )
    yield from _check_overrides(collected, jobmanager.settings)
    yield from _check_homogeneity(farm)


def _check_overrides(farm: Farm, settings: JobManagerSettings) -> Iterator[Finding]:
    names = [queue.name for queue in farm.queues]
    for pattern in settings.queues:
        if not any(matches(pattern, name) for name in names):
            yield Finding(
                "warning",
                f"the settings for the queue '{pattern}' match no queue",
                f"use one of {', '.join(names[:20])}, in the same letter case",
            )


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
