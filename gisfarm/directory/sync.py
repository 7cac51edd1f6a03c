"""Brings one jobmanager's subtree of a directory up to date, and touches nothing else."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal, NamedTuple, Optional

from gisfarm.directory.client import Refusal, Search, Writer, search
from gisfarm.directory.ledger import Digester, Digests, Ledger, Ledgers, Origin
from gisfarm.directory.plan import Plan, deletions, plan_from_directory, plan_from_ledger
from gisfarm.errors import DirectoryError
from gisfarm.ldif import Change, Entry
from gisfarm.model import Job
from gisfarm.model.changes import JobChanges
from gisfarm.schemas.rendering import generalized_time
from gisfarm.schemas.tree import Tree

_ALREADY_EXISTS = 68
_SCHEMA_REMEDY = "load the schema that 'gisfarm directory config' prints"
_ACCESS_REMEDY = "set ldap.bind_dn and ldap.password_file to an identity that may write"
_REMEDIES = {50: _ACCESS_REMEDY, **dict.fromkeys((17, 21, 34, 65), _SCHEMA_REMEDY)}


class JobSet(NamedTuple):
    """The jobs to publish, and how they differ from an earlier set."""

    jobs: Sequence[Job]
    serial: Optional[str]
    earlier_serial: Optional[str]
    changes: JobChanges


class RefusedError(DirectoryError):
    """The server refused some entries and took the rest."""

    def __init__(self, server: str, refusals: Sequence[Refusal]) -> None:
        first = refusals[0]
        super().__init__(
            f"{server} refused {len(refusals)} change(s); the first, to {first.dn!r}: "
            f"{first.message} (LDAP error {first.code})",
            remedy=_REMEDIES.get(first.code, "look in the server's log"),
        )


@dataclass
class Synchronizer:
    writer: Writer
    ledgers: Ledgers
    now: int
    # 0 reads everything back in this run.
    verify_every_seconds: int
    progress: Callable[[str, int, int | None], None]

    def publish(self, tree: Tree, jobs: JobSet, origin: Origin) -> None:
        digests = _digests(tree)
        stamp = self._stamp_of(tree.root.dn)
        ledger = self._trusted_ledger(tree, jobs, origin, stamp)
        if stamp is None:
            self._create_root(tree)
        # A refusal may only mean that someone has edited the directory, so look before giving up.
        if ledger and not self._carry_out(
            tree, plan_from_ledger(tree, digests, ledger.entries, jobs.changes), _size(jobs.changes)
        ):
            verified_at = ledger.verified_at
        else:
            verified_at = self.now
            plan = plan_from_directory(tree, digests, jobs.jobs, self._read_back(tree, jobs, stamp))
            if refusals := self._carry_out(tree, plan, None if stamp else len(jobs.jobs)):
                raise RefusedError(self.writer.target.label, refusals)
        self.ledgers.save(
            Ledger(
                origin=origin,
                root_dn=tree.root.dn,
                stamp=self._stamp_of(tree.root.dn) or "",
                published_at=self.now,
                verified_at=verified_at,
                jobs_serial=jobs.serial,
                job_recipe=tree.job_recipe,
                entries=digests,
            )
        )

    def preview(self, tree: Tree, jobs: JobSet, origin: Origin) -> Iterator[Change]:
        """The changes that `publish` would send."""
        digests = _digests(tree)
        stamp = self._stamp_of(tree.root.dn)
        if ledger := self._trusted_ledger(tree, jobs, origin, stamp):
            plan = plan_from_ledger(tree, digests, ledger.entries, jobs.changes)
        else:
            plan = plan_from_directory(tree, digests, jobs.jobs, self._read_back(tree, jobs, stamp))
        if stamp is None:
            yield from (Change("add", *entry) for entry in (*self._absent_parents(tree), tree.root))
        yield from plan.below
        if plan.root:
            yield Change("modify", tree.root.dn, plan.root)

    def update_root(self, tree: Tree, origin: Origin) -> None:
        """Write the attributes that the tree's root has, and leave all else as it is."""
        if self._stamp_of(tree.root.dn) is None:
            self._create_root(tree)
        else:
            self._require([Change("modify", *tree.root)])
        # Never verified, so never trusted: this ledger only says that the subtree is ours.
        stamp = self._stamp_of(tree.root.dn) or ""
        self.ledgers.save(Ledger(origin, tree.root.dn, stamp, self.now, 0, None, "", {}))

    def holds_newer_than(self, root_dn: str, collected_at: int) -> bool:
        """Whether a farm tree in the directory was collected later."""
        newer = f"(farmCollectedAt>={generalized_time(collected_at + 1)})"
        return bool(list(self._search(root_dn, "base", where=newer)))

    def mark_expired_queues(self, root_dn: str) -> None:
        """Turn farm queues `unknown` by their own farmValidUntil, where no snapshot can."""
        expired = f"(&(farmValidUntil<={generalized_time(self.now)})(!(farmQueueStatus=unknown)))"
        dns = [entry.dn for entry in self._search(root_dn, "one", where=expired)]
        self._require(Change("modify", dn, {"farmQueueStatus": ["unknown"]}) for dn in dns)

    def retire(self, ledger: Ledger) -> None:
        """Remove a subtree that is no longer published, unless another publisher has taken it."""
        if self._stamp_of(ledger.root_dn) == ledger.stamp:
            self._require(deletions(entry.dn for entry in self._search(ledger.root_dn, "sub")))
        self.ledgers.remove(ledger)

    def _search(
        self,
        dn: str,
        scope: Literal["base", "one", "sub"],
        names: Sequence[str] | None = None,
        where: str = "(objectClass=*)",
    ) -> Iterator[Entry]:
        """Every entry, or an error: deletions must never be worked out from a partial read."""
        return search(self.writer.target, Search(dn, where, names, scope))

    def _stamp_of(self, dn: str) -> str | None:
        """Text that changes with each write to an entry, or None where there is no such entry."""
        found = list(self._search(dn, "base", ["entryCSN", "modifyTimestamp"]))
        return str(sorted(found[0].attributes.items())) if found else None

    def _trusted_ledger(
        self, tree: Tree, jobs: JobSet, origin: Origin, stamp: str | None
    ) -> Ledger | None:
        ledger = self.ledgers.load(origin.server, tree.root.dn)
        if (
            ledger
            and ledger.stamp == stamp
            and 0 <= self.now - ledger.verified_at < self.verify_every_seconds
            and ledger.job_recipe == tree.job_recipe
            and ledger.jobs_serial == jobs.earlier_serial
        ):
            return ledger
        return None

    def _read_back(self, tree: Tree, jobs: JobSet, stamp: str | None) -> Iterator[Entry]:
        for count, entry in enumerate(self._search(tree.root.dn, "sub", ["*"]) if stamp else ()):
            if count % 1000 == 999:
                self.progress("Reading the directory back", count, len(jobs.jobs))
            yield entry

    def _absent_parents(self, tree: Tree) -> list[Entry]:
        return [parent for parent in tree.parents if self._stamp_of(parent.dn) is None]

    def _create_root(self, tree: Tree) -> None:
        # Another front end of the site may make a parent at the same moment.
        additions = [Change("add", *entry) for entry in (*self._absent_parents(tree), tree.root)]
        if refusals := [one for one in self._send(additions) if one.code != _ALREADY_EXISTS]:
            raise DirectoryError(
                f"{self.writer.target.label} refused to add {refusals[0].dn!r}: "
                f"{refusals[0].message} (LDAP error {refusals[0].code})",
                remedy=_REMEDIES.get(refusals[0].code, "set it up by 'gisfarm directory config'"),
            )

    def _carry_out(self, tree: Tree, plan: Plan, expected: int | None) -> list[Refusal]:
        # Changes the root's stamp and nothing else.
        touch = {n: v for n, v in tree.root.attributes.items() if n.lower() == "objectclass"}
        first = next(plan.below, None)
        refusals = []
        if first:
            opening = Change("modify", tree.root.dn, touch)
            refusals = self._send(chain([opening, first], plan.below), expected)
        # The root says that all is fresh and well, so it waits until that is so.
        if not refusals and (first or plan.root):
            refusals = self._send([Change("modify", tree.root.dn, plan.root or touch)])
        return refusals

    def _require(self, changes: Iterable[Change]) -> None:
        if refusals := self._send(changes):
            raise RefusedError(self.writer.target.label, refusals)

    def _send(self, changes: Iterable[Change], expected: int | None = None) -> list[Refusal]:
        sent, refusals = 0, []
        for count, refused in self.writer.apply(changes):
            sent += count
            refusals += refused
            if sent >= 1000:
                self.progress("Writing to the directory", sent, expected)
        return refusals


def _digests(tree: Tree) -> dict[str, Digests]:
    digester = Digester()
    return {entry.dn: digester(entry.attributes) for entry in tree.entries}


def _size(changes: JobChanges) -> int:
    return sum(map(len, changes))
