"""Reads jobmanagers, queues, nodes and jobs from a site's directory or from an index."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Optional, TypeVar

from gisfarm.attributes import JOB, JOBMANAGER, NODE, QUEUE, Kind
from gisfarm.config.settings import Settings
from gisfarm.directory.choice import reading_targets
from gisfarm.directory.client import Search, escape_filter_value, search
from gisfarm.directory.names import GRID, site_dn
from gisfarm.directory.records import (
    PublishedJob,
    PublishedJobManager,
    PublishedNode,
    PublishedQueue,
    job_of,
    jobmanager_of,
    nodes_of,
    place_of,
    queue_of,
    records_of,
)
from gisfarm.directory.target import Target
from gisfarm.errors import DirectoryError
from gisfarm.ldif import Entry
from gisfarm.subjects import spelled

__all__ = [
    "JobFilter",
    "Listing",
    "PublishedJob",
    "PublishedJobManager",
    "PublishedQueue",
    "Reader",
    "WithheldError",
    "names_of",
]

_Answer = TypeVar("_Answer")
_SUBJECTS = "farmAuthorizedUser"


def names_of(kind: Kind, *, bulky: bool = False, personal: bool = True) -> list[str]:
    """The attributes to ask for."""
    return [
        one.name
        for one in kind.attributes
        if (bulky or not one.is_bulky) and (personal or one.privacy == "public")
    ]


_LISTED = frozenset([*names_of(JOBMANAGER), *names_of(QUEUE), "description"])


class WithheldError(DirectoryError):
    """A filter names an attribute that this reader may not see."""


class Listing(NamedTuple):
    """Both sorted by site and name. A jobmanager that never answered has no queues."""

    jobmanagers: list[PublishedJobManager]
    queues: list[PublishedQueue]


class JobFilter(NamedTuple):
    """A job must pass every field that is given, and any one value of it."""

    site: Optional[str] = None
    queues: Sequence[str] = ()
    states: Sequence[str] = ()
    # Local accounts or certificate subjects.
    users: Sequence[str] = ()
    # Local or grid job ids.
    ids: Sequence[str] = ()
    name_contains: Optional[str] = None
    # What local ids start with.
    id_prefixes: Sequence[str] = ()
    with_gpus: bool = False
    vos: Sequence[str] = ()


class Reader:
    """Each call gives one server's whole answer, or raises DirectoryError if none gives one."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self._targets = list(targets)
        # Why servers were passed over, for a warning.
        self.failures: list[DirectoryError] = []

    @classmethod
    def of(cls, settings: Settings, urls: Sequence[str] = ()) -> Reader:
        return cls(reading_targets(settings, urls))

    @property
    def target(self) -> Target:
        """The server that answered last, which the next call tries first."""
        return self._targets[0]

    def jobmanagers(self, site: str | None = None) -> list[PublishedJobManager]:
        wanted = Search(_base(site), "(objectClass=farmJobManager)", names_of(JOBMANAGER))
        entries = self._ask(lambda target: list(search(target, wanted)))
        return sorted((jobmanager_of(one, time.time()) for one in entries), key=lambda one: one[:2])

    def records(self, kind: Kind, site: str | None = None) -> list[Any]:
        """All entries of one of the `LISTED_KINDS`, by site, jobmanager and name."""
        if kind is JOBMANAGER:
            return self.jobmanagers(site)
        wanted = Search(_base(site), f"(objectClass={kind.name})", names_of(kind))
        entries = self._ask(lambda target: list(search(target, wanted)))
        return sorted(
            records_of(kind, entries), key=attrgetter("site", "jobmanager", kind.naming.key)
        )

    def nodes(self, site: str | None = None) -> list[PublishedNode]:
        """As they were published: see `with_expiry`. Only a site's readers are given any."""
        wanted = Search(_base(site), "(objectClass=farmNode)", names_of(NODE))
        return self._ask(lambda target: nodes_of(search(target, wanted)))

    def listing(
        self,
        site: str | None = None,
        *,
        subject: str | None = None,
        attributes: Collection[str] = _LISTED,
    ) -> Listing:
        """`subject` is tested against each queue's list of subjects.

        Fewer `attributes` are read sooner; what comes from the others is then unknown. The lists
        of subjects, which can be huge, are read only if they are named.
        """
        return self._ask(lambda target: _listing(target, _base(site), subject, attributes))

    def jobs(
        self,
        where: JobFilter | None = None,
        *,
        limit: int | None = None,
        offset: int = 0,
        with_descriptions: bool = False,
    ) -> list[PublishedJob]:
        """Jobs in the order that they were published in, which is steady enough for pages."""
        attributes = names_of(JOB, bulky=with_descriptions)
        most = None if limit is None else offset + limit

        def read(target: Target) -> list[PublishedJob]:
            entries = _job_entries(target, where or JobFilter(), attributes, most)
            return list(map(job_of, itertools.islice(entries, offset, None)))

        return self._ask(read)

    def count_jobs(self, where: JobFilter | None = None) -> int:
        return self._ask(lambda target: sum(1 for _ in _job_entries(target, where or JobFilter())))

    def _ask(self, read: Callable[[Target], _Answer]) -> _Answer:
        failures = []
        for target in self._targets:
            try:
                answer = read(target)
            except DirectoryError as error:
                failures.append(error)
                continue
            self._targets = [target, *(other for other in self._targets if other is not target)]
            self.failures += failures
            return answer
        if len(failures) == 1:
            raise failures[0]
        causes = "".join(f"\n  {failure}" for failure in failures)
        raise DirectoryError(f"no server gave an answer:{causes}", remedy=failures[0].remedy)


