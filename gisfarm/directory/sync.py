"""Brings one jobmanager's subtree of a directory up to date, and touches nothing else."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal, NamedTuple, Optional

from gisfarm.background import Background
from gisfarm.directory.client import Refusal, Search, Writer
from gisfarm.directory.differences import compare_with_directory, compare_with_ledger, deletions
from gisfarm.directory.ledger import Digester, Digests, Ledger, Ledgers, Origin
from gisfarm.directory.readback import ReadBack
from gisfarm.directory.subschema import Gaps, farm_gaps, read_subschema
from gisfarm.errors import DirectoryError
from gisfarm.frozen import field, mutable
from gisfarm.ldif import Attributes, Change, Entry
from gisfarm.model import Job
from gisfarm.model.changes import JobChanges, NodeChanges
from gisfarm.schemas.tree import Tree
from gisfarm.schemas.values import generalized_time

_ALREADY_EXISTS = 68
_SCHEMA_REMEDY = "load the schema that 'gisfarm directory config' prints"
_ACCESS_REMEDY = "set ldap.bind_dn and ldap.password_file to an identity that may write"
_REMEDIES = {50: _ACCESS_REMEDY, **dict.fromkeys((17, 21, 34, 65), _SCHEMA_REMEDY)}


class JobSet(NamedTuple):
    """The jobs to publish, and how they and the nodes differ from an earlier set."""

    jobs: Sequence[Job]
    serial: Optional[str]
    earlier_serial: Optional[str]
    changes: JobChanges
    node_changes: NodeChanges = NodeChanges()


class RefusedError(DirectoryError):
    """The server refused some entries and took the rest."""

    def __init__(self, server: str, refusals: Sequence[Refusal]) -> None:
        first = refusals[0]
        super().__init__(
            f"{server} refused {len(refusals)} change(s); the first, to {first.dn!r}: "
            f"{first.message} (LDAP error {first.code})",
            remedy=_REMEDIES.get(first.code, "look in the server's log"),
        )


@mutable
class Plan:
    """The changes to one subtree. They are worked out as they are drawn, so it serves once."""

    # What to remember once they are made, but for the stamp.
    ledger: Ledger
    # The root entry and its parents, where they are absent.
    foundation: Sequence[Change] = ()
    below: Iterable[Change] = ()
    # What changes in the root entry. It says that all is fresh and well, so it is written last.
    root: Attributes = field(default_factory=dict)
    # A write to the root that changes its stamp and nothing else. None: no stamp is relied on.
    touch: Attributes | None = None
    # How many changes there are, if that is known.
    size: int | None = None
    # For a plan made from a ledger: a refusal may only mean that someone has edited the directory.
    on_refusal: Callable[[], Plan] | None = None
    is_retirement: bool = False

    def changes(self) -> Iterator[Change]:
        yield from self.foundation
        yield from self.below
        if self.root:
            yield Change("modify", self.ledger.root_dn, self.root)


@mutable
class Synchronizer:
    """Its `plan` methods only read. `apply` alone writes."""

    writer: Writer
    ledgers: Ledgers
    now: int
    # 0 reads everything back in this run.
    verify_every_seconds: int
    progress: Callable[[str, int, int | None], None]
    # By root DN and the stamp that the root must still have.
    _read_ahead: dict[tuple[str, str | None], Background[ReadBack]] = field(default_factory=dict)

    def read_ahead(self, ledger: Ledger) -> None:
        """Start to read a subtree back, if that is due, while the batch system still answers."""
        if ledger.jobs_serial and self._is_due(ledger):
            records = self._records(ledger.root_dn)
            self._read_ahead[ledger.root_dn, ledger.stamp] = Background(lambda: ReadBack(records))

    def plan(self, tree: Tree, jobs: JobSet, origin: Origin) -> Plan:
        """Bring the subtree to `tree`, less what the server's schema cannot take."""
        stamp = self._stamp_of(tree.root.dn)
        ledger = self._trusted_ledger(tree.root.dn, jobs, origin, stamp)
        # Cutting a tree changes its recipe, so only a server with an old schema is asked each run.
        is_known_to_fit = ledger and ledger.job_recipe == tree.job_recipe
        fitted = tree if is_known_to_fit else self._gaps(origin).cut_from(tree)
        is_same_site = ledger and (ledger.site_entries or {}) == _digests(tree.site_entries)
        if not ledger or ledger.job_recipe != fitted.job_recipe or not is_same_site:
            return self._plan_from_directory(fitted, jobs, origin)
        digests = _digests(fitted.entries)
        root, below = compare_with_ledger(
            fitted, digests, ledger.entries, jobs.changes, jobs.node_changes
        )
        return Plan(
            self._ledger(fitted, jobs, origin, digests, ledger.verified_at),
            below=below,
            root=root,
            touch=_touch(tree),
            size=sum(map(len, (*jobs.changes, *jobs.node_changes))),
            on_refusal=lambda: self._plan_from_directory(
                self._gaps(origin).cut_from(tree), jobs, origin
            ),
        )

    def plan_root(self, tree: Tree, origin: Origin, *, expire_queues: bool = False) -> Plan:
        """Write the attributes that the tree's root has, and leave all else as it is.

        `expire_queues` turns farm queues `unknown` by their own farmValidUntil.
        """
        tree = self._gaps(origin).cut_from(tree)
        # Never verified, so never trusted: this ledger only says that the subtree is ours.
        ledger = Ledger(origin, tree.root.dn, "", self.now, 0, None, "", {})
        if self._stamp_of(tree.root.dn) is None:
            return Plan(ledger, self._foundation(tree))
        expired = (
            f"(&(objectClass=farmQueue)(farmValidUntil<={generalized_time(self.now)})"
            "(!(farmQueueStatus=unknown)))"
        )
        queues = self._search(tree.root.dn, "one", where=expired) if expire_queues else ()
        below = [Change("modify", one.dn, {"farmQueueStatus": ["unknown"]}) for one in queues]
        return Plan(ledger, below=below, root=tree.root.attributes)

    def plan_retirement(self, ledger: Ledger) -> Plan:
        """Remove a subtree that is no longer published, unless another publisher has taken it."""
        is_ours = self._stamp_of(ledger.root_dn) == ledger.stamp
        dns = [entry.dn for entry in self._search(ledger.root_dn, "sub")] if is_ours else []
        return Plan(ledger, below=deletions(dns), is_retirement=True)

    def apply(self, plan: Plan) -> None:
        self._lay(plan.foundation)
        if refusals := self._carry_out(plan):
            if not plan.on_refusal:
                raise RefusedError(self.writer.target.label, refusals)
            self.apply(plan.on_refusal())
        elif plan.is_retirement:
            self.ledgers.remove(plan.ledger)
        else:
            self.ledgers.save(plan.ledger._replace(stamp=self._stamp_of(plan.ledger.root_dn) or ""))

    def holds_newer_than(self, root_dn: str, collected_at: int) -> bool:
        """Whether a farm tree in the directory was collected later."""
        newer = f"(farmCollectedAt>={generalized_time(collected_at + 1)})"
        return bool(list(self._search(root_dn, "base", where=newer)))

    def _plan_from_directory(self, tree: Tree, jobs: JobSet, origin: Origin) -> Plan:
        digests = _digests(tree.entries)
        stamp = self._stamp_of(tree.root.dn)
        exists = stamp is not None
        if reading := self._read_ahead.pop((tree.root.dn, stamp), None):
            found = reading.result()
        else:
            found = ReadBack(self._read_back(tree, jobs) if exists else ())
        root, below = compare_with_directory(tree, digests, jobs.jobs, found)
        foundation = [] if exists else self._foundation(tree)
        earlier = self.ledgers.load(origin.server, tree.root.dn)
        of_site = self._site_changes(tree, foundation, (earlier and earlier.site_entries) or {})
        return Plan(
            self._ledger(tree, jobs, origin, digests, verified_at=self.now),
            foundation=foundation,
            below=chain(of_site, below),
            root=root,
            touch=_touch(tree),
            size=None if exists else len(jobs.jobs) + len(tree.nodes),
        )

    def _ledger(
        self,
        tree: Tree,
        jobs: JobSet,
        origin: Origin,
        digests: dict[str, Digests],
        verified_at: int,
    ) -> Ledger:
        held = (jobs.serial, tree.job_recipe, digests, _digests(tree.site_entries))
        return Ledger(origin, tree.root.dn, "", self.now, verified_at, *held)

    def _site_changes(
        self, tree: Tree, foundation: Sequence[Change], written: dict[str, Digests]
    ) -> Iterator[Change]:
        """Other publishers may describe the site too, so only what we wrote is ever removed.

        They are worked out when the first is drawn, which is after earlier plans have been applied.
        """
        laid = {change.dn for change in foundation}
        wanted = dict(tree.site_entries)
        gone = [dn for dn in written if dn not in wanted and self._stamp_of(dn) is not None]
        changes = list(deletions(gone))
        for dn, attributes in wanted.items():
            if dn in laid:
                continue
            if not (found := list(self._search(dn, "base", ["*"]))):
                changes.append(Change("add", dn, attributes))
                continue
            held, ours = Digester()(found[0].attributes), Digester()(attributes)
            differing: Attributes = {
                **{name: () for name in written.get(dn, ()) if name in held and name not in ours},
                **{
                    name: values
                    for name, values in attributes.items()
                    if name != "objectClass" and ours[name.lower()] != held.get(name.lower())
                },
            }
            changes += [Change("modify", dn, differing)] if differing else []
        yield from changes

    def _gaps(self, origin: Origin) -> Gaps:
        return farm_gaps(read_subschema(self.writer.client)) if origin.schema == "farm" else Gaps()

    def _search(
        self,
        dn: str,
        scope: Literal["base", "one", "sub"],
        names: Sequence[str] | None = None,
        where: str = "(objectClass=*)",
    ) -> Iterator[Entry]:
        """Every entry, or an error: deletions must never be worked out from a partial read."""
        return self.writer.client.search(Search(dn, where, names, scope))

    def _stamp_of(self, dn: str) -> str | None:
        """Text that changes with each write to an entry, or None where there is no such entry."""
        found = list(self._search(dn, "base", ["entryCSN", "modifyTimestamp"]))
        return str(sorted(found[0].attributes.items())) if found else None

    def _trusted_ledger(
        self, root_dn: str, jobs: JobSet, origin: Origin, stamp: str | None
    ) -> Ledger | None:
        ledger = self.ledgers.load(origin.server, root_dn)
        if (
            ledger
            and ledger.stamp == stamp
            and not self._is_due(ledger)
            and ledger.jobs_serial == jobs.earlier_serial
        ):
            return ledger
        return None

    def _is_due(self, ledger: Ledger) -> bool:
        return not 0 <= self.now - ledger.verified_at < self.verify_every_seconds

    def _records(self, root_dn: str) -> Iterator[str]:
        return self.writer.client.records(Search(root_dn, "(objectClass=*)", ["*"]))

    def _read_back(self, tree: Tree, jobs: JobSet) -> Iterator[str]:
        for count, record in enumerate(self._records(tree.root.dn)):
            if count % 1000 == 999:
                self.progress("Reading the directory back", count, len(jobs.jobs) + len(tree.nodes))
            yield record

    def _foundation(self, tree: Tree) -> list[Change]:
        absent = [parent for parent in tree.parents if self._stamp_of(parent.dn) is None]
        return [Change("add", *entry) for entry in (*absent, tree.root)]

    def _lay(self, foundation: Sequence[Change]) -> None:
        # Another front end of the site may make a parent at the same moment.
        if refusals := [one for one in self._send(foundation) if one.code != _ALREADY_EXISTS]:
            raise DirectoryError(
                f"{self.writer.target.label} refused to add {refusals[0].dn!r}: "
                f"{refusals[0].message} (LDAP error {refusals[0].code})",
                remedy=_REMEDIES.get(refusals[0].code, "set it up by 'gisfarm directory config'"),
            )

    def _carry_out(self, plan: Plan) -> list[Refusal]:
        root_dn, below = plan.ledger.root_dn, iter(plan.below)
        last, refusals = plan.root, []
        if first := next(below, None):
            opening = [Change("modify", root_dn, plan.touch)] if plan.touch else []
            refusals = self._send(chain(opening, [first], below), plan.size)
            last = last or plan.touch or {}
        if last and not refusals:
            refusals = self._send([Change("modify", root_dn, last)])
        return refusals

    def _send(self, changes: Iterable[Change], expected: int | None = None) -> list[Refusal]:
        sent, refusals = 0, []
        for count, refused in self.writer.apply(changes):
            sent += count
            refusals += refused
            if sent >= 1000:
                self.progress("Writing to the directory", sent, expected)
        return refusals


def _digests(entries: Iterable[Entry]) -> dict[str, Digests]:
    digester = Digester()
    return {entry.dn: digester(entry.attributes) for entry in entries}


def _touch(tree: Tree) -> Attributes:
    return {name: v for name, v in tree.root.attributes.items() if name.lower() == "objectclass"}
