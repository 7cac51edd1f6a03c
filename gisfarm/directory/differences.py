"""Works out the changes that bring a directory to a tree.

Entries are changed in place and never deleted to be added again, so that no reader finds a living
queue missing. Queues come first. Jobs are deleted before others are added, so that a database
that is full can mend.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from gisfarm.directory.ledger import Digester, Digests
from gisfarm.directory.readback import ReadBack
from gisfarm.ldif import Attributes, Change, Entry, parse_dn
from gisfarm.model import Job, Node
from gisfarm.model.changes import JobChanges, NodeChanges
from gisfarm.schemas.tree import Tree

_Item = TypeVar("_Item", Job, Node)
_Held = dict[str, tuple[str, int, tuple[str, ...]]]


class Differences(NamedTuple):
    """What to change in the root entry, which is written last, and what to change below it."""

    root: Attributes
    below: Iterator[Change]


def compare_with_ledger(
    tree: Tree,
    digests: Mapping[str, Digests],
    held: Mapping[str, Digests],
    jobs: JobChanges,
    nodes: NodeChanges,
) -> Differences:
    """`digests` are those of the tree's entries, and `held` those of the last run's, by DN."""

    def below() -> Iterator[Change]:
        for entry in tree.entries[1:]:
            yield from _update(entry, digests[entry.dn], held.get(entry.dn))
        if tree.job_entry:
            yield from _changes(tree.job_entry, *_as_listed(tree, jobs))
        if tree.node_entry:
            yield from _changes(tree.node_entry, *nodes)
        yield from deletions(dn for dn in held if dn not in digests)

    return Differences(_differing(tree.root, digests[tree.root.dn], held[tree.root.dn]), below())


def compare_with_directory(
    tree: Tree, digests: Mapping[str, Digests], jobs: Sequence[Job], found: ReadBack
) -> Differences:
    """Compare with what the directory really holds: `found` is all of the tree's subtree."""
    depth, jobs = len(parse_dn(tree.root.dn)), list(tree.listed(jobs))
    if found and tree.job_entry:
        # Nearly all jobs are as they should be, which their text is enough to show.
        jobs = [job for job in jobs if not found.take(tree.job_entry(job))]

    def key_of(dn: str) -> str:
        # The server spells escapes, and perhaps the shared parents, in its own way.
        return "\0".join(map("=".join, parse_dn(dn)[:-depth]))

    fixed = {key_of(entry.dn) for entry in tree.entries}
    held: dict[str, Digests] = {}
    # Of 100,000 jobs and nodes, little is kept: the DN, a hash, and the attributes' names.
    held_items: _Held = {}
    name_sets: dict[tuple[str, ...], tuple[str, ...]] = {}
    for dn, attributes in found.rest():
        if (key := key_of(dn)) in fixed:
            held[key] = Digester()(attributes)
        else:
            names = tuple(attributes)
            held_items[key] = (dn, _hash(attributes), name_sets.setdefault(names, names))

    def below() -> Iterator[Change]:
        for entry in tree.entries[1:]:
            yield from _update(entry, digests[entry.dn], held.get(key_of(entry.dn)))
        # These are sent last, since a full database needs the deletions first.
        node_changes = list(_node_changes(tree, held_items, key_of))
        outdated: list[tuple[Job, tuple[str, ...]]] = []
        absent = [] if held_items else list(jobs)
        for job, entry in zip(jobs, tree.job_entries(jobs)) if held_items else ():
            old = held_items.pop(key_of(entry.dn), None)
            if old is None:
                absent.append(job)
            elif old[1] != _hash(entry.attributes):
                outdated.append((job, old[2]))
        yield from deletions(dn for dn, _, _ in held_items.values())
        for job, held_names in outdated:
            (entry,) = tree.job_entries([job])
            yield Change("modify", entry.dn, _all_replaced(entry, held_names))
        yield from (Change("add", *entry) for entry in tree.job_entries(absent))
        yield from node_changes

    root_digests = digests[tree.root.dn]
    return Differences(_differing(tree.root, root_digests, held.get("", root_digests)), below())


def _as_listed(tree: Tree, jobs: JobChanges) -> JobChanges:
    """A job that moves to or from a queue without entries comes or goes."""
    if tree.job_queues is None:
        return jobs
    added, changed, removed = list(jobs.added), [], list(jobs.removed)
    for old, new in jobs.changed:
        if tree.has_entry(old) and tree.has_entry(new):
            changed.append((old, new))
        else:
            removed.append(old)
            added.append(new)
    return JobChanges(list(tree.listed(added)), changed, list(tree.listed(removed)))


def _node_changes(tree: Tree, held: _Held, key_of: Callable[[str], str]) -> Iterator[Change]:
    """Takes the tree's nodes out of `held`."""
    for entry in tree.node_entries():
        if (old := held.pop(key_of(entry.dn), None)) is None:
            yield Change("add", *entry)
        elif old[1] != _hash(entry.attributes):
            yield Change("modify", entry.dn, _all_replaced(entry, old[2]))


def _update(entry: Entry, wanted: Digests, held: Digests | None) -> Iterator[Change]:
    if held is None:
        yield Change("add", *entry)
    elif wanted != held:
        yield Change("modify", entry.dn, _differing(entry, wanted, held))


def _differing(entry: Entry, wanted: Digests, held: Digests) -> Attributes:
    changed = {
        name: values
        for name, values in entry.attributes.items()
        if wanted[name.lower()] != held.get(name.lower())
    }
    return {**changed, **{name: () for name in held if name not in wanted}}


def _changes(
    render: Callable[[_Item], Entry],
    added: Iterable[_Item],
    changed: Iterable[tuple[_Item, _Item]],
    removed: Iterable[_Item],
) -> Iterator[Change]:
    for item in removed:
        yield Change("delete", render(item).dn, {})
    for old_item, new_item in changed:
        old, new = render(old_item), render(new_item)
        if old.dn != new.dn:
            yield Change("add", *new)
            yield Change("delete", old.dn, {})
        elif old.attributes != new.attributes:
            differing = {n: v for n, v in new.attributes.items() if v != old.attributes.get(n)}
            gone = {name: () for name in old.attributes if name not in new.attributes}
            yield Change("modify", new.dn, {**differing, **gone})
    for item in added:
        yield Change("add", *render(item))


def _all_replaced(entry: Entry, held_names: Iterable[str]) -> Attributes:
    wanted = {name.lower() for name in entry.attributes}
    return {**entry.attributes, **{name: () for name in held_names if name.lower() not in wanted}}


def deletions(dns: Iterable[str]) -> Iterator[Change]:
    # A child's DN has more commas than its parent's, escaped ones or not.
    for dn in sorted(dns, key=lambda dn: dn.count(","), reverse=True):
        yield Change("delete", dn, {})


def _hash(attributes: Attributes) -> int:
    return hash(frozenset([(n.lower(), one) for n, many in attributes.items() for one in many]))
