"""Follows a grid job through requeues that give it a new submit time.

A gateway's record fits only the first. Where in doubt, the job is a new one, with no identity.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gisfarm.grid.cache import Cache
from gisfarm.model import Job, Snapshot
from gisfarm.model.lifecycle import is_same_job


class Requeues:
    def __init__(self, snapshot: Snapshot, known: Mapping[str, Job], cache: Cache) -> None:
        """`known` has the last run's grid jobs."""
        self._farm, self._known = snapshot.farm, known
        is_needed = self._farm.requeue_renews_submit_time
        before, self._kept = cache.section("requeues") if is_needed else ({}, {})
        self._now = snapshot.collected_at or 0
        self._last_run: int = before.get("at", 0)
        # Of requeued jobs, by local id: the user, the name, the latest submit time and the first.
        self._seen = dict(before.get("jobs", {}))
        is_recent = self._now - self._last_run <= (snapshot.valid_until or 0) - self._now
        # A batch system that starts afresh counts its ids from 1 again, and has no older job left.
        self._ids_are_kept = is_recent and any(
            job.submit_time and job.submit_time < self._last_run for job in snapshot.farm.jobs
        )

    def as_first_submitted(self, job: Job) -> Job:
        """The job, with the submit time that it had when its gateway made a record of it."""
        old = self._known.get(job.local_id)
        if old and old.submit_time != job.submit_time:
            self._seen.setdefault(job.local_id, [old.user, old.name, *[old.submit_time] * 2])
        if job.local_id not in self._seen:
            return job
        user, name, latest, first = self._seen[job.local_id]
        original = job._replace(user=user, name=name, submit_time=first)
        if job.submit_time in (None, first) or not is_same_job(self._farm, original, job):
            return job
        is_requeued = self._ids_are_kept and (job.submit_time or 0) >= self._last_run
        return original if is_requeued or job.submit_time == latest else job

    def remember(self, jobs: Iterable[Job]) -> None:
        self._kept["at"] = self._now
        self._kept["jobs"] = {
            job.local_id: [job.user, job.name, job.submit_time, first]
            for job in (jobs if self._seen else ())
            if job.local_id in self._seen
            and job.grid
            and (first := self.as_first_submitted(job).submit_time) != job.submit_time
        }
