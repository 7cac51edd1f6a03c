"""A whole batch system at one moment."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from operator import attrgetter, gt, itemgetter
from typing import Any, Literal, NamedTuple, Optional

from gisfarm.frozen import frozen, replace
from gisfarm.model.jobs import JOB_STATES, FinishedJob, Job, JobState
from gisfarm.model.nodes import Node, sum_by_model
from gisfarm.model.queues import NodeShare, Queue, QueueStatus, tightest
from gisfarm.model.reservations import Reservation
from gisfarm.model.servers import SILENCE_SECONDS, Server
from gisfarm.model.usage import Capacity, JobCounts

NO_USABLE_NODE = "none of its nodes can take work"
_PLAIN_REASONS = {
    "queueing": "it starts no jobs",
    "draining": "it accepts no jobs",
    "closed": "it neither accepts nor starts jobs",
}
_JobKind = tuple[tuple[str, ...], JobState, Optional[int], Optional[int]]
_latest_sums: tuple[tuple[Node, ...], dict[tuple[object, ...], Capacity]] = ((), {})


class Problem(NamedTuple):
    """Why published data is incomplete or old."""

    # Goes into farmHealthInfo, which anyone may read: no user, subject or job name.
    public: str
    # For the admin alone.
    detail: Optional[str] = None

    def __str__(self) -> str:
        return f"{self.public} ({self.detail})" if self.detail else self.public


class GatewayPass(NamedTuple):
    """One reading of a gateway's files by `gisfarm-gateways`."""

    # Changes with all that could make another identity of the same record.
    series: str
    number: int


