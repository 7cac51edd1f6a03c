"""Turns each jobmanager into the snapshot to publish: a fresh one, else the last good one."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gisfarm.background import Background
from gisfarm.config import Settings
from gisfarm.cycle.detection import FIRST_LOOK_BACK_SECONDS, JobManager
from gisfarm.cycle.last_good import LastGood, LastGoodFile
from gisfarm.cycle.overrides import apply_overrides
from gisfarm.errors import CollectionError, GisfarmError, StateError
from gisfarm.grid import add_grid_information
from gisfarm.model import Farm, Problem, Snapshot
from gisfarm.model.changes import JobChanges, compare_jobs
from gisfarm.model.lifecycle import Lifecycle, lifecycle_of
from gisfarm.waits import add_wait_estimates

# A job may end a little before a collection and be reported only after it; clocks differ too.
FINISHED_OVERLAP_SECONDS = 120
MAX_LOOK_BACK_SECONDS = 7 * 86400


@dataclass
class Observation:
    """What one run has learnt of one jobmanager."""

    jobmanager: JobManager
    snapshot: Snapshot
    file: LastGoodFile
    # `changes` lead from the set of jobs named `previous_serial` to the one named `serial`.
    changes: JobChanges = field(default_factory=JobChanges)
    serial: str | None = None
    previous_serial: str | None = None
    lifecycle: Lifecycle = field(default_factory=Lifecycle)
    all_seen_at: int = 0
    # What the admin should be told.
    complaints: list[GisfarmError] = field(default_factory=list)

    @property
    def has_data(self) -> bool:
        return self.snapshot.collected_at is not None

    def without_data(self) -> Observation:
        """The same jobmanager and failure, as if it had never answered."""
        farm = Farm(self.jobmanager.provider, sees_all_jobs=False)
        snapshot = replace(self.snapshot, farm=farm, collected_at=None, valid_until=None)
        return replace(self, snapshot=snapshot)

    def save(self) -> None:
        if self.serial and not self.snapshot.failure:
            self.file.save(
                LastGood(self.snapshot, self.serial, self.jobmanager.provider, self.all_seen_at)
            )


def observe(
    settings: Settings,
    jobmanagers: Sequence[JobManager],
    *,
    learn: bool = False,
    state_dir: Path | None = None,
) -> list[Observation]:
    """Collect all jobmanagers at once. Only with `learn` is anything asked or kept for later."""
    folder = state_dir or settings.state_path
    observers = [_Observer(settings, jobmanager, learn, folder) for jobmanager in jobmanagers]
    try:
        for observer in observers:
            observer.start()
        return [observer.finish() for observer in observers]
    finally:
        for observer in observers:
            observer.runner.close()


class _Observer:
    def __init__(
        self, settings: Settings, jobmanager: JobManager, learn: bool, state_dir: Path
    ) -> None:
        self._settings, self._jobmanager, self._learn = settings, jobmanager, learn
        self._now = int(time.time())
        self.runner = jobmanager.new_runner()
        self._blank = Snapshot(
            site=settings.site_name,
            host=settings.host_name,
            name=jobmanager.name,
            contact=jobmanager.settings.contact or f"{settings.host_name}:2119/{jobmanager.name}",
            gram_version=jobmanager.settings.gram_version,
            farm=Farm(jobmanager.provider, sees_all_jobs=False),
        )
        # Compared with the live snapshot, a recording would seem to have ended living jobs.
        folder = state_dir / "replay" if jobmanager.replay else state_dir
        self._file = LastGoodFile(folder, self._blank.id)

    def start(self) -> None:
        self._collection = Background(partial(self._collect, self._finished_since()))

    def finish(self) -> Observation:
        observation = Observation(self._jobmanager, self._blank, self._file)
        try:
            previous = self._file.load()
        except StateError as error:
            previous = None
            observation.complaints.append(error)
        observation.previous_serial = previous.serial if previous else None
        try:
            farm = self._collection.result()
        except CollectionError as error:
            observation.snapshot = self._stale(previous, error)
            observation.serial = observation.previous_serial
            message = f"{self._blank.name} is stale: {error}"
            observation.complaints.append(GisfarmError(message, remedy=error.remedy))
        else:
            self._fill(observation, farm, previous)
        return observation

    def _finished_since(self) -> int | None:
        if not self._learn:
            return None
        now, last_time = self.runner.now, self._file.all_seen_at()
        if last_time is None or self._jobmanager.replay:
            return now - FIRST_LOOK_BACK_SECONDS
        return max(min(last_time, now) - FINISHED_OVERLAP_SECONDS, now - MAX_LOOK_BACK_SECONDS)

    def _collect(self, finished_since: int | None) -> Farm:
        return self._jobmanager.first_answer or self._jobmanager.collect(
            self.runner, finished_since
        )

    def _fill(self, observation: Observation, collected: Farm, previous: LastGood | None) -> None:
        farm = apply_overrides(collected, self._jobmanager.settings, self._now, self.runner.zone)
        snapshot = replace(
            self._blank,
            farm=farm,
            collected_at=self._now,
            valid_until=self._now + self._settings.validity,
        )
        snapshot = add_grid_information(self._settings, snapshot)
        before = previous.snapshot.farm.jobs if previous else ()
        jobs, observation.changes = compare_jobs(before, snapshot.farm.jobs)
        snapshot = replace(snapshot, farm=replace(snapshot.farm, jobs=jobs))
        observation.lifecycle = lifecycle_of(
            snapshot, observation.changes, previous.snapshot if previous else None, collected
        )
        observation.snapshot = self._with_waits(snapshot, observation.lifecycle)
        observation.all_seen_at = (
            previous.all_seen_at if previous and not farm.sees_all_jobs else self._now
        )
        observation.serial = os.urandom(8).hex()
        observation.complaints += [
            GisfarmError(f"{snapshot.name} is degraded: {problem}")
            for problem in snapshot.farm.problems
        ]

    def _with_waits(self, snapshot: Snapshot, lifecycle: Lifecycle) -> Snapshot:
        """A recording is judged at its own time, and teaches nothing."""
        then = replace(snapshot, collected_at=self.runner.now)
        learn = self._learn and not self._jobmanager.replay
        return replace(
            snapshot, farm=add_wait_estimates(self._settings, then, lifecycle, learn=learn).farm
        )

    def _stale(self, previous: LastGood | None, error: CollectionError) -> Snapshot:
        stale = replace(self._blank, failure=Problem(error.public_message))
        if previous is None:
            return stale
        old = previous.snapshot
        jobless = replace(stale, farm=replace(old.farm, jobs=()))
        # The stored queues lack their subjects, and nothing else.
        mapped = add_grid_information(self._settings, jobless).farm.queues
        queues = tuple(
            replace(queue, authorized_subjects=with_subjects.authorized_subjects)
            for queue, with_subjects in zip(old.farm.queues, mapped)
        )
        collected_at, valid_until = old.collected_at or 0, old.valid_until or 0
        return replace(
            stale,
            farm=replace(old.farm, queues=queues),
            collected_at=collected_at,
            valid_until=valid_until,
            # After the clock has jumped back, the data's age is not known.
            expired=not collected_at - self._settings.validity <= self._now <= valid_until,
        )
