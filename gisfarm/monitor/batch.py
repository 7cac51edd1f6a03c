"""Which batch job this process belongs to, from the variables that the batch system sets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Optional


class BatchJob(NamedTuple):
    system: str
    # As farmLocalJobID and the history have it.
    local_id: str
    cluster: Optional[str]
    # Tells apart the commands that inherit one job id: array tasks, and the ranks of srun.
    suffix: str = ""


def batch_job(environment: Mapping[str, str]) -> BatchJob | None:
    # Slurm comes first: its compatibility plugins set the others' variables too.
    return _slurm(environment) or _pbs(environment) or _lsf(environment)


def _slurm(environment: Mapping[str, str]) -> BatchJob | None:
    if not (local_id := environment.get("SLURM_JOB_ID")):
        return None
    array, index = environment.get("SLURM_ARRAY_JOB_ID"), environment.get("SLURM_ARRAY_TASK_ID")
    suffix = ""
    if array and index:
        local_id, suffix = f"{array}_{index}", f"_{index}"
    if (rank := environment.get("SLURM_PROCID") or "0") != "0":
        suffix += f".{rank}"
    return BatchJob("slurm", local_id, environment.get("SLURM_CLUSTER_NAME") or None, suffix)


def _pbs(environment: Mapping[str, str]) -> BatchJob | None:
    if not (local_id := environment.get("PBS_JOBID")):
        return None
    number, _, server = local_id.partition(".")
    index = number.partition("[")[2].rstrip("]")
    return BatchJob("pbs", local_id, server.partition(".")[0] or None, index and f"_{index}")


def _lsf(environment: Mapping[str, str]) -> BatchJob | None:
    if not (local_id := environment.get("LSB_JOBID")):
        return None
    cluster = environment.get("LSB_EXEC_CLUSTER") or None
    if (index := environment.get("LSB_JOBINDEX") or "0") == "0":
        return BatchJob("lsf", local_id, cluster)
    return BatchJob("lsf", f"{local_id}[{index}]", cluster, f"_{index}")
