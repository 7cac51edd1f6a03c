"""Takes the snapshots of one run to the directory."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gisfarm.config import Settings
from gisfarm.config.settings import SchemaName
from gisfarm.cycle.observing import Observation
from gisfarm.cycle.request import Request
from gisfarm.directory.client import FullError, Writer
from gisfarm.directory.installation import GLUE_REMEDY, find_glue_schemas
from gisfarm.directory.ledger import Ledgers, Origin
from gisfarm.directory.sync import JobSet, RefusedError, Synchronizer
from gisfarm.directory.target import writing_target
from gisfarm.errors import ConfigError, DirectoryError, GisfarmError
from gisfarm.ldif import Change
from gisfarm.model import Problem
from gisfarm.schemas.rendering import Renderer
from gisfarm.schemas.tree import Tree
from gisfarm.schemas.trees import tree_of


class Delivery:
    """Making one does all that needs no snapshot, so it can be made during collection."""

    def __init__(
        self, settings: Settings, request: Request, writers_lock: Sequence[int] = ()
    ) -> None:
        writer = Writer(writing_target(settings, request.url), writers_lock)
        self._settings, self._request = settings, request
        self._server = "private" if writer.target.is_private else writer.target.url
        cache_folder = settings.state_path / "compiled" if writers_lock else None
        self._renderer = Renderer(settings.templates, cache_folder)
        for schema in request.schemas:
            self._renderer.compile(schema)
        self._root_dns: list[str] = []
        self._sync = Synchronizer(
            writer,
            Ledgers(settings.state_path),
            now=int(time.time()),
            verify_every_seconds=0 if request.verify else settings.ldap.verify_every,
            progress=request.progress,
        )

    def deliver(self, observations: Sequence[Observation]) -> list[GisfarmError]:
        """Publish each jobmanager in each schema, and return what failed."""
        failures: list[GisfarmError] = []
        for schema in self._request.schemas:
            for seen in observations:
                try:
                    self._publish(seen, schema)
                except GisfarmError as error:
                    failures.append(_with_glue_remedy(error) if schema != "farm" else error)
        if observations and not (failures or self._request.provider or self._request.replay):
            self._retire_forgotten_trees()
        return failures

    def preview(self, observations: Sequence[Observation]) -> Iterator[Change]:
        """The changes that `deliver` would send for the jobmanagers that have data."""
        for schema in self._request.schemas:
            for seen in filter(lambda seen: seen.has_data, observations):
                yield from self._sync.preview(
                    self._tree(seen, schema), _job_set(seen), self._origin(schema)
                )

    def _publish(self, seen: Observation, schema: SchemaName) -> None:
        tree = self._tree(seen, schema)
        self._root_dns.append(tree.root.dn)
        if not seen.has_data or self._directory_knows_better(seen, schema, tree):
            self._sync.update_root(self._tree(seen.without_data(), schema), self._origin(schema))
            if schema == "farm":
                self._sync.mark_expired_queues(tree.root.dn)
            return
        try:
            self._sync.publish(tree, _job_set(seen), self._origin(schema))
        except (RefusedError, FullError, ConfigError):
            with contextlib.suppress(GisfarmError):
                self._mark_degraded(seen, schema)
            raise

    def _retire_forgotten_trees(self) -> None:
        """Remove what this configuration published once, as under an older name, but no more."""
        for ledger in self._sync.ledgers.others(self._server, self._root_dns):
            origin = ledger.origin
            by_flag = origin.by_flag or self._request.schemas_by_flag
            if (
                (origin.schema in self._request.schemas or not by_flag)
                and origin.config_file in (None, str(self._settings.source))
                and self._sync.now - ledger.published_at > self._settings.validity
            ):
                self._sync.retire(ledger)

    def _directory_knows_better(self, seen: Observation, schema: SchemaName, tree: Tree) -> bool:
        """While the state folder cannot be written, the last good snapshot falls behind."""
        snapshot = seen.snapshot
        return bool(schema == "farm" and snapshot.failure) and self._sync.holds_newer_than(
            tree.root.dn, snapshot.collected_at or 0
        )

    def _mark_degraded(self, seen: Observation, schema: SchemaName) -> None:
        problem = Problem("some entries could not be written")
        farm = replace(seen.snapshot.farm, problems=(*seen.snapshot.farm.problems, problem))
        degraded = replace(seen, snapshot=replace(seen.snapshot, farm=farm))
        self._sync.update_root(self._tree(degraded, schema), self._origin(schema))

    def _tree(self, seen: Observation, schema: SchemaName) -> Tree:
        return tree_of(seen.snapshot, schema, self._settings, self._renderer)

    def _origin(self, schema: SchemaName) -> Origin:
        # A recording is no configuration's for good: any later live run may retire it.
        source = None if self._request.replay else self._settings.source
        return Origin(
            self._server, schema, str(source) if source else None, self._request.schemas_by_flag
        )


def _with_glue_remedy(error: GisfarmError) -> GisfarmError:
    if isinstance(error, DirectoryError) and not find_glue_schemas():
        error.remedy = GLUE_REMEDY
    return error


def _job_set(seen: Observation) -> JobSet:
    return JobSet(seen.snapshot.farm.jobs, seen.serial, seen.previous_serial, seen.changes)
