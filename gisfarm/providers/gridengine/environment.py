"""What Grid Engine's variables tell a process of the job that it is in."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from gisfarm.config.providers import OwnJob


def own_job(environment: Mapping[str, str]) -> OwnJob | None:
    # Other programs set JOB_ID too. Outside an array, SGE_TASK_ID is `undefined`.
    number, task = environment.get("JOB_ID"), environment.get("SGE_TASK_ID")
    if not (number and task):
        return None
    cluster = environment.get("SGE_CLUSTER_NAME") or _cluster_name(environment)
    if task.isdecimal():
        return OwnJob(f"{number}.{task}", cluster, task)
    return OwnJob(number, cluster)


def _cluster_name(environment: Mapping[str, str]) -> str | None:
    """A job has the variable only if its execd was started with it."""
    try:
        file = Path(environment["SGE_ROOT"], environment["SGE_CELL"], "common/cluster_name")
        return file.read_text("utf-8", "replace").strip() or None
    except (KeyError, OSError):
        return None
