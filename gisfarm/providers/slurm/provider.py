"""Starts Slurm's commands together, and assembles their answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gisfarm.errors import CollectionError, Finding
from gisfarm.model import Farm, FinishedJob, Node, Problem, Queue
from gisfarm.providers.base import Aliases, Provider
from gisfarm.providers.slurm import commands, squeue_format
from gisfarm.providers.slurm.accounting import Accounts, Qos, Sight, read_accounts, read_qos
from gisfarm.providers.slurm.cluster import Cluster, read_cluster, require_controller
from gisfarm.providers.slurm.finished import merge, read_accounting
from gisfarm.providers.slurm.jobs import JobList, names_of_groups, requested_gpus
from gisfarm.providers.slurm.nodes import (
    Pairs,
    Reserved,
    build_node,
    read_nodes,
    unlisted_names,
    with_sleeping_nodes,
)
from gisfarm.providers.slurm.partitions import Partition, build_queues, has_qos, read_partitions
from gisfarm.providers.slurm.policy import needs_associations
from gisfarm.providers.slurm.reservations import (
    build_reservations,
    read_reservations,
    reserved_cpus,
)
from gisfarm.runner import Command

if TYPE_CHECKING:
    from gisfarm.history.formats.reader import Reader

_JOBS_ARE_HIDDEN = "Slurm hides other users' jobs from this user (PrivateData=jobs)"
_BECOME_OPERATOR = (
    "run gisfarm as root or SlurmUser, or make its user an operator: "
    "sacctmgr modify user NAME set AdminLevel=Operator"
)
_SHORTEST_GOOD_JOB_AGE_SECONDS = 120
# More ids might not fit on a command line.
_MOST_ARRAYS_BY_ID = 1000


class SlurmProvider(Provider):
    program = "squeue"
    removed_variables = ("SQUEUE_*", "SINFO_*", "SCONTROL_*", "SACCT*", "SLURM_CLUSTERS")
    needed_variables = ("SLURM_CONF", "SLURM_CONF_SERVER")
    error_words = ("slurmdbd", "slurm_load_jobs", "slurm_load_node", "slurm_load_partitions")

    @staticmethod
    def log_readers() -> Iterator[type[Reader]]:
        from gisfarm.providers.slurm.sacct import SacctReader

        yield SacctReader

    def collect(self, finished_since: int | None = None) -> Farm:
        token = self.runner.token
        first = (squeue_format.command(token), commands.PING, commands.CONFIG)
        squeue, ping, config = map(self._start, first)
        show_partitions, show_nodes = map(self._start, (commands.PARTITIONS, commands.NODES))
        show_reservations = self._start(commands.RESERVATIONS)

        # The short answers are read while squeue still waits for the controller.
        require_controller(ping)
        cluster = read_cluster(config)
        partitions = read_partitions(show_partitions)
        problems: list[Problem] = []
        sight = Sight(self.runner, cluster)
        sacct = self._start_sacct(finished_since) if cluster.has_accounting else None
        qos, accounts = self._policies(partitions, cluster, sight, problems)
        knows_rules = not problems
        listed = self._with_unlisted(read_nodes(show_nodes), partitions, problems)
        booked = read_reservations(show_reservations, problems)
        reserved = reserved_cpus(self.runner, booked or [], listed, problems)
        nodes = _nodes(listed, reserved, partitions, cluster)
        queues = tuple(build_queues(partitions, nodes, cluster, qos, accounts))

        job_list = JobList(squeue, token, finished_since)
        sees_all_jobs = sight.sees_all_jobs()
        if job_list.is_empty:
            if complaints := set(squeue.stderr.splitlines()) - set(_as_squeue(config.stderr)):
                raise squeue.failure("listed no job, and complained", min(complaints))
            if sees_all_jobs and any(node.usable and node.used_cpus for node in nodes):
                job_list = self._second_look(finished_since)
        self._add_last_tasks(job_list, finished_since)
        self._add_gpus(job_list, _with_untracked_gpus(queues, nodes, listed), problems)
        group_names = names_of_groups(self.runner, job_list.group_ids())
        if job_list.left_out:
            problems.append(Problem(f"{job_list.left_out} of squeue's jobs cannot be read"))
        if not sees_all_jobs:
            problems.append(Problem(_JOBS_ARE_HIDDEN, _BECOME_OPERATOR))

        accounted, failure = self._accounted_jobs(sacct, finished_since or 0, sight)
        if failure:
            problems.append(Problem("Slurm's accounting does not tell of finished jobs"))
        kept_seconds = None if cluster.has_accounting else cluster.finished_job_seconds or None
        return Farm(
            lrms_type="slurm",
            lrms_version=cluster.version,
            cluster_name=cluster.name,
            queues=queues,
            nodes=nodes,
            jobs=job_list.unfinished(group_names),
            finished_jobs=tuple(merge(job_list.finished(group_names), accounted)),
            account_users=accounts.users() if accounts else (),
            problems=tuple(problems),
            sees_all_jobs=sees_all_jobs,
            finished_jobs_kept_seconds=kept_seconds,
            finished_jobs_failure=failure,
            requeue_renews_submit_time=True,
            knows_rules=knows_rules,
            reservations=tuple(
                build_reservations(booked or [], listed, self.runner.now, self.runner.zone)
            ),
            knows_reservations=booked is not None and sight.sees_all_reservations(),
        )

    def checkup(self) -> Iterator[Finding]:
        cluster = read_cluster(self._start(commands.CONFIG))
        sight = Sight(self.runner, cluster)
        if not sight.sees_all_reservations():
            hidden = "Slurm hides reservations from this user (PrivateData=reservations)"
            yield Finding("warning", hidden, _BECOME_OPERATOR)
        if sight.sees_all_jobs():
            yield Finding("ok", "Slurm shows this user all jobs")
        else:
            yield Finding("critical", _JOBS_ARE_HIDDEN, _BECOME_OPERATOR)
        if cluster.has_accounting:
            yield from self._check_accounting(cluster)
        elif 0 < (cluster.finished_job_seconds or 0) < _SHORTEST_GOOD_JOB_AGE_SECONDS:
            yield Finding(
                "warning",
                f"Slurm forgets a finished job after {cluster.finished_job_seconds} s, "
                "so the history will miss how some jobs ended",
                "raise MinJobAge in slurm.conf to twice the time between runs",
            )

    def anonymize(self, argv: tuple[str, ...], output: str, aliases: Aliases) -> str:
        from gisfarm.providers.slurm.anonymize import Anonymizer

        return Anonymizer(aliases, self.runner).rewrite(argv, output)

    def _check_accounting(self, cluster: Cluster) -> Iterator[Finding]:
        token = self.runner.token
        try:
            read_accounting(self._start(commands.sacct(token, 0)), token, 0)
        except CollectionError as error:
            yield Finding(
                "warning",
                f"the history may miss how jobs ended, since {error}",
                "check slurmdbd, and that this user may run sacct",
            )
        partitions = read_partitions(self._start(commands.PARTITIONS))
        if not cluster.enforces("limits") and any(map(has_qos, partitions)):
            yield Finding(
                "warning",
                "the limits of the partitions' QOS are not published: Slurm does not enforce them",
                "add 'limits' to AccountingStorageEnforce in slurm.conf",
            )

    def _start(self, argv: Sequence[str]) -> Command:
        return commands.start(self.runner, argv)

    def _second_look(self, finished_since: int | None) -> JobList:
        """Nodes are busy, so a job must have started just after squeue found none."""
        squeue = self._start(squeue_format.command(self.runner.token))
        job_list = JobList(squeue, self.runner.token, finished_since)
        if job_list.is_empty:
            raise squeue.failure("lists no job, although nodes have CPUs allocated")
        return job_list

    def _policies(
        self, partitions: list[Partition], cluster: Cluster, sight: Sight, problems: list[Problem]
    ) -> tuple[dict[str, Qos], Accounts | None]:
        """The QOS and the associations, as far as the partitions depend on them."""
        qos = accounts = None
        if not cluster.has_accounting:
            return {}, None
        # Otherwise not even a partition's own QOS binds a job.
        if cluster.enforces("limits"):
            try:
                qos = read_qos(self.runner)
            except CollectionError as error:
                problems.append(
                    Problem("the limits of the partitions' QOS are missing", str(error))
                )
        if cluster.enforces("associations") or any(map(needs_associations, partitions)):
            try:
                accounts = read_accounts(self.runner, cluster)
                if accounts and "users" in sight.hidden_by_slurmdbd:
                    accounts = None
                    raise CollectionError(f"slurmdbd has PrivateData=users: {_BECOME_OPERATOR}")
            except CollectionError as error:
                problems.append(Problem("who may submit cannot be read from slurmdbd", str(error)))
        return qos or {}, accounts

    def _with_unlisted(
        self, listed: dict[str, Pairs], partitions: list[Partition], problems: list[Problem]
    ) -> dict[str, Pairs]:
        """Add the nodes that are not there yet (FUTURE), and those that are hidden asleep."""
        if not unlisted_names(partitions, listed):
            return listed
        command = self._start(commands.FUTURE_NODES)
        try:
            listed = read_nodes(command) | listed
        except CollectionError as error:
            if not commands.is_unrecorded(command):
                problems.append(Problem("Slurm does not list some of its nodes", str(error)))
            return listed
        if hidden := set(unlisted_names(partitions, listed)):
            public = f"Slurm hides {len(hidden)} sleeping cloud node(s), taken to be in order"
            problems.append(Problem(public, "add 'cloud' to PrivateData in slurm.conf"))
        return with_sleeping_nodes(partitions, listed) if hidden else listed

    def _add_last_tasks(self, job_list: JobList, finished_since: int | None) -> None:
        """Without -r alone, squeue would merge unlike tasks, in time that grows with the square."""
        if not (arrays := job_list.stepped_arrays()):
            return
        chosen = arrays if len(arrays) <= _MOST_ARRAYS_BY_ID else ()
        squeue = self._start(squeue_format.command(self.runner.token, chosen))
        try:
            job_list.add_tasks(JobList(squeue, self.runner.token, finished_since), set(arrays))
        except CollectionError:
            # Slurm may have forgotten a cancelled array since the first listing.
            if not commands.is_unrecorded(squeue) and "Invalid job id" not in squeue.stderr:
                raise

    def _add_gpus(self, job_list: JobList, partitions: list[str], problems: list[Problem]) -> None:
        # However few jobs it prints, squeue fetches all of them from the controller.
        if partitions and job_list.has_job_in(partitions):
            try:
                job_list.set_gpus(requested_gpus(self.runner, partitions))
            except CollectionError as error:
                problems.append(Problem("the jobs' GPUs are missing", str(error)))

    def _start_sacct(self, since: int | None) -> Command | CollectionError | None:
        if since is None:
            return None
        now, until = self.runner.now, self.finished_until
        try:
            return self._start(
                commands.sacct(self.runner.token, now - since, until and now - until)
            )
        except CollectionError as error:
            return error

    def _accounted_jobs(
        self, sacct: Command | CollectionError | None, since: int, sight: Sight
    ) -> tuple[list[FinishedJob], str | None]:
        """The jobs, and why some are missing. squeue still tells of the last minutes."""
        if not isinstance(sacct, Command):
            return [], str(sacct) if sacct else None
        try:
            jobs = read_accounting(sacct, self.runner.token, since)
        except CollectionError as error:
            return [], None if commands.is_unrecorded(sacct) else str(error)
        if "jobs" in sight.hidden_by_slurmdbd:
            return jobs, f"slurmdbd has PrivateData=jobs: {_BECOME_OPERATOR}"
        return jobs, None


def _nodes(
    listed: dict[str, Pairs],
    reserved: dict[str, Reserved],
    partitions: list[Partition],
    cluster: Cluster,
) -> tuple[Node, ...]:
    allocates_memory = cluster.allocates_memory or any(
        "MEMORY" in partition["SelectTypeParameters"] for partition in partitions
    )
    return tuple(
        build_node(pairs, reserved.get(name, Reserved()), allocates_memory)
        for name, pairs in listed.items()
    )


def _with_untracked_gpus(
    queues: Sequence[Queue], nodes: Sequence[Node], listed: dict[str, Pairs]
) -> list[str]:
    """The partitions with GPUs that are not among Slurm's trackable resources."""
    with_gpus = (node.name for node in nodes if node.gpus)
    untracked = {name for name in with_gpus if "gres/gpu=" not in listed[name].get("CfgTRES", "")}
    return [
        queue.name for queue in queues if untracked and untracked.intersection(queue.node_names)
    ]


def _as_squeue(remarks: str) -> list[str]:
    """What scontrol said of slurm.conf, as squeue says it too."""
    return remarks.replace("scontrol:", "squeue:").splitlines()
