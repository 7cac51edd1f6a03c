"""What Slurm's variables tell a process of the job that it is in."""

from __future__ import annotations

from collections.abc import Mapping

from gisfarm.config.providers import OwnJob


def own_job(environment: Mapping[str, str]) -> OwnJob | None:
    if not (local_id := environment.get("SLURM_JOB_ID")):
        return None
    array, index = environment.get("SLURM_ARRAY_JOB_ID"), environment.get("SLURM_ARRAY_TASK_ID")
    rank = environment.get("SLURM_PROCID")
    return OwnJob(
        f"{array}_{index}" if array and index else local_id,
        environment.get("SLURM_CLUSTER_NAME") or None,
        (array and index) or None,
        None if rank in ("", "0") else rank,
    )
