"""Starts Slurm's commands together, and assembles their answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from gisfarm.errors import CollectionError, Finding
from gisfarm.model import Farm, FinishedJob, Problem
from gisfarm.providers.base import Aliases, Provider
from gisfarm.providers.slurm import accounting, commands, squeue_format
from gisfarm.providers.slurm.cluster import Cluster, read_cluster, require_controller
from gisfarm.providers.slurm.finished import merge, read_accounting
from gisfarm.providers.slurm.jobs import JobList
from gisfarm.providers.slurm.nodes import read_nodes
from gisfarm.providers.slurm.partitions import (
    QosLimits,
    build_queues,
    has_qos,
    read_partitions,
    read_qos_limits,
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

        # The short answers are read while squeue still waits for the controller.
        require_controller(ping)
        cluster = read_cluster(config)
        partitions = read_partitions(show_partitions)
        problems: list[Problem] = []
        sacct = self._start_sacct(finished_since) if cluster.has_accounting else None
        needs_qos = cluster.has_accounting and any(map(has_qos, partitions))
        qos_limits = self._qos_limits(problems) if needs_qos else {}
        nodes = read_nodes(show_nodes)
        job_list = JobList(squeue, token, finished_since)
        sees_all_jobs = accounting.sees_all_jobs(self.runner, cluster)
        if job_list.is_empty:
            if complaints := set(squeue.stderr.splitlines()) - set(_as_squeue(config.stderr)):
                raise squeue.failure("listed no job, and complained", min(complaints))
            if sees_all_jobs and any(node.usable and node.free_cpus != node.cpus for node in nodes):
                job_list = self._second_look(finished_since)
        group_names = accounting.names_of_groups(self.runner, job_list.group_ids())
        queues = tuple(build_queues(partitions, nodes, qos_limits, cluster))
        by_account = any(rules.kind == "account" for queue in queues for rules in queue.access)
        needs_users = cluster.has_accounting and by_account

        if job_list.left_out:
            problems.append(Problem(f"{job_list.left_out} of squeue's jobs cannot be read"))
        if not sees_all_jobs:
            problems.append(Problem(_JOBS_ARE_HIDDEN, _BECOME_OPERATOR))
        accounted = self._accounted_jobs(sacct, finished_since or 0)
        return Farm(
            lrms_type="slurm",
            lrms_version=cluster.version,
            cluster_name=cluster.name,
            queues=queues,
            nodes=nodes,
            jobs=job_list.unfinished(group_names),
            finished_jobs=tuple(merge(job_list.finished(group_names), accounted)),
            problems=tuple(problems),
            sees_all_jobs=sees_all_jobs,
            requeue_renews_submit_time=True,
            account_users=accounting.users_of_accounts(self.runner, cluster) if needs_users else (),
        )

    def checkup(self) -> Iterator[Finding]:
        cluster = read_cluster(self._start(commands.CONFIG))
        if accounting.sees_all_jobs(self.runner, cluster):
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
        if not cluster.enforces_limits and any(map(has_qos, partitions)):
            yield Finding(
                "warning",
                "the limits of the partitions' QOS are published, but Slurm does not enforce them",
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

    def _qos_limits(self, problems: list[Problem]) -> dict[str, QosLimits]:
        try:
            return read_qos_limits(self._start(commands.QOS))
        except CollectionError as error:
            problems.append(Problem("the limits of the partitions' QOS are missing", str(error)))
            return {}

    # Where sacct fails, squeue still tells of the last minutes, and `checkup` of the failure.
    def _start_sacct(self, since: int | None) -> Command | None:
        if since is not None:
            with suppress(CollectionError):
                return self._start(commands.sacct(self.runner.token, self.runner.now - since))
        return None

    def _accounted_jobs(self, sacct: Command | None, since: int) -> list[FinishedJob]:
        if sacct:
            with suppress(CollectionError):
                return read_accounting(sacct, self.runner.token, since)
        return []


def _as_squeue(remarks: str) -> list[str]:
    """What scontrol said of slurm.conf, as squeue says it too."""
    return remarks.replace("scontrol:", "squeue:").splitlines()
