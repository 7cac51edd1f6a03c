"""What PBS's variables tell a process of the job that it is in."""

from __future__ import annotations

from collections.abc import Mapping

from gisfarm.config.providers import OwnJob


def own_job(environment: Mapping[str, str]) -> OwnJob | None:
    if not (local_id := environment.get("PBS_JOBID")):
        return None
    number, _, server = local_id.partition(".")
    index = number.partition("[")[2].rstrip("]")
    return OwnJob(local_id, server.partition(".")[0] or None, index or None)