@frozen
class Farm:
    """What a provider collects. Counts are derived here, so they mean the same everywhere."""

    lrms_type: str
    lrms_version: str | None = None
    cluster_name: str | None = None
    queues: tuple[Queue, ...] = ()
    nodes: tuple[Node, ...] = ()
    jobs: tuple[Job, ...] = ()
    finished_jobs: tuple[FinishedJob, ...] = ()
    # (account, its users), where a queue's access lists name accounts.
    account_users: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # Any problem makes the jobmanager `degraded`.
    problems: tuple[Problem, ...] = ()
    # False where the batch system hides jobs from this user. Job counts are then left out,
    # and no job is taken to have ended.
    sees_all_jobs: bool = True
    # How long the batch system tells of a job that has ended. None: for good.
    finished_jobs_kept_seconds: int | None = 0
    # Why finished jobs are missing that a later collection may find. For the admin alone.
    finished_jobs_failure: str | None = None
    # True where the batch system gives a requeued job a new submit time.
    requeue_renews_submit_time: bool = False
    # False where the part of the batch system that keeps access lists and limits did not answer.
    knows_rules: bool = True
    # Those that are active or yet to come.
    reservations: tuple[Reservation, ...] = ()
    # False where the batch system was not asked for them, or did not tell them all.
    knows_reservations: bool = False
    # Where several keep jobs, all of them, the silent ones too.
    servers: tuple[Server, ...] = ()
    # True where the batch system lists its servers, and so may drop one that has died.
    discovers_servers: bool = False
    # A gateway's records are back, which the jobs that ended since this time had to do without.
    unidentified_since: int | None = None
    # For each gateway, how far its records had come when the jobs got their identities.
    gateway_passes: tuple[GatewayPass, ...] = ()

    def __post_init__(self) -> None:
        """A queue that has nodes, none of which can take work, does not dispatch."""
        if not all(node.usable for node in self.nodes):
            object.__setattr__(self, "queues", tuple(map(self._minding_its_nodes, self.queues)))

    def _minding_its_nodes(self, queue: Queue) -> Queue:
        nodes = [] if queue.has_fixed_status else self.nodes_of(queue)
        # A node without CPUs, such as a master host, runs nothing though it is up.
        runs_jobs = any(node.usable and node.cpus != 0 for node in nodes)
        if not queue.dispatches or runs_jobs or all(node.usable for node in nodes):
            return queue
        return queue.stopped(NO_USABLE_NODE)

    def with_rules_of(self, earlier: Farm) -> Farm:
        """Where this farm's access lists and limits are incomplete, those last known stand in."""
        if self.knows_rules:
            return self
        before = {queue.name: vars(queue) for queue in earlier.queues}
        fields = ["access", *(name for name in vars(Queue("")) if name[:4] in ("max_", "min_"))]
        queues = tuple(
            replace(queue, **{name: before[queue.name][name] for name in fields})
            if queue.name in before
            else queue
            for queue in self.queues
        )
        return replace(self, queues=queues, account_users=earlier.account_users)

    def with_silent_servers_of(self, earlier: Farm) -> Farm:
        """For a while, the last known jobs of a server that is silent or has vanished stand in."""
        servers = {server.name: server for server in self.servers}
        now = max((server.answered_at or 0 for server in self.servers), default=0)
        kept: list[Job] = []
        vanished = []
        for old in earlier.servers:
            new = servers.get(old.name)
            is_missed = new.answered_at is None if new else self.discovers_servers
            if is_missed and old.answered_at and now - old.answered_at <= SILENCE_SECONDS:
                jobs = list(filter(old.keeps, earlier.jobs))
                if new or jobs:
                    servers[old.name] = old
                    kept += jobs
                    vanished += [] if new else [old.name]
        if tuple(servers.values()) == self.servers:
            return self
        lacking = {name for job in kept for name in job.queues} - {q.name for q in self.queues}
        public = f"servers that had jobs and are no longer listed: {len(vanished)}"
        problem = Problem(public, ", ".join(vanished))
        return replace(
            self,
            servers=tuple(servers.values()),
            jobs=(*self.jobs, *kept),
            queues=(*self.queues, *(queue for queue in earlier.queues if queue.name in lacking)),
            problems=(*self.problems, problem) if vanished else self.problems,
            sees_all_jobs=all(server.answered_at for server in servers.values()),
            finished_jobs_failure=str(problem) if vanished else self.finished_jobs_failure,
        )

    def nodes_of(self, queue: Queue) -> list[Node]:
        """The nodes that a queue may use, usable or not."""
        return list(filter(None, map(self._nodes_by_name.get, dict.fromkeys(queue.node_names))))

    def _shares_of(self, queue: Queue) -> list[Node]:
        """Its nodes, cut down to what the queue has of each."""
        nodes, shares = self.nodes_of(queue), {share.name: share for share in queue.node_shares}
        return [_cut(node, shares.get(node.name)) for node in nodes] if shares else nodes

    def nodes_for_a_job(self, queue: Queue) -> list[Node]:
        """The usable machines of a queue, without what is reserved on them."""
        return _unreserved([node for node in _machines(self._shares_of(queue)) if node.usable])

    def capacity(self, queue: Queue | None = None) -> Capacity:
        """What a queue's nodes offer or, with no queue, all nodes, each counted once."""
        if queue is None:
            return _capacity(self.nodes)
        key = (queue.node_names, queue.node_shares, queue.max_job_nodes, queue.max_cpus_per_node)
        if key not in self._capacities:
            self._capacities[key] = _capacity(self._shares_of(queue), *key[2:])
        of_nodes = self._capacities[key]
        return of_nodes._replace(
            max_job_cpus=tightest(of_nodes.max_job_cpus, queue.max_job_cpus),
            max_job_gpus=tightest(of_nodes.max_job_gpus, queue.max_job_gpus),
            architectures=queue.architectures or of_nodes.architectures,
            operating_systems=queue.operating_systems or of_nodes.operating_systems,
        )

    def job_counts(self, queue: Queue | None = None) -> JobCounts | None:
        """The jobs of a queue or, with no queue, all jobs, each counted once."""
        if not self.sees_all_jobs:
            return None
        states = self._states_by_queue[queue.name if queue else None]
        return JobCounts(*(states[state] for state in JOB_STATES))

    def counted_as(self, other: Farm) -> Farm:
        """Spare a pass over the jobs: `other` has the same ones, but for their expected starts."""
        vars(self)["_alike_jobs"] = other._alike_jobs
        return self

    def alike_jobs(self) -> Iterable[tuple[_JobKind, int]]:
        """How many jobs have the same queues, state, CPUs and GPUs."""
        return self._alike_jobs.items()

    @cached_property
    def _alike_jobs(self) -> Counter[_JobKind]:
        return Counter(map(attrgetter("queues", "state", "cpus", "gpus"), self.jobs))

    @cached_property
    def _nodes_by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def _capacities(self) -> dict[tuple[object, ...], Capacity]:
        """A run makes several farms of the same nodes, and these share their sums."""
        global _latest_sums
        if (sums := _latest_sums)[0] is not self.nodes:
            sums = _latest_sums = (self.nodes, {})
        return sums[1]

    @cached_property
    def _states_by_queue(self) -> dict[str | None, Counter[JobState]]:
        states: dict[str | None, Counter[JobState]] = defaultdict(Counter)
        for (queues, state, _, _), jobs in self.alike_jobs():
            for name in {None, *queues}:
                states[name][state] += jobs
        return states


