"""Queues: what they offer, and to whom."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from gisfarm.frozen import frozen, replace
from gisfarm.model.routes import Route
from gisfarm.model.usage import JobCounts
from gisfarm.model.waits import DayScore, WaitRow
from gisfarm.model.windows import Window

QueueStatus = Literal["production", "queueing", "draining", "closed", "unknown"]


class AccessList(NamedTuple):
    """Ordered rules on one kind of name. The first rule that matches decides; none, and it is no.

    A rule is (allow, pattern), where the pattern may hold `*`. A deny list ends in (True, "*").
    """

    kind: Literal["user", "group", "account"]
    rules: tuple[tuple[bool, str], ...]
    # How a user's several groups count. `any`: one that passes is enough. `first`: the first rule
    # that matches any of them decides. `primary`: only the primary group is looked at.
    groups: Literal["any", "first", "primary"] = "any"
    # Where there are several ways in, the one that this list guards: see `ways_in`.
    way: int = 0

    def admits(self, names: Collection[str]) -> bool:
        """Whether a user with these names (its own, its groups or its accounts) passes."""
        if self.groups == "first":
            return self._first_verdict(names or ("",))
        return any(self._first_verdict((name,)) for name in names or ("",))

    def _first_verdict(self, names: Collection[str]) -> bool:
        rules = self.rules
        return next((allow for allow, p in rules for name in names if fnmatchcase(name, p)), False)


Access = tuple[AccessList, ...]


def ways_in(access: Access) -> list[Access]:
    """A user must pass every list of one of these. A list whose `way` is 0 is part of all."""
    numbers = sorted({one.way for one in access} - {0}) or [0]
    return [tuple(one._replace(way=0) for one in access if one.way in (0, n)) for n in numbers]


def either(accesses: Iterable[Access]) -> Access:
    """The lists that admit whoever passes any of these."""
    ways = list(dict.fromkeys(way for access in accesses for way in ways_in(access)))
    if len(ways) == 1 or () in ways:
        return min(ways, key=len)
    return tuple(one._replace(way=number) for number, way in enumerate(ways, 1) for one in way)


class NodeShare(NamedTuple):
    """What one queue has of a node, where the batch system gives each queue slots of its own."""

    name: str
    usable: bool
    cpus: int
    free_cpus: int
    used_cpus: int


@frozen
class Queue:
    """A queue or partition. Its CPU and job counts are derived: see `Farm`."""

    name: str
    accepts: bool = True
    # False also while a window that the batch system itself enforces is shut.
    dispatches: bool = True
    node_names: tuple[str, ...] = ()
    priority: int | None = None
    max_wall_seconds: int | None = None
    default_wall_seconds: int | None = None
    max_cpu_seconds: int | None = None
    max_running_jobs: int | None = None
    max_total_jobs: int | None = None
    max_memory_mb: int | None = None
    run_windows: tuple[Window, ...] = ()
    # A user must pass every list, unless `either` made them. No list admits everyone.
    access: tuple[AccessList, ...] = ()

    # Set by the site's configuration. Where empty, the nodes and the jobmanager tell.
    architectures: tuple[str, ...] = ()
    operating_systems: tuple[str, ...] = ()
    contact: str | None = None

    # Set from the site's grid files. Queues that admit the same subjects share one tuple.
    # A restricted queue admits only the subjects and VOs listed, which may be none.
    restricted: bool = False
    authorized_subjects: tuple[str, ...] = ()
    # How many more subjects are admitted, but left out as personal data.
    withheld_subjects: int = 0
    authorized_vos: tuple[str, ...] = ()
    # For each authorized VO, its own jobs in this queue.
    vo_job_counts: tuple[tuple[str, JobCounts], ...] = ()
    scratch_path: str | None = None
    scratch_free_mb: int | None = None
    close_storage_elements: tuple[str, ...] = ()
    application_environments: tuple[str, ...] = ()

    # Learnt from the history.
    estimated_wait_seconds: int | None = None
    worst_wait_seconds: int | None = None

    # Why it is not in production: see `refusing` and `stopped`. Anyone may read this.
    status_info: str | None = None
    # Limits on one job. `Farm.capacity` tells what they and the nodes allow together.
    max_job_cpus: int | None = None
    max_job_gpus: int | None = None
    max_job_nodes: int | None = None
    max_cpus_per_node: int | None = None
    # The queue refuses a job that asks for less.
    min_job_cpus: int | None = None
    min_job_gpus: int | None = None
    min_wall_seconds: int | None = None
    min_memory_mb: int | None = None
    # For a routing queue, the local queues in which its jobs end up.
    routes_to: tuple[str, ...] = ()
    # Whether the site's settings gave the status, so that the nodes have no say in it.
    has_fixed_status: bool = False
    # False: it is watched, but the grid is not told to send jobs to it.
    is_offered: bool = True
    # What the site's settings say of its nodes.
    cpu_model: str | None = None
    cpus_per_socket: int | None = None
    swap_mb: int | None = None
    # Whether nothing but a declared downtime keeps it from dispatching.
    resumes_after_downtime: bool = False
    # For a routing queue whose destinations differ, what each of them takes.
    routes: tuple[Route, ...] = ()
    # For those of `node_names` that it does not have as a whole.
    node_shares: tuple[NodeShare, ...] = ()
    # The waits by the size of a job, and how well their bounds have held.
    wait_table: tuple[WaitRow, ...] = ()
    wait_scores: tuple[DayScore, ...] = ()
    # False where the scheduler knows no queues, so that all jobs for the same nodes compete.
    has_own_line: bool = True

    def refusing(self, reason: str) -> Queue:
        """This queue, accepting no ordinary job."""
        return replace(self, accepts=False, status_info=self._reasons_with(reason))

    def stopped(self, reason: str) -> Queue:
        """This queue, dispatching no job."""
        return replace(self, dispatches=False, status_info=self._reasons_with(reason))

    def _reasons_with(self, reason: str) -> str:
        known = self.status_info.split("; ") if self.status_info else []
        return "; ".join(dict.fromkeys([*known, reason]))

    @property
    def admits_everyone(self) -> bool:
        """Whether the batch system's own lists shut no local account out."""
        return all(one.rules[:1] == ((True, "*"),) for one in self.access)

    @property
    def subject_count(self) -> int:
        return len(self.authorized_subjects) + self.withheld_subjects

    @property
    def status(self) -> QueueStatus:
        """The status when the queue was collected. `Snapshot.status_of` also minds its age."""
        if self.accepts:
            return "production" if self.dispatches else "queueing"
        return "draining" if self.dispatches else "closed"


def tightest(*limits: int | None) -> int | None:
    """The lowest of these limits, where None is no limit."""
    return min((limit for limit in limits if limit is not None), default=None)
