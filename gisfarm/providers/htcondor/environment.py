"""What HTCondor tells a process of the job that it is in: a variable names a file with its ad."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from gisfarm.config.providers import OwnJob


def own_job(environment: Mapping[str, str]) -> OwnJob | None:
    if not (file := environment.get("_CONDOR_JOB_AD")):
        return None
    try:
        ad = Path(file).read_text("utf-8", "replace")
    except OSError:
        return None
    found = re.findall(r'^(\w+) = "?(.*?)"?$', ad, re.MULTILINE)
    values = {name.lower(): value for name, value in found}
    cluster, process = values.get("clusterid"), values.get("procid")
    if not cluster or not process:
        return None
    schedd = values.get("globaljobid", "").partition("#")[0]
    is_array = process != "0" or values.get("totalsubmitprocs", "1") != "1"
    rank = environment.get("_CONDOR_PROCNO")
    return OwnJob(
        f"{cluster}.{process}",
        schedd.partition(".")[0] or None,
        process if is_array else None,
        None if rank in ("", "0") else rank,
    )
