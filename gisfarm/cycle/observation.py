"""One jobmanager in one run: from the batch system's answer to the snapshot to publish."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path

from gisfarm.config import Settings
from gisfarm.config.endpoints import endpoint_of
from gisfarm.cycle.backlog import Backlog, Cursor
from gisfarm.cycle.batch_systems import BatchSystem
from gisfarm.cycle.last_good import LastGood, LastGoodFile
from gisfarm.cycle.overrides import apply_overrides, with_offers, without_hidden_queues
from gisfarm.cycle.reservations import with_reservations
from gisfarm.errors import CollectionError, GisfarmError, StateError
from gisfarm.frozen import replace
from gisfarm.grid import add_grid_information
from gisfarm.grid.cache import Cache
from gisfarm.model import Farm, Problem, Snapshot
from gisfarm.model.changes import JobChanges, NodeChanges, compare_jobs, compare_nodes
from gisfarm.model.lifecycle import Lifecycle, lifecycle_of
from gisfarm.waits import WaitMemory, add_expected_starts, add_wait_estimates


class Observation:
    """Its methods stand in the order in which `run` calls them."""

    def __init__(
        self, settings: Settings, system: BatchSystem, state_dir: Path, wants_ends: bool
    ) -> None:
        self.system, self.runner = system, system.new_runner()
        self.collected = Farm(system.provider, sees_all_jobs=False)
        endpoint = endpoint_of(settings, system.name, system.provider, system.settings.contact)
        self.snapshot = Snapshot(
            site=settings.site_name,
            host=settings.host_name,
            name=system.name,
            contact=system.settings.contact or endpoint.contact,
            endpoint_type=endpoint.type,
            gram_version=system.settings.gram_version,
            farm=self.collected,
        )
        # The changes lead from the snapshot named `previous_serial` to the one named `serial`.
        self.changes, self.node_changes = JobChanges(), NodeChanges()
        self.serial: str | None = None
        self.previous_serial: str | None = None
        self.lifecycle = Lifecycle()
        # What the admin should be told.
        self.complaints: list[GisfarmError] = []

        self._settings, self._wants_ends, self._now = settings, wants_ends, int(time.time())
        # A recording shares nothing with live runs: its jobs would seem to replace the living ones.
        self._folder = state_dir / "replay" if system.replay else state_dir
        self._file = LastGoodFile(self._folder, self.snapshot.id)
        self._grid_cache = Cache(self._folder, self.snapshot.id)
        self._previous: LastGood | None = None
        self._doubts_cursor = False
        # A recording's clock stands at the time when it was made.
        self._batch_time = self.runner.now
        stored = None if system.replay else self._file.cursor()
        self._cursor = stored or Cursor.first(self._batch_time)

    def __enter__(self) -> Observation:
        return self

    def __exit__(self, *error: object) -> None:
        """End the batch commands that still run, as after Ctrl-C."""
        self.runner.close()

    @property
    def has_data(self) -> bool:
        return self.snapshot.collected_at is not None

    def ask(self) -> Farm:
        """Run the batch commands. This changes nothing here, and so may run in a thread."""
        since, until = self._cursor.span(self._batch_time) if self._wants_ends else (None, None)
        return self.system.first_answer or self.system.collect(self.runner, since, until)

    def load_previous(self) -> None:
        try:
            self._previous = self._file.load()
        except StateError as error:
            self.complaints.append(error)
            # The span that was asked for came from this file's header, which may be wrong too.
            self._doubts_cursor = True
        self.serial = self.previous_serial = self._previous.serial if self._previous else None

    def take(self, answer: Callable[[], Farm]) -> None:
        """Make the snapshot of what `ask` gave or, where that failed, of the last good data."""
        try:
            self.collected = answer()
        except CollectionError as error:
            self.snapshot = self._stale(error)
            self._hide_in_stale_data()
            # A downtime is often the very reason why the batch system does not answer.
            old = self.snapshot.farm
            self.snapshot = replace(self.snapshot, farm=self._with_reservations(old, old))
            message = f"{self.snapshot.name} is stale: {error}"
            self.complaints.append(GisfarmError(message, remedy=error.remedy))
            return
        if self._previous:
            earlier = self._previous.snapshot.farm
            self.collected = self.collected.with_rules_of(earlier).with_silent_servers_of(earlier)
        self.serial = os.urandom(8).hex()
        valid_until = self._now + self._settings.validity
        self.snapshot = replace(self.snapshot, collected_at=self._now, valid_until=valid_until)

    def enrich(self) -> None:
        farm = apply_overrides(self.collected, self.system.settings, self._now, self.runner.zone)
        earlier = self._previous.snapshot.farm if self._previous else None
        snapshot = replace(self.snapshot, farm=self._with_reservations(farm, earlier))
        self.snapshot = add_grid_information(self._settings, snapshot, self._grid_cache, earlier)
        self.complaints += [
            GisfarmError(f"{snapshot.name} is degraded: {problem}")
            for problem in self.snapshot.farm.problems
        ]

    def compare(self) -> None:
        before, farm = self._previous.snapshot if self._previous else None, self.snapshot.farm
        jobs, self.changes = compare_jobs(before.farm.jobs if before else (), farm.jobs)
        nodes, self.node_changes = compare_nodes(
            before.farm.nodes if before else (), farm.nodes, farm.queues, self._batch_time
        )
        self.snapshot = replace(self.snapshot, farm=replace(farm, jobs=jobs, nodes=nodes))
        self.lifecycle = lifecycle_of(self.snapshot, self.changes, before, self.collected)

    def estimate_waits(self) -> None:
        folder = self._folder if self.system.replay else self._settings.state_path
        self._waits = WaitMemory(folder, self.snapshot)
        then = replace(self.snapshot, collected_at=self._batch_time)
        estimated = add_wait_estimates(self._settings, then, self.lifecycle, self._waits)
        farm, self.changes = add_expected_starts(
            estimated.farm, self.changes, self._waits.learnt, self._batch_time
        )
        self.snapshot = replace(self.snapshot, farm=farm.counted_as(then.farm))

    # The rest write.

    def record_ends(self) -> list[GisfarmError]:
        """Return what failed. Raises StateError if the jobs that ended are stored nowhere."""
        if remark := self._cursor.remark(self.snapshot, self._batch_time, self._settings.validity):
            self.complaints.append(remark)
        backlog = Backlog(self._settings, self._folder, self.snapshot.id)
        return backlog.record(self.snapshot, self.lifecycle)

    def emit_events(self) -> None:
        """A broker that is down is reported, but does not fail the run."""
        if self._settings.events.broker and not self.system.replay:
            from gisfarm.events.sender import emit_events

            try:
                emit_events(self._settings, self.snapshot, self.lifecycle)
            except GisfarmError as error:
                self.complaints.append(error)

    def save_waits(self) -> None:
        self._waits.save()

    def save(self) -> None:
        """Store the grid cache and the snapshot."""
        self._grid_cache.save()
        cursor = self._cursor.after(self.snapshot.farm, self._batch_time)
        if self._doubts_cursor:
            cursor = Cursor.first(self._batch_time)
        last_good = LastGood(
            self.snapshot,
            str(self.serial),
            self.system.provider,
            cursor._replace(seen_at=self._now),
        )
        self._file.save(last_good)

    def _with_reservations(self, farm: Farm, earlier: Farm | None) -> Farm:
        name, zone = self.system.name, self.runner.zone
        return with_reservations(farm, self._settings, name, self._now, zone, earlier)

    def _stale(self, error: CollectionError) -> Snapshot:
        stale = replace(self.snapshot, failure=Problem(error.public_message))
        if self._previous is None:
            return stale
        old = self._previous.snapshot
        jobless = replace(stale, farm=replace(old.farm, jobs=()))
        # The stored queues lack their subjects, and nothing else.
        mapped = add_grid_information(self._settings, jobless, self._grid_cache).farm.queues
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

    def _hide_in_stale_data(self) -> None:
        """A queue that has been hidden or withdrawn since then must not wait for an answer."""
        old = with_offers(self.snapshot.farm, self.system.settings)
        self.snapshot = replace(self.snapshot, farm=old)
        farm = without_hidden_queues(old, self.system.settings)
        if len(farm.queues) < len(old.queues):
            self.snapshot = replace(self.snapshot, farm=farm)
            self.changes = compare_jobs(old.jobs, farm.jobs)[1]
            self.serial = os.urandom(8).hex()
