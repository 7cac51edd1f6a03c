"""What a server's schema lets its entries hold, for a server of another release than ours."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from gisfarm.attributes import KINDS, NODE
from gisfarm.directory.client import Client, Search
from gisfarm.frozen import field, frozen, replace
from gisfarm.ldif import Entry
from gisfarm.schemas.tree import Tree

# For each object class, the attributes that it allows. All names are in lower case.
Subschema = dict[str, frozenset[str]]

_WORD = re.compile(r"[A-Za-z][\w-]*")


@frozen
class Gaps:
    """What a server's farm schema lacks: whole classes, and attributes by class."""

    classes: frozenset[str] = frozenset()
    attributes: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return sorted(self.classes.union(*self.attributes.values()))

    def cut_from(self, tree: Tree) -> Tree:
        if not self.names:
            return tree
        render = tree.job_entry
        render_node = None if NODE.name in self.classes else tree.node_entry
        return replace(
            tree,
            parents=tuple(map(self._cut, tree.parents)),
            entries=tuple(
                self._cut(entry)
                for entry in tree.entries
                if self.classes.isdisjoint(entry.attributes.get("objectClass", ()))
            ),
            job_entry=(lambda job: self._cut(render(job))) if render else None,
            node_entry=(lambda node: self._cut(render_node(node))) if render_node else None,
            job_recipe=f"{tree.job_recipe} without {' '.join(self.names)}",
        )

    def _cut(self, entry: Entry) -> Entry:
        kept = dict(entry.attributes)
        for kind in entry.attributes.get("objectClass", ()):
            for name in self.attributes.get(kind, ()):
                kept.pop(name, None)
        return Entry(entry.dn, kept)


def farm_gaps(subschema: Subschema) -> Gaps:
    """A server with no farm schema at all is not merely old: its refusals must be heard."""
    if "farmqueue" not in subschema:
        return Gaps()
    known = {kind: subschema.get(kind.name.lower()) for kind in KINDS}
    return Gaps(
        frozenset(kind.name for kind, allowed in known.items() if allowed is None),
        {
            kind.name: frozenset(
                one.name for one in kind.optional if one.name.lower() not in allowed
            )
            for kind, allowed in known.items()
            if allowed is not None
        },
    )


def read_subschema(client: Client) -> Subschema:
    wanted = Search("cn=Subschema", "(objectClass=subschema)", ["objectClasses"], "base")
    own: dict[str, set[str]] = {}
    parents: dict[str, set[str]] = {}
    for entry in client.search(wanted):
        for described in entry.attributes.get("objectClasses", ()):
            definition = re.sub(r"DESC '[^']*'", "", described)
            for name in _names(definition, "NAME"):
                own[name] = _names(definition, "MUST") | _names(definition, "MAY")
                parents[name] = _names(definition, "SUP")

    def allowed(name: str) -> Iterable[str]:
        return own.get(name, set()).union(*map(allowed, parents.get(name, ())))

    return {name: frozenset(allowed(name)) for name in own}


def _names(definition: str, keyword: str) -> set[str]:
    found = re.search(rf" {keyword} (\([^)]*\)|\S+)", definition)
    return set(_WORD.findall(found[1].lower())) if found else set()
