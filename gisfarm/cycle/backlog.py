"""What the history is still owed: jobs not yet asked for, and jobs that could not be written."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from gisfarm.config import Settings
from gisfarm.errors import GisfarmError, StateError
from gisfarm.frozen import frozen, replace
from gisfarm.model import Farm, Snapshot
from gisfarm.model.codec import decode, encode
from gisfarm.model.lifecycle import Lifecycle
from gisfarm.state import DamagedError, StoredFile, state_errors

FORMAT_VERSION = 1
# How far back the first run asks for finished jobs. Older ones are for `history import`.
FIRST_LOOK_BACK_SECONDS = 3600
# A job may end a little before a collection and be reported only after it; clocks differ too.
_OVERLAP_SECONDS = 120
_LONGEST_STEP_SECONDS = 7 * 86400
_SHORTEST_STEP_SECONDS = 3600
# Less than the day for which the outbox remembers an end, so that none is announced twice.
_LONGEST_REPEAT_SECONDS = 23 * 3600
# So that no run is held up for long once the history can be written again.
_FILES_PER_RUN = 500


class Cursor(NamedTuple):
    """How far the batch system has been asked for finished jobs.

    A gap is closed one step in each run. A step that fails is halved, since its size may be the
    cause, and one that works is doubled.
    """

    # When the batch system last answered.
    seen_at: int
    # All jobs that ended before this time have been told of.
    complete_until: int
    step_seconds: int = _LONGEST_STEP_SECONDS

    @classmethod
    def first(cls, now: int) -> Cursor:
        return cls(now, now - FIRST_LOOK_BACK_SECONDS + _OVERLAP_SECONDS)

    def span(self, now: int) -> tuple[int, int | None]:
        """The ends to ask for: since when, and until when if not until now."""
        until = self.complete_until + self.step_seconds
        return min(self.complete_until, now) - _OVERLAP_SECONDS, until if until < now else None

    def after(self, farm: Farm, now: int) -> Cursor:
        """Where the next run goes on, once `farm` has answered for this span."""
        cursor = self._advanced(farm, now)
        if farm.unidentified_since is None or farm.finished_jobs_kept_seconds is not None:
            return cursor
        again = max(farm.unidentified_since, now - _LONGEST_REPEAT_SECONDS)
        return cursor._replace(complete_until=min(cursor.complete_until, again))

    def _advanced(self, farm: Farm, now: int) -> Cursor:
        if not farm.sees_all_jobs:
            return self._replace(seen_at=now)
        if farm.finished_jobs_failure:
            step = max(self.step_seconds // 2, _SHORTEST_STEP_SECONDS)
            return self._replace(seen_at=now, step_seconds=step)
        # A batch system without accounting tells all that it remembers at once.
        until = self.span(now)[1] if farm.finished_jobs_kept_seconds is None else None
        return Cursor(now, until or now, min(2 * self.step_seconds, _LONGEST_STEP_SECONDS))

    def remark(self, snapshot: Snapshot, now: int, validity: int) -> GisfarmError | None:
        """What the admin should know about finished jobs that this run leaves unrecorded."""
        farm, name = snapshot.farm, snapshot.name
        if not farm.sees_all_jobs:
            return None
        if farm.finished_jobs_failure:
            return GisfarmError(
                f"{name}: the history lacks jobs that ended since {_utc(self.complete_until)}, "
                f"and the next run asks again: {farm.finished_jobs_failure}"
            )
        if (reached := self._advanced(farm, now).complete_until) < now:
            return GisfarmError(
                f"{name}: the history is catching up, and is complete until {_utc(reached)}"
            )
        kept = farm.finished_jobs_kept_seconds
        # A site that publishes seldom has such a gap in every run, and is not warned of it.
        if kept is None or now - self.complete_until <= max(kept, validity, _SHORTEST_STEP_SECONDS):
            return None
        return GisfarmError(
            f"{name}: the history may lack jobs that ended from {_utc(self.complete_until)} to "
            f"{_utc(now - kept)}, since the batch system no longer tells of them",
            remedy="bring in its accounting log with `gisfarm history import`",
        )


@frozen
class _Unrecorded:
    """What one run had for the history."""

    snapshot: Snapshot
    lifecycle: Lifecycle


class Backlog:
    """Gives the history each run's jobs in order, and keeps them while it cannot be written."""

    def __init__(self, settings: Settings, state_dir: Path, jobmanager_id: str) -> None:
        self._settings = settings
        self._folder = state_dir / "unrecorded" / quote(jobmanager_id, safe="")

    def record(self, snapshot: Snapshot, lifecycle: Lifecycle) -> list[GisfarmError]:
        """Return what failed. Raises StateError if the jobs are neither recorded nor kept."""
        # SQLite and the history load while the directory is written; only `publish` needs them.
        from gisfarm.history.recorder import record_ended_jobs

        failures: list[GisfarmError] = []
        waiting = sorted(self._folder.glob("[0-9]*.json"))
        try:
            for path in waiting[:_FILES_PER_RUN]:
                if earlier := _load(path, failures):
                    record_ended_jobs(self._settings, earlier.snapshot, earlier.lifecycle)
                with state_errors(path):
                    path.unlink()
            if len(waiting) <= _FILES_PER_RUN:
                record_ended_jobs(self._settings, snapshot, lifecycle)
                return failures
        except GisfarmError as error:
            failures.append(error)
        number = int(waiting[-1].stem) + 1 if waiting else 1
        try:
            _save(self._folder / f"{number:09}.json", snapshot, lifecycle)
        except StateError as error:
            raise (failures or [error])[-1] from None
        return failures


def _save(path: Path, snapshot: Snapshot, lifecycle: Lifecycle) -> None:
    if lifecycle.submitted or lifecycle.finished or lifecycle.vanished:
        farm = snapshot.farm
        bare = replace(snapshot, farm=Farm(farm.lrms_type, cluster_name=farm.cluster_name))
        needed = lifecycle._replace(started=(), released=())
        StoredFile(path, FORMAT_VERSION).write(encode(_Unrecorded(bare, needed)))


def _load(path: Path, failures: list[GisfarmError]) -> _Unrecorded | None:
    try:
        stored = StoredFile(path, FORMAT_VERSION).read()
    except DamagedError as error:
        failures.append(StateError(f"one run's finished jobs are lost: {error}"))
        return None
    return decode(_Unrecorded, json.loads(stored[1])) if stored else None


def _utc(instant: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(instant))
