"""What a publishing run does to the history: it adds ended runs, samples and changes."""

from __future__ import annotations

import time
from collections.abc import Sequence
from operator import attrgetter

from gisfarm.config.settings import Settings
from gisfarm.database import transaction
from gisfarm.history.changes import drop_changes_before, note_changes
from gisfarm.history.queries import published_clusters
from gisfarm.history.record import JobRecord, Source
from gisfarm.history.samples import add_sample, drop_samples_before
from gisfarm.history.steps import DAY
from gisfarm.history.store import DEMO, History, history_path, open_history
from gisfarm.model import FinishedJob, GridIdentity, Snapshot
from gisfarm.model.lifecycle import Lifecycle

_NO_GRID = GridIdentity()
# The site in gisfarm/demo/gisfarm.yaml.
_DEMO_SITE = "DEMO-RECORDING"
_END_FIELDS = (
    *("outcome", "end_time", "exit_code", "cpu_seconds"),
    *("requested_memory_mb", "used_memory_mb", "gpus"),
)
_END_COLUMNS = ", ".join(("local_id", "submit_time", *_END_FIELDS))
_end_of = attrgetter(*_END_FIELDS)


def record_ended_jobs(settings: Settings, snapshot: Snapshot, lifecycle: Lifecycle) -> None:
    """Store the runs that are over, or raise StateError. The same may be given again."""
    if snapshot.failure:
        return
    cluster = snapshot.cluster
    with open_history(settings, create=True) as history:
        if snapshot.site != _DEMO_SITE:
            history.drop_demo()
            history.note_cluster(cluster, snapshot.farm.lrms_type, snapshot.farm.nodes)
        elif published_clusters(history):
            return
        else:
            history.note_cluster(cluster, DEMO, snapshot.farm.nodes)
        history.drop_vanished(cluster, lifecycle.submitted)
        finished = _not_yet_recorded(history, cluster, lifecycle.finished)
        history.add(
            [record_of(cluster, "batch", one) for one in finished]
            + [record_of(cluster, "vanished", one) for one in lifecycle.vanished]
        )
        now = snapshot.collected_at or int(time.time())
        apply_retention(history, settings.history.retention, now)


def record_farm(settings: Settings, snapshot: Snapshot, *, is_degraded: bool = False) -> None:
    """Store a sample and what has changed, or raise StateError. A failure only ends the sample."""
    if snapshot.failure and not history_path(settings).exists():
        return
    now = (not snapshot.failure and snapshot.collected_at) or int(time.time())
    with open_history(settings, create=True) as history:
        # If a power cut takes this transaction, the next run finds the same changes.
        history.connection.execute("PRAGMA synchronous = NORMAL")
        with transaction(history.connection):
            add_sample(history, snapshot, now)
            if not snapshot.failure:
                note_changes(history, snapshot, is_degraded, now)


def _not_yet_recorded(
    history: History, cluster: str, ends: Sequence[FinishedJob]
) -> Sequence[FinishedJob]:
    """Collections overlap, so most of the ends that one reports have been recorded already."""
    if not (times := [one.end_time for one in ends if one.end_time]):
        return ends
    query = (
        f"SELECT {_END_COLUMNS}, (grid_job_id IS NOT NULL) + (grid_user IS NOT NULL)"
        " FROM jobs INDEXED BY jobs_by_time"
        " WHERE latest_time BETWEEN ? AND ? AND cluster = ? AND source = 'batch'"
    )
    rows = history.connection.execute(query, (min(times), max(times), cluster))
    # A gateway's record may come a run later than the job's end.
    known = {row[:-1]: row[-1] for row in rows}
    return [
        one
        for one in ends
        if known.get((one.job.local_id, one.job.submit_time, *_end_of(one)), -1)
        < sum(value is not None for value in (one.job.grid or _NO_GRID)[:2])
    ]


def record_of(cluster: str, source: Source, finished: FinishedJob) -> JobRecord:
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
        gpus=job.gpus if finished.gpus is None else finished.gpus,
        wall_seconds=job.wall_seconds,
        time_limit_seconds=job.time_limit_seconds,
        cpu_seconds=finished.cpu_seconds,
        requested_memory_mb=finished.requested_memory_mb,
        used_memory_mb=finished.used_memory_mb,
        exit_code=finished.exit_code,
        hosts=job.hosts,
        grid_job_id=grid.job_id,
        grid_user=grid.subject,
        vo=job.vo or grid.vo,
        fqan=grid.fqan,
    )


def apply_retention(history: History, retention: int | None, now: int) -> None:
    """Called on every run, so that the clock has a past by the time a retention is set."""
    believed = _believed_time(history, now, min(DAY, retention // 20) if retention else DAY)
    if retention:
        history.drop_before(believed - retention)
        drop_samples_before(history, believed - retention)
        drop_changes_before(history, believed - retention)


def _believed_time(history: History, now: int, probation: int) -> int:
    """`now`, unless the clock has leapt forward and has not run for `probation` seconds since.

    Two readings are kept, at least that far apart, and only the earlier one is believed.
    """
    counters = dict(history.connection.execute("SELECT name, value FROM counters"))
    stored = counters.get("earlier_clock", now), counters.get("later_clock", 0)
    earlier, later = min(stored[0], now), min(stored[1], now)
    if now - later > probation:
        earlier, later = later or earlier, now
    if (earlier, later) != stored:
        with transaction(history.connection):
            history.connection.execute(
                "REPLACE INTO counters VALUES ('earlier_clock', ?), ('later_clock', ?)",
                (earlier, later),
            )
    return int(min(now, earlier + 2 * probation))