def _capacity(
    nodes: Sequence[Node], nodes_per_job: int | None = None, cpus_per_node: int | None = None
) -> Capacity:
    count, unusable = len(nodes), [node for node in nodes if not node.usable]
    with_gpus = [node for node in nodes if node.gpus]
    nodes = _machines(nodes)
    usable = [node for node in nodes if node.usable] if unusable else nodes
    unreserved = _unreserved(usable)
    cpus, free = _column(usable, "cpus"), _at_most(_column(usable, "free_cpus"), cpus_per_node)
    total_gpus = free_gpus = max_job_gpus = None
    if with_gpus:
        own = [node for node in usable if node.gpus]
        total_gpus, free_gpus = _total_and_free(_column(own, "gpus"), _column(own, "free_gpus"))
        max_job_gpus = _sum([node.gpus or 0 for node in unreserved], nodes_per_job)
    # A node that is down may not tell, and then runs nothing.
    used = _column(usable, "used_cpus") + [node.used_cpus or 0 for node in unusable]
    shares = _at_most(_column(unreserved, "cpus"), cpus_per_node)
    return Capacity(
        *_total_and_free(cpus, free),
        total_gpus,
        free_gpus,
        max(_distinct(nodes, "memory_mb"), default=None),
        tuple(sorted(_distinct(nodes, "architecture"))),
        tuple(sorted(_distinct(nodes, "operating_system"))),
        _sum(used),
        max(filter(None, cpus), default=None),
        _sum(shares, nodes_per_job) if nodes else None,
        max_job_gpus,
        total_nodes=count or None,
        usable_nodes=count - len(unusable) if count else None,
        lost_cpus=sum(node.cpus or 0 for node in unusable if node.is_lost) if count else None,
        gpu_models=sum_by_model(
            model for node in with_gpus if node.usable for model in node.gpu_models
        ),
    )


def _cut(node: Node, share: NodeShare | None) -> Node:
    if share is None:
        return node
    node = node._replace(**share._asdict(), reserved_cpus=min(node.reserved_cpus, share.cpus))
    if share.free_cpus or not node.free_gpus:
        return node
    # No job gets a GPU without a CPU beside it.
    models = tuple(model._replace(free=0) for model in node.gpu_models)
    return node._replace(free_gpus=0, gpu_models=models)


def _column(nodes: Sequence[Node], field: str) -> list[Any]:
    """Sums go by column, which is several times faster: 200 queues may have 100,000 nodes."""
    return list(map(itemgetter(Node._fields.index(field)), nodes))


def _distinct(nodes: Sequence[Node], field: str) -> Iterable[Any]:
    return filter(None, set(_column(nodes, field)))


