"""Queues: partitions from `scontrol show partition`, with the limits of their QOS."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Optional

from gisfarm.frozen import replace
from gisfarm.model import Node, Queue
from gisfarm.model.queues import tightest
from gisfarm.providers.slurm.accounting import Accounts, Qos
from gisfarm.providers.slurm.cluster import Cluster
from gisfarm.providers.slurm.commands import records, unreadable
from gisfarm.providers.slurm.policy import Policy
from gisfarm.providers.slurm.values import (
    Memo,
    parse_count,
    parse_duration,
    parse_hosts,
    parse_text,
)
from gisfarm.runner import Command

PARTITION_KEYS = (
    *("PartitionName", "AllowGroups", "AllowAccounts", "DenyAccounts", "AllowQos", "DenyQos"),
    *("QoS", "DefaultTime", "MaxTime", "MaxNodes", "MinNodes", "MaxCPUsPerNode", "Nodes"),
    *("PriorityTier", "RootOnly", "ReqResv", "State", "MaxMemPerNode", "MaxMemPerCPU"),
    *("SelectTypeParameters", "TotalCPUs", "TRES", "Hidden"),
)
NO_PARTITIONS = "No partitions in the system"

Partition = dict[str, str]
# A node's CPUs and memory.
_Size = tuple[Optional[int], Optional[int]]


def read_partitions(command: Command) -> list[Partition]:
    lines = [line for line in records(command) if line.strip()]
    if not lines:
        raise command.failure("printed nothing")
    partitions = []
    for line in lines if lines != [NO_PARTITIONS] else ():
        partition = dict.fromkeys(PARTITION_KEYS, "") | partition_pairs(line)
        if not (partition["PartitionName"] and partition["State"]):
            raise unreadable(command, line)
        partitions.append(partition)
    return partitions


def partition_pairs(line: str) -> dict[str, str]:
    """The values in PARTITION_KEYS."""
    pairs = (word.partition("=") for word in line.split())
    return {key: value for key, _, value in pairs if key in PARTITION_KEYS}


def has_qos(partition: Partition) -> bool:
    return parse_text(partition["QoS"]) is not None


def build_queues(
    partitions: Sequence[Partition],
    nodes: Sequence[Node],
    cluster: Cluster,
    qos: Mapping[str, Qos],
    accounts: Accounts | None,
) -> Iterator[Queue]:
    hosts, by_name = Memo(parse_hosts), {node.name: node for node in nodes}

    def sizes_of(host_list: str) -> set[_Size]:
        own = [by_name[name] for name in hosts[host_list] if name in by_name]
        usable = [node for node in own if node.usable]
        return {(node.cpus, node.memory_mb) for node in usable or own}

    sizes = Memo(sizes_of)
    for partition in partitions:
        policy = Policy(partition, cluster, qos, accounts)
        queue = Queue(
            name=partition["PartitionName"],
            node_names=hosts[partition["Nodes"]],
            priority=parse_count(partition["PriorityTier"]),
            default_wall_seconds=parse_duration(partition["DefaultTime"]),
            access=tuple(policy.access()),
            is_offered=partition["Hidden"] != "YES",
        )
        queue = _with_limits(queue, partition, policy, cluster, sizes[partition["Nodes"]])
        if (fewest := _fewest_nodes(partition, policy)) > 1:
            own = filter(None, map(by_name.get, queue.node_names))
            if sum(one.usable and one.reserved_cpus < (one.cpus or 1) for one in own) < fewest:
                queue = replace(queue, max_job_cpus=0)
        yield _with_status(queue, partition, policy)


def _fewest_nodes(partition: Partition, policy: Policy) -> int:
    return max(parse_count(partition["MinNodes"]) or 0, policy.limits.get("MinTRES node", 0))


def _with_limits(
    queue: Queue, partition: Partition, policy: Policy, cluster: Cluster, sizes: set[_Size]
) -> Queue:
    job, own = policy.job_limits(), policy.limits
    max_nodes = tightest(parse_count(partition["MaxNodes"]), job.nodes)
    # A job has a CPU on each of its nodes.
    min_cpus = max(_fewest_nodes(partition, policy), own.get("MinTRES cpu", 0))
    cpus_per_node = tightest(parse_count(partition["MaxCPUsPerNode"]), job.cpus_per_node)
    memory_mb = _memory_on_one_node(partition, cluster, sizes, tightest(cpus_per_node, job.cpus))
    return replace(
        queue,
        max_wall_seconds=tightest(parse_duration(partition["MaxTime"]), job.wall_seconds),
        max_cpu_seconds=job.cpu_minutes and 60 * job.cpu_minutes,
        max_running_jobs=own.get("GrpJobs"),
        max_total_jobs=own.get("GrpSubmit"),
        max_memory_mb=tightest(memory_mb, job.memory_mb),
        # Slurm holds a job that names no number of nodes against the limits of one node.
        max_job_cpus=tightest(job.cpus, job.cpus_per_node),
        max_job_gpus=tightest(job.gpus, job.gpus_per_node),
        max_job_nodes=max_nodes,
        max_cpus_per_node=cpus_per_node,
        min_job_cpus=min_cpus if min_cpus > 1 else None,
        min_job_gpus=own.get("MinTRES gres/gpu") or None,
        min_memory_mb=own.get("MinTRES mem") or None,
    )


def _with_status(queue: Queue, partition: Partition, policy: Policy) -> Queue:
    state, limits = partition["State"], policy.limits
    if state not in ("UP", "DOWN"):
        queue = queue.refusing(f"the partition's state is {state}")
    if state not in ("UP", "DRAIN"):
        queue = queue.stopped(f"the partition's state is {state}")
    if partition["ReqResv"] == "YES":
        queue = queue.refusing("it takes only jobs that name a reservation")
    if not queue.node_names:
        queue = queue.refusing("it has no nodes").stopped("it has no nodes")
    if 0 in (limits.get("GrpSubmit"), limits.get("MaxSubmitPU")):
        queue = queue.refusing("its QOS lets no job be submitted")
    if 0 in (limits.get("GrpJobs"), limits.get("MaxJobsPU")):
        queue = queue.stopped("its QOS lets no job run")
    return queue


def _memory_on_one_node(
    partition: Partition, cluster: Cluster, sizes: set[_Size], most_cpus: int | None
) -> int | None:
    """The most that Slurm lets a job ask for."""
    per_node, per_cpu = (parse_count(partition[key]) for key in ("MaxMemPerNode", "MaxMemPerCPU"))
    if not (per_node or per_cpu):
        per_node, per_cpu = cluster.max_mb_per_node, cluster.max_mb_per_cpu
    offers = [
        tightest(megabytes, per_cpu * min(cpus, most_cpus or cpus) if per_cpu and cpus else None)
        for cpus, megabytes in sizes
    ]
    largest = None if None in offers else max(filter(None, offers), default=None)
    return tightest(per_node or None, largest)
