"""Records as rows. Personal fields are taken in here alone, and only where they may be shown."""

from __future__ import annotations

import time
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Any

from gisfarm.directory.reader import PublishedJob, PublishedJobManager, PublishedQueue
from gisfarm.history.record import JobRecord
from gisfarm.monitor.queries import ReportedJob
from gisfarm.monitor.statuses import is_standard_status

Document = dict[str, Any]

COUNTS = (
    *("total_cpus", "free_cpus", "total_gpus", "free_gpus"),
    *("total_jobs", "running_jobs", "idle_jobs", "held_jobs", "suspended_jobs"),
)
_QUEUE_FIELDS = (
    *("max_running_jobs", "max_total_jobs", "max_wall_seconds", "max_cpu_seconds"),
    *("max_memory_mb", "priority", "estimated_wait_seconds", "worst_wait_seconds", "contact"),
)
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
    return {
        "site": one.site,
        "jobmanager": one.id,
        **fields(one, ("lrms_type", "lrms_version", "cluster", "health", "health_info", *COUNTS)),
        "collected_at": instant(one.collected_at),
        "valid_until": instant(one.valid_until),
        "expired": time.time() > (one.valid_until or 0),
    }


def queue_row(queue: PublishedQueue) -> Document:
    return {
        "site": queue.site,
        "jobmanager": queue.jobmanager.id,
        "queue": queue.name,
        **fields(queue, ("status", *COUNTS, *_QUEUE_FIELDS)),
        "restricted": queue.is_restricted,
    }


def job_row(job: PublishedJob, personal: bool) -> Document:
    return {
        "site": job.site,
        "jobmanager": job.jobmanager_id,
        "id": job.local_id,
        **fields(job, ("state", "queues", "cpus", "pending_reason", "wall_seconds", "hosts")),
        "submit_time": instant(job.submit_time),
        "start_time": instant(job.start_time),
        **fields(job, _OWNER_FIELDS, personal),
    }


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
