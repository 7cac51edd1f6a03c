"""What LSF's variables tell a process of the job that it is in."""

from __future__ import annotations

from collections.abc import Mapping

from gisfarm.config.providers import OwnJob


def own_job(environment: Mapping[str, str]) -> OwnJob | None:
    if not (local_id := environment.get("LSB_JOBID")):
        return None
    cluster = environment.get("LSB_EXEC_CLUSTER") or None
    if (index := environment.get("LSB_JOBINDEX") or "0") == "0":
        return OwnJob(local_id, cluster)
    return OwnJob(f"{local_id}[{index}]", cluster, index)
