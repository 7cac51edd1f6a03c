"""Runs that print whole trees as LDIF. Where there is no data at all, they print nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from gisfarm.config import Settings
from gisfarm.config.settings import SchemaName
from gisfarm.cycle.detection import JobManager
from gisfarm.cycle.observing import observe
from gisfarm.cycle.outcome import Outcome, outcome_of
from gisfarm.errors import StateError
from gisfarm.ldif import format_entry
from gisfarm.model import Snapshot
from gisfarm.schemas.rendering import Renderer
from gisfarm.schemas.trees import tree_of
from gisfarm.state import locked

_LOCK_SECONDS = 10


def print_ldif(
    settings: Settings,
    jobmanagers: Sequence[JobManager],
    schemas: Sequence[SchemaName],
    out: TextIO,
) -> Outcome:
    observations = observe(settings, jobmanagers)
    if any(seen.has_data for seen in observations):
        out.writelines(ldif_of([seen.snapshot for seen in observations], schemas, settings))
    return outcome_of(observations)


def bdii_state_dir(settings: Settings) -> Path:
    return settings.state_path / "bdii"


def print_for_bdii(
    settings: Settings,
    jobmanagers: Sequence[JobManager],
    schemas: Sequence[SchemaName],
    out: TextIO,
) -> Outcome:
    """BDII deletes whatever is not printed, so this run keeps last good data of its own.

    It must not replace that of `publish`, which would then miss the ends of jobs.
    """
    from gisfarm.schemas.bdii import format_for_bdii

    folder = bdii_state_dir(settings)
    observations = observe(settings, jobmanagers, state_dir=folder)
    if any(seen.has_data for seen in observations):
        out.writelines(format_for_bdii(settings, [seen.snapshot for seen in observations], schemas))
    try:
        with locked(folder / "lock", _LOCK_SECONDS):
            for seen in observations:
                seen.save()
    except StateError as error:
        return outcome_of(observations, [error])
    return outcome_of(observations)


def ldif_of(
    snapshots: Sequence[Snapshot], schemas: Sequence[SchemaName], settings: Settings
) -> Iterator[str]:
    """Every entry once, parents first, so that `ldapadd` loads it into an empty directory."""
    renderer = Renderer(settings.templates)
    trees = [
        (tree_of(snapshot, schema, settings, renderer), snapshot.farm.jobs)
        for schema in schemas
        for snapshot in snapshots
    ]
    parents = {parent.dn: parent for tree, _ in trees for parent in tree.parents}
    yield from map(format_entry, parents.values())
    for tree, jobs in trees:
        yield from map(format_entry, tree.entries)
        yield from map(format_entry, tree.job_entries(jobs))
