"""The step of a publishing run that records the jobs that have ended."""

from __future__ import annotations

import time
from collections.abc import Container, Iterator

from gisfarm.config.settings import Settings
from gisfarm.history.queries import published_clusters
from gisfarm.history.record import JobRecord, Source
from gisfarm.history.retention import apply_retention
from gisfarm.history.store import DEMO, History, open_history
from gisfarm.model import FinishedJob, GridIdentity, Job, Snapshot
from gisfarm.model.changes import JobChanges

_NO_GRID = GridIdentity()
# The site in gisfarm/demo/gisfarm.yaml.
_DEMO_SITE = "DEMO-RECORDING"
_END_COLUMNS = ", ".join(("local_id", "submit_time", *FinishedJob._fields[1:]))


def record_ended_jobs(settings: Settings, snapshot: Snapshot, changes: JobChanges) -> None:
    """Store the jobs that ended, or raise StateError. The same changes may be given again."""
    if snapshot.failure:
        return
    now = snapshot.collected_at or int(time.time())
    with open_history(settings, create=True) as history:
        if snapshot.site != _DEMO_SITE:
            history.drop_demo()
            history.note_cluster(snapshot.cluster, snapshot.farm.lrms_type, snapshot.farm.nodes)
        elif published_clusters(history):
            return
        else:
            history.note_cluster(snapshot.cluster, DEMO, snapshot.farm.nodes)
        history.drop_vanished(snapshot.cluster, changes.added)
        history.add(ended_jobs(snapshot, changes, now, _recorded_ends(history, snapshot)))
        apply_retention(history, settings.history.retention, now)


def ended_jobs(
    snapshot: Snapshot, changes: JobChanges, now: int, recorded: Container[object] = ()
) -> list[JobRecord]:
    """The jobs that just went, and those reported as finished, less the ends `recorded` before."""
    if snapshot.failure or not snapshot.farm.sees_all_jobs:
        return []
    cluster, lrms_type = snapshot.cluster, snapshot.farm.lrms_type
    gone = {job.local_id: job for job in _gone(changes, lrms_type)}
    records = []
    explained = set()
    for finished in snapshot.farm.finished_jobs:
        job = finished.job
        last_seen = gone.get(job.local_id)
        if last_seen and _is_same_job(last_seen, job, lrms_type):
            explained.add(job.local_id)
            records.append(_record(cluster, "batch", _with_last_sight(finished, last_seen)))
        elif (job.local_id, job.submit_time, *finished[1:]) not in recorded:
            records.append(_record(cluster, "batch", finished))
    for job in gone.values():
        if job.local_id not in explained:
            records.append(_record(cluster, "vanished", _vanished(job, now)))
    return records


def _recorded_ends(history: History, snapshot: Snapshot) -> set[object]:
    """Runs overlap, so most of the finished jobs in a snapshot have been recorded already."""
    if not (times := [one.end_time for one in snapshot.farm.finished_jobs if one.end_time]):
        return set()
    query = (
        f"SELECT {_END_COLUMNS} FROM jobs INDEXED BY jobs_by_time"
        " WHERE latest_time BETWEEN ? AND ? AND cluster = ? AND source = 'batch'"
    )
    return set(history.connection.execute(query, (min(times), max(times), snapshot.cluster)))


def _gone(changes: JobChanges, lrms_type: str) -> Iterator[Job]:
    yield from changes.removed
    yield from (old for old, new in changes.changed if not _is_same_job(old, new, lrms_type))


def _is_same_job(old: Job, new: Job, lrms_type: str) -> bool:
    if old.submit_time == new.submit_time or old.submit_time is None or new.submit_time is None:
        return True
    # Slurm gives a requeued job a new submit time, which must not pass for a reused id.
    return (
        lrms_type == "slurm"
        and new.submit_time > old.submit_time
        and (old.user, old.name) == (new.user, new.name)
    )


def _with_last_sight(finished: FinishedJob, seen: Job) -> FinishedJob:
    """Add what only the live job showed: a gateway forgets a job as soon as it ends."""
    job = finished.job
    if (job.grid or not seen.grid) and job.submit_time is not None:
        return finished
    job = job._replace(grid=job.grid or seen.grid, submit_time=job.submit_time or seen.submit_time)
    return finished._replace(job=job)


def _vanished(job: Job, now: int) -> FinishedJob:
    end_time = now
    if job.start_time and job.time_limit_seconds and job.state == "running":
        # After a long gap between runs, the limit is the better guess.
        longest = max(job.time_limit_seconds, job.wall_seconds or 0)
        end_time = min(now, job.start_time + longest)
    return FinishedJob(job, "unknown", end_time)


def _record(cluster: str, source: Source, finished: FinishedJob) -> JobRecord:
    job = finished.job
    grid = job.grid or _NO_GRID
    return JobRecord(
        cluster,
        job.local_id,
        source,
        job.submit_time,
        job.start_time,
        finished.end_time,
        finished.outcome,
        queue=job.queues[0] if job.queues else None,
        user=job.user,
        group=job.group,
        project=job.account,
        name=job.name,
        cpus=job.cpus,
        gpus=finished.gpus,
        wall_seconds=job.wall_seconds,
        time_limit_seconds=job.time_limit_seconds,
        cpu_seconds=finished.cpu_seconds,
        requested_memory_mb=finished.requested_memory_mb,
        used_memory_mb=finished.used_memory_mb,
        exit_code=finished.exit_code,
        hosts=job.hosts,
        grid_job_id=grid.job_id,
        grid_user=grid.subject,
        vo=grid.vo,
    )
