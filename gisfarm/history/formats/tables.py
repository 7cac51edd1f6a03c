"""Jobs as JSON and CSV, with the same fields."""

from __future__ import annotations

import json
from collections.abc import Iterable
from operator import attrgetter
from typing import TextIO

from gisfarm import tables
from gisfarm.history.formats.ccjl import unmapped_values
from gisfarm.history.record import JobRecord

_ATTRIBUTES = {
    "cluster": "cluster",
    "job_id": "local_id",
    "state": "outcome",
    **{name: name for name in ("queue", "user", "group", "project", "name", "job_type")},
    **{name: name for name in ("submit_time", "eligible_time", "start_time", "end_time")},
    "wait_seconds": "wait_seconds",
    "wall_seconds": "run_seconds",
    **{name: name for name in ("time_limit_seconds", "cpu_seconds", "cpus", "gpus")},
    "nodes": "node_count",
    **{name: name for name in ("requested_memory_mb", "used_memory_mb", "exit_code")},
    **{name: name for name in ("grid_job_id", "grid_user", "vo", "source")},
}
_values = attrgetter(*_ATTRIBUTES.values())


def write_json(jobs: Iterable[JobRecord], output: TextIO) -> None:
    tables.write_json(map(_fields, jobs), output)


def _fields(job: JobRecord) -> dict[str, object]:
    fields = dict(zip(_ATTRIBUTES, _values(job)), hosts=job.hosts, fqan=job.fqan)
    if job.hardware_threads:
        fields["hardware_threads"] = dict(job.hardware_threads)
    if job.environment:
        fields["environment"] = json.loads(job.environment)
    if job.ccjl and (unmapped := unmapped_values(job.ccjl)):
        fields["ccjl"] = unmapped
    return fields


def write_csv(jobs: Iterable[JobRecord], output: TextIO) -> None:
    rows = ((*_values(job), " ".join(job.hosts), job.fqan) for job in jobs)
    tables.write_csv([*_ATTRIBUTES, "hosts", "fqan"], rows, output)
