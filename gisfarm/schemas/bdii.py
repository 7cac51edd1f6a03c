"""The GLUE trees as a provider prints them for a resource BDII.

bdii-update starts a new entry at any `dn:`, even inside a value or in what base64 decodes to,
and writes changed values out again without encoding them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from gisfarm.config import Settings
from gisfarm.config.settings import SchemaName
from gisfarm.errors import UsageError
from gisfarm.ldif import Entry, format_entry
from gisfarm.model import Snapshot
from gisfarm.schemas.glue.text import plain_ascii, rewritten
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import Tree, tree_of


def format_for_bdii(
    settings: Settings, snapshots: Sequence[Snapshot], schemas: Sequence[SchemaName]
) -> Iterator[str]:
    if "farm" in schemas:
        raise UsageError("BDII does not know the farm schema", remedy="choose glue2 or glue1")
    settings = replace(settings, glue=replace(settings.glue, level="resource"))
    renderer = Renderer(settings.templates)
    parents: dict[str, Entry] = {}
    parts = []
    for schema in schemas:
        for snapshot in snapshots:
            tree = tree_of(snapshot, schema, settings, renderer)
            parents.update({parent.dn: parent for parent in tree.parents})
            entries = _without_root(tree) if schema == "glue1" else iter(tree.entries)
            parts += [entries, tree.job_entries(snapshot.farm.jobs)]
    for dn, attributes in rewritten(chain(parents.values(), *parts), _readable):
        # With its colon, a name such as `userdn` is a `dn:` too.
        names = (name[:-2] + "DN" if name.endswith("dn") else name for name in attributes)
        yield format_entry(Entry(dn, dict(zip(names, attributes.values()))))


def _readable(value: str) -> str:
    """Ids and the keys that point to them change alike, and host names ignore case."""
    return plain_ascii(value).replace("dn:", "DN:")


def _without_root(tree: Tree) -> Iterator[Entry]:
    """In a BDII, GLUE 1.3's entries hang directly below the resource."""
    root, parent = tree.root.dn, tree.parents[-1].dn
    return (Entry(dn.removesuffix(root) + parent, values) for dn, values in tree.entries[1:])
