"""Follows a grid job through requeues that give it a new submit time.

A gateway's record fits only the first. Where in doubt, the job is a new one, with no identity.
"""

from __future__ import annotations

from collections.abc import Iterable

from gisfarm.grid.cache import Cache
from gisfarm.model import Job, Snapshot
from gisfarm.model.lifecycle import is_same_job


class Requeues:
    def __init__(self, snapshot: Snapshot, cache: Cache) -> None:
        self._farm = snapshot.farm
        is_needed = self._farm.requeue_renews_submit_time
        before, self._kept = cache.section("requeues") if is_needed else ({}, {})
        self._now = snapshot.collected_at or 0
        self._last_run: int = before.get("at", 0)
        # By local id: the user, the name, the latest submit time and the first.
        self._seen = before.get("jobs", {})
        is_recent = self._now - self._last_run <= (snapshot.valid_until or 0) - self._now
        # A batch system that starts afresh counts its ids from 1 again, and has no older job left.
        self._ids_are_kept = is_recent and any(
            job.submit_time and job.submit_time < self._last_run for job in snapshot.farm.jobs
        )

    def as_first_submitted(self, job: Job) -> Job:
        """The job, with the submit time that it had when its gateway made a record of it."""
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
            job.local_id: [
                *(job.user, job.name, job.submit_time),
                self.as_first_submitted(job).submit_time,
            ]
            for job in jobs
            if job.grid
        }