def _base(site: str | None) -> str:
    return site_dn(site) if site else GRID


def _listing(target: Target, base: str, subject: str | None, names: Collection[str]) -> Listing:
    attributes = sorted(names)
    kinds = "(|(objectClass=farmJobManager)(objectClass=farmQueue))"
    entries = {place_of(one.dn): one for one in search(target, Search(base, kinds, attributes))}
    lists_subject: dict[str, bool] = {}
    if subject:
        listed = f"({_SUBJECTS}={escape_filter_value(spelled(subject))})"
        for test, answer in ((f"({_SUBJECTS}=*)(!{listed})", False), (listed, True)):
            having = Search(base, f"(&(objectClass=farmQueue){test})")
            lists_subject.update((entry.dn, answer) for entry in search(target, having))
    now = time.time()
    jobmanagers: dict[tuple[str, ...], PublishedJobManager] = {}
    queues = []
    for place, entry in sorted(entries.items()):
        # A jobmanager sorts before its queues. An index may for a moment have a queue without one.
        if place[:2] not in jobmanagers:
            own = Entry(entry.dn, {}) if place.queue else entry
            jobmanagers[place[:2]] = jobmanager_of(own, now)
        if place.queue:
            queues.append(queue_of(entry, jobmanagers[place[:2]], now, lists_subject.get(entry.dn)))
    return Listing(list(jobmanagers.values()), queues)


def _job_entries(
    target: Target,
    where: JobFilter,
    attributes: Sequence[str] | None = None,
    limit: int | None = None,
) -> Iterator[Entry]:
    base = _base(where.site)
    is_empty = True
    for entry in search(target, Search(base, _job_filter(where), attributes, limit=limit)):
        is_empty = False
        yield entry
    if is_empty and limit != 0 and (where.users or where.name_contains):
        _check_owners_are_shown(target, base)


def _job_filter(where: JobFilter) -> str:
    tests = ["(objectClass=farmJob)"]
    for names, values in (
        (["farmJobQueue"], where.queues),
        (["farmJobState"], where.states),
        (["farmLocalUser", "farmGridUser"], _spellings(where.users)),
        (["farmVO"], where.vos),
        (["farmLocalJobID", "farmGridJobID"], where.ids),
    ):
        if values:
            options = (f"({name}={escape_filter_value(one)})" for name in names for one in values)
            tests.append(f"(|{''.join(options)})")
    if where.with_gpus:
        tests.append("(farmGPUs>=1)")
    if where.id_prefixes:
        options = (f"(farmLocalJobID={escape_filter_value(one)}*)" for one in where.id_prefixes)
        tests.append(f"(|{''.join(options)})")
    if where.name_contains:
        tests.append(f"(farmJobName=*{escape_filter_value(where.name_contains)}*)")
    return f"(&{''.join(tests)})"


def _spellings(users: Sequence[str]) -> list[str]:
    """A site that runs release 1.0 publishes a job's subject as its gateway wrote it."""
    return list(dict.fromkeys([*users, *map(spelled, users)]))


def _check_owners_are_shown(target: Target, base: str) -> None:
    """A server answers a filter on a hidden attribute just as if no job matched."""

    def any_job(test: str) -> bool:
        return bool(list(search(target, Search(base, f"(&(objectClass=farmJob){test})", limit=1))))

    if any_job("") and not any_job("(farmLocalUser=*)"):
        raise WithheldError(
            f"{target.label} does not show this reader the owners and names of jobs",
            remedy="bind as one of its readers, or run gisfarm as the user who publishes",
        )
