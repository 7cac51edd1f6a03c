"""Records as rows. Personal fields are taken in here alone, and only where they may be shown."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Any

from gisfarm.attributes import JOB, JOBMANAGER
from gisfarm.directory.reader import PublishedJob, PublishedJobManager
from gisfarm.directory.records import rows_of
from gisfarm.history.record import JobRecord
from gisfarm.monitor.queries import ReportedJob
from gisfarm.monitor.statuses import is_standard_status

Document = dict[str, Any]

_RECORD_FIELDS = (
    *("cpus", "gpus", "hosts", "wait_seconds", "time_limit_seconds", "cpu_seconds"),
    *("requested_memory_mb", "used_memory_mb", "exit_code", "source"),
)
_OWNER_FIELDS = ("user", "name", "grid_job_id", "grid_user")
_YEAR_9999 = 253_370_764_800


def instant(seconds: float | None) -> datetime | None:
    if seconds is None or not 0 <= seconds < _YEAR_9999:
        return None
    return datetime.fromtimestamp(int(seconds), timezone.utc)


def fields(record: object, names: Iterable[str], shown: bool = True) -> Document:
    return {name: getattr(record, name) if shown else None for name in names}


def jobmanager_row(one: PublishedJobManager) -> Document:
    (row,) = rows_of(JOBMANAGER, [one], instant, personal=False)
    return {**row, "expired": one.is_expired}


def job_row(job: PublishedJob, personal: bool) -> Document:
    return next(rows_of(JOB, [job], instant, personal=personal))


def record_row(record: JobRecord, personal: bool) -> Document:
    times = ("submit_time", "eligible_time", "start_time", "end_time")
    return {
        "cluster": record.cluster,
        "id": record.local_id,
        **fields(record, ("outcome", "queue", *_RECORD_FIELDS)),
        "wall_seconds": record.run_seconds,
        **{name: instant(getattr(record, name)) for name in times},
        **fields(record, (*_OWNER_FIELDS, "group", "project", "vo"), personal),
    }


def report_row(job: ReportedJob, personal: bool) -> Document:
    return {
        "report": job.number,
        "cluster": job.cluster,
        "id": job.local_id,
        **fields(job, ("state", "host", "lost_datagrams")),
        "status": shown_status(job.status, personal),
        "first_seen": instant(job.first_seen),
        "last_seen": instant(job.last_seen),
        **fields(job, ("task", "job"), personal),
    }


def shown_status(status: str | None, personal: bool) -> str | None:
    """A status in the job's own words may say anything."""
    return status if personal or is_standard_status(status) else None
