"""An index: a private directory that holds copies of branches of other sites' directories."""

from __future__ import annotations

import functools
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from gisfarm.config.directory import ReplicaSettings
from gisfarm.config.endpoints import id_part
from gisfarm.directory.client import Client, Search
from gisfarm.directory.differences import deletions
from gisfarm.directory.names import GLUE, GRID, site_dn
from gisfarm.directory.subschema import Subschema
from gisfarm.directory.target import Target, target_at
from gisfarm.errors import DirectoryError
from gisfarm.ldif import Attributes, Change, Entry, escape_dn_value, parse_dn

# The most that a site's own directory is sized for.
MAX_BRANCH_ENTRIES = 1_000_000

# Where a top-level BDII keeps each site, which is where `glue.level: top` publishes it.
_GLUE_SITES = {
    "glue2": ("GLUE2DomainID", Entry(f"GLUE2GroupID=grid,{GLUE}", {"objectClass": ["GLUE2Group"]})),
    "glue1": ("Mds-Vo-name", Entry(f"Mds-Vo-name=local,{GRID}", {"objectClass": ["Mds"]})),
}
# Other classes are not copied. A referral or an alias would spoil searches for every site.
_OWN_CLASSES = ("farm", "glue", "mds")
_ATTRIBUTE_NAME = re.compile(r"[a-z][a-z0-9-]*")


class Branch(NamedTuple):
    """A part of a site's directory, which has the same DN in the index."""

    base: str
    filter: str
    # The entries that it hangs from, topmost first.
    parents: tuple[Entry, ...]


def top_entry(suffix: str) -> Entry:
    return Entry(suffix, {"objectClass": ["organization"]})


def branches_of(replica: ReplicaSettings) -> Iterator[Branch]:
    def unless_jobs(job_class: str) -> str:
        return "(objectClass=*)" if replica.jobs else f"(!(objectClass={job_class}))"

    yield Branch(site_dn(replica.site), unless_jobs("farmJob"), (top_entry(GRID),))
    for schema in dict.fromkeys(replica.glue):
        naming, parent = _GLUE_SITES[schema]
        yield Branch(
            f"{naming}={id_part(replica.site)},{parent.dn}",
            unless_jobs("GLUE2Activity"),
            (top_entry(parent.dn.rpartition(",")[2]), parent),
        )


def source_target(replica: ReplicaSettings, timeout_seconds: int) -> Target:
    return target_at(replica.url, replica, timeout_seconds)


def replica_as_json(replica: ReplicaSettings) -> dict[str, Any]:
    return {
        name: str(value.absolute()) if isinstance(value, Path) else value
        for name, value in asdict(replica).items()
    }


def replica_from_json(stored: dict[str, Any]) -> ReplicaSettings:
    files = {name: Path(text) for name, text in stored.items() if name.endswith("_file") and text}
    return ReplicaSettings(**{**stored, **files})


class _Held(NamedTuple):
    """Little is kept of an entry, since there may be 100,000 jobs."""

    names: tuple[str, ...]
    hashes: Sequence[int]


class Copy:
    """What the index holds of one branch, and the changes that make it equal to the site's.

    Only content is compared, so no clock matters. Each method takes its changes as made.
    """

    def __init__(self, branch: Branch, subschema: Subschema, index: Client) -> None:
        self._branch, self._subschema = branch, subschema
        self._base = parse_dn(branch.base.lower())
        self._held = {
            dn: _held({name.lower(): values for name, values in entry.attributes.items()})
            for entry in index.search(Search(branch.base, "(objectClass=*)", ["*"]))
            if (dn := self.own_dn(entry.dn))
        }

    def own_dn(self, dn: str) -> str | None:
        """A DN in our spelling, or None outside the branch.

        It is built anew on the branch's DN, so that no spelling can lead out of the branch.
        """
        key, depth = parse_dn(dn), len(self._base)
        if tuple((name, value.lower()) for name, value in key[-depth:]) != self._base:
            return None
        if not all(_ATTRIBUTE_NAME.fullmatch(name) for name, _ in key):
            return None
        below = (f"{name}={escape_dn_value(value)}" for name, value in key[:-depth])
        return ",".join([*below, self._branch.base])

    def put(self, dn: str, attributes: Attributes) -> list[Change]:
        if not (wanted := self._known(attributes)):
            return self.remove(dn)
        old, new = self._held.get(dn), _held(wanted)
        if not old and len(self._held) >= MAX_BRANCH_ENTRIES:
            raise DirectoryError(f"it has more than {MAX_BRANCH_ENTRIES:,} entries")
        self._held[dn] = new
        if not old:
            return [Change("add", dn, wanted)]
        before, after = dict(zip(*old)), dict(zip(*new))
        changed = {n: wanted.get(n, ()) for n in {*before, *after} if before.get(n) != after.get(n)}
        return [Change("modify", dn, changed)] if changed else []

    def remove(self, dn: str) -> list[Change]:
        return [Change("delete", dn, {})] if self._held.pop(dn, None) else []

    def keep_only(self, dns: Iterable[str]) -> list[Change]:
        gone = self._held.keys() - dns
        for dn in gone:
            del self._held[dn]
        return list(deletions(gone))

    def _known(self, attributes: Attributes) -> Attributes:
        """What the index's schema knows of an entry. The site may run a later release."""
        given = {name.lower(): values for name, values in attributes.items() if values}
        classes = [
            name
            for name in given.get("objectclass", ())
            if name.lower().startswith(_OWN_CLASSES) and name.lower() in self._subschema
        ]
        if not classes:
            return {}
        allowed = [self._subschema[name.lower()] for name in classes]
        known = {name: given[name] for names in allowed for name in given.keys() & names}
        return {**known, "objectclass": classes}


def _held(attributes: Attributes) -> _Held:
    names = _shared(tuple(sorted(attributes)))
    return _Held(names, array("q", [hash(frozenset(attributes[name])) for name in names]))


@functools.lru_cache(1000)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    return names
