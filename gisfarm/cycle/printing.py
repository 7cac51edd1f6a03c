"""Whole trees as LDIF."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gisfarm.config import Settings
from gisfarm.config.settings import SchemaName
from gisfarm.ldif import format_entry
from gisfarm.model import Snapshot
from gisfarm.schemas.rendering import Renderer
from gisfarm.schemas.trees import tree_of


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