def _unreserved(nodes: Sequence[Node]) -> list[Node]:
    """What reservations leave of these nodes."""
    if not any(_column(nodes, "reserved_cpus")):
        return list(nodes)
    return [
        node._replace(cpus=node.cpus - node.reserved_cpus)
        if node.cpus and node.reserved_cpus
        else node
        for node in nodes
        if not node.cpus or node.reserved_cpus < node.cpus
    ]


def _machines(nodes: Sequence[Node]) -> Sequence[Node]:
    """The nodes with the parts of each machine added up, since one job can have them all."""
    if not any(_column(nodes, "host")):
        return nodes
    parts = defaultdict(list)
    for node in nodes:
        if node.host:
            parts[node.host, node.usable].append(node)
    return [*(node for node in nodes if not node.host), *map(_machine, parts.values())]


def _machine(parts: Sequence[Node]) -> Node:
    with_gpus = [part for part in parts if part.gpus]
    return parts[0]._replace(
        cpus=_sum([part.cpus for part in parts]),
        free_cpus=_sum([part.free_cpus for part in parts]),
        used_cpus=_sum([part.used_cpus for part in parts]),
        reserved_cpus=sum(part.reserved_cpus for part in parts),
        memory_mb=sum(part.memory_mb or 0 for part in parts) or None,
        gpus=_sum([part.gpus for part in with_gpus]) or None,
        free_gpus=_sum([part.free_gpus for part in with_gpus]),
    )


def _at_most(counts: list[int | None], limit: int | None) -> list[int | None]:
    return counts if limit is None else [count and min(count, limit) for count in counts]


def _sum(counts: Sequence[int | None], largest: int | None = None) -> int | None:
    """The sum of all counts, or of the largest few. One unknown term makes it unknown."""
    if None in counts:
        return None
    known = filter(None, counts)
    return sum(known if largest is None else sorted(known, reverse=True)[:largest])


def _total_and_free(totals: list[Any], frees: list[Any]) -> tuple[int | None, int | None]:
    """One unknown term makes its sum unknown."""
    if None in totals or None in frees:
        return _sum(totals), None
    if min(frees, default=0) < 0 or any(map(gt, frees, totals)):
        frees = [max(0, min(pair)) for pair in zip(frees, totals)]
    return sum(totals), sum(frees)


@frozen
class Snapshot:
    """One jobmanager as it is published: a farm, whose it is, and how far to trust it."""

    site: str
    host: str
    name: str
    contact: str
    farm: Farm
    gram_version: str | None = None
    # Both are None while the batch system has never answered.
    collected_at: int | None = None
    valid_until: int | None = None
    # Set when the latest collection failed, so that `farm` is the last good one.
    failure: Problem | None = None
    # Whether collection fails and `valid_until` has passed.
    expired: bool = False
    endpoint_type: str = "gram"

    @property
    def id(self) -> str:
        return f"{self.host}/{self.name}"

    @property
    def cluster(self) -> str:
        """The name under which the history keeps this jobmanager's jobs."""
        return self.farm.cluster_name or self.host

    @property
    def problems(self) -> tuple[Problem, ...]:
        return (self.failure, *self.farm.problems) if self.failure else self.farm.problems

    @property
    def health(self) -> Literal["ok", "degraded", "stale"]:
        if self.failure:
            return "stale"
        return "degraded" if self.farm.problems else "ok"

    def status_of(self, queue: Queue) -> QueueStatus:
        return "unknown" if self.expired else queue.status

    def status_info_of(self, queue: Queue) -> str | None:
        """Why a queue is not in production; None where it is."""
        if self.expired:
            return "the batch system does not answer, and its last answer is too old"
        if queue.status == "production":
            return None
        return queue.status_info or _PLAIN_REASONS[queue.status]

    def contact_of(self, queue: Queue) -> str | None:
        """Only GRAM has a contact for each queue. Elsewhere the job names its queue."""
        if not queue.is_offered:
            return None
        suffix = f"-{queue.name}" if self.endpoint_type == "gram" else ""
        return queue.contact or self.contact + suffix
