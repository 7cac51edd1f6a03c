"""Plans what the directory lacks of one run's snapshots, and prints or applies that."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gisfarm.config import Settings
from gisfarm.config.settings import SchemaName
from gisfarm.cycle import Request
from gisfarm.cycle.observation import Observation
from gisfarm.directory.choice import writing_target
from gisfarm.directory.client import FullError, Writer
from gisfarm.directory.installation import GLUE_REMEDY, find_glue_schemas
from gisfarm.directory.ledger import Ledger, Ledgers, Origin
from gisfarm.directory.sync import JobSet, Plan, RefusedError, Synchronizer
from gisfarm.errors import ConfigError, DirectoryError, GisfarmError
from gisfarm.frozen import replace
from gisfarm.ldif import format_change
from gisfarm.model import Farm, Problem, Snapshot
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import Tree, tree_of


class _Update(NamedTuple):
    snapshot: Snapshot
    schema: SchemaName
    plan: Plan


class Delivery:
    """Making one does all that needs no snapshot, so it can be made during collection."""

    def __init__(self, settings: Settings, request: Request, writers_lock: Sequence[int]) -> None:
        writer = Writer(writing_target(settings, request.url), writers_lock)
        self._settings, self._request, self._has_lock = settings, request, bool(writers_lock)
        self._server = "private" if writer.target.is_private else writer.target.url
        self._renderer = Renderer(settings.templates, settings.state_path / "compiled")
        for schema in request.schemas:
            self._renderer.compile(schema)
        self._sync = Synchronizer(
            writer,
            Ledgers(settings.state_path),
            now=int(time.time()),
            verify_every_seconds=0 if request.verify else settings.ldap.verify_every,
            progress=request.progress,
        )
        for ledger in self._sync.ledgers.others(self._server, ()):
            if ledger.origin.schema in request.schemas and not self._has_expired(ledger):
                self._sync.read_ahead(ledger)
        self._updates: list[_Update] = []
        self._retirements: list[Plan] = []
        # A tree that fails spares the others.
        self.failures: list[GisfarmError] = []

    def plan(self, observations: Sequence[Observation]) -> None:
        """Plan each jobmanager's tree in each schema, and the removal of forgotten trees."""
        for schema in self._request.schemas:
            for seen in observations:
                with self._noting(schema):
                    self._updates.append(self._plan_tree(seen, schema))
        if observations and not (self.failures or self._request.provider or self._request.replay):
            with self._noting():
                self._retirements = list(map(self._sync.plan_retirement, self._forgotten_trees()))

    def print(self) -> None:
        """Print the changes that `apply` would send."""
        added: set[str] = set()
        for plan in (*(update.plan for update in self._updates), *self._retirements):
            # Trees share their parents.
            plan.foundation = [change for change in plan.foundation if change.dn not in added]
            added.update(change.dn for change in plan.foundation)
            with self._noting():
                for change in plan.changes():
                    self._request.output(format_change(change))

    def apply(self) -> None:
        for update in self._updates:
            with self._noting(update.schema):
                try:
                    self._sync.apply(update.plan)
                except (RefusedError, FullError, ConfigError):
                    with contextlib.suppress(GisfarmError):
                        self._mark_degraded(update.snapshot, update.schema)
                    raise
        # An old tree stays until the one that replaces it is whole.
        for plan in () if self.failures else self._retirements:
            with self._noting():
                self._sync.apply(plan)
        if self._has_lock:
            self._renderer.save_compiled()

    def _plan_tree(self, seen: Observation, schema: SchemaName) -> _Update:
        snapshot, origin = seen.snapshot, self._origin(schema)
        tree = self._tree(snapshot, schema)
        if seen.has_data and not self._directory_knows_better(snapshot, schema, tree):
            jobs = JobSet(
                snapshot.farm.jobs,
                seen.serial,
                seen.previous_serial,
                seen.changes,
                seen.node_changes,
            )
            return _Update(snapshot, schema, self._sync.plan(tree, jobs, origin))
        # Say that the jobmanager fails, and leave its data as it is.
        farm = Farm(seen.system.provider, sees_all_jobs=False)
        snapshot = replace(snapshot, farm=farm, collected_at=None, valid_until=None)
        root = self._tree(snapshot, schema)
        plan = self._sync.plan_root(root, origin, expire_queues=schema == "farm")
        return _Update(snapshot, schema, plan)

    def _forgotten_trees(self) -> Iterator[Ledger]:
        """What this configuration published once, as under an older name, but no more."""
        root_dns = [update.plan.ledger.root_dn for update in self._updates]
        for ledger in self._sync.ledgers.others(self._server, root_dns):
            origin = ledger.origin
            by_flag = origin.by_flag or self._request.schemas_by_flag
            if (
                (origin.schema in self._request.schemas or not by_flag)
                and origin.config_file in (None, str(self._settings.source))
                and self._has_expired(ledger)
            ):
                yield ledger

    def _has_expired(self, ledger: Ledger) -> bool:
        return self._sync.now - ledger.published_at > self._settings.validity

    def _directory_knows_better(self, snapshot: Snapshot, schema: SchemaName, tree: Tree) -> bool:
        """While the state folder cannot be written, the last good snapshot falls behind."""
        return bool(schema == "farm" and snapshot.failure) and self._sync.holds_newer_than(
            tree.root.dn, snapshot.collected_at or 0
        )

    def _mark_degraded(self, snapshot: Snapshot, schema: SchemaName) -> None:
        problems = (*snapshot.farm.problems, Problem("some entries could not be written"))
        degraded = replace(snapshot, farm=replace(snapshot.farm, problems=problems))
        self._sync.apply(self._sync.plan_root(self._tree(degraded, schema), self._origin(schema)))

    def _tree(self, snapshot: Snapshot, schema: SchemaName) -> Tree:
        return tree_of(snapshot, schema, self._settings, self._renderer)

    def _origin(self, schema: SchemaName) -> Origin:
        # A replayed tree belongs to no configuration file, so any later live run may delete it.
        source = None if self._request.replay else self._settings.source
        return Origin(
            self._server, schema, str(source) if source else None, self._request.schemas_by_flag
        )

    @contextlib.contextmanager
    def _noting(self, schema: SchemaName = "farm") -> Iterator[None]:
        try:
            yield
        except GisfarmError as error:
            if schema != "farm" and isinstance(error, DirectoryError) and not find_glue_schemas():
                error.remedy = GLUE_REMEDY
            self.failures.append(error)
