"""Queues: partitions from `scontrol show partition`, with the limits of their QOS."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Optional

from gisfarm.model import AccessList, Node, Queue
from gisfarm.providers.slurm.cluster import Cluster
from gisfarm.providers.slurm.commands import QOS_FIELDS, records, unreadable
from gisfarm.providers.slurm.values import (
    Memo,
    parse_count,
    parse_duration,
    parse_hosts,
    parse_megabytes,
    parse_names,
    parse_resources,
    parse_text,
)
from gisfarm.runner import Command

PARTITION_KEYS = (
    *("PartitionName", "AllowGroups", "AllowAccounts", "DenyAccounts", "QoS", "DefaultTime"),
    *("MaxTime", "Nodes", "PriorityTier", "RootOnly", "State", "MaxMemPerNode", "MaxMemPerCPU"),
)
NO_PARTITIONS = "No partitions in the system"

Partition = dict[str, str]


class QosLimits(NamedTuple):
    running_jobs: Optional[int] = None
    total_jobs: Optional[int] = None
    wall_seconds: Optional[int] = None
    cpu_seconds: Optional[int] = None
    memory_mb: Optional[int] = None


def read_partitions(command: Command) -> list[Partition]:
    lines = [line for line in records(command) if line.strip()]
    if not lines:
        raise command.failure("printed nothing", command.stderr)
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


def read_qos_limits(command: Command) -> dict[str, QosLimits]:
    limits = {}
    for line in list(records(command)):
        cells = line.split("|")
        if len(cells) != len(QOS_FIELDS):
            raise unreadable(command, line)
        name, running, total, wall, minutes, per_job, per_node = cells
        cpu_minutes = parse_count(parse_resources(minutes).get("cpu", ""))
        memory = (parse_resources(text).get("mem", "") for text in (per_job, per_node))
        limits[name.lower()] = QosLimits(
            parse_count(running),
            parse_count(total),
            parse_duration(wall),
            None if cpu_minutes is None else 60 * cpu_minutes,
            _tightest(*map(parse_megabytes, memory)),
        )
    # There is always the QOS `normal`.
    if not limits:
        raise command.failure("printed nothing", command.stderr)
    return limits


def build_queues(
    partitions: Sequence[Partition],
    nodes: Sequence[Node],
    qos_limits: Mapping[str, QosLimits],
    cluster: Cluster,
) -> Iterator[Queue]:
    hosts = Memo(parse_hosts)
    size_of = {node.name: (node.cpus, node.memory_mb) for node in nodes}
    sizes_by_list = Memo(lambda text: set(filter(None, map(size_of.get, hosts[text]))))
    for partition in partitions:
        qos = qos_limits.get(partition["QoS"].lower(), QosLimits())
        sizes = sizes_by_list[partition["Nodes"]]
        yield Queue(
            name=partition["PartitionName"],
            accepts=partition["State"] in ("UP", "DOWN"),
            dispatches=partition["State"] in ("UP", "DRAIN"),
            node_names=hosts[partition["Nodes"]],
            priority=parse_count(partition["PriorityTier"]),
            max_wall_seconds=_tightest(parse_duration(partition["MaxTime"]), qos.wall_seconds),
            default_wall_seconds=parse_duration(partition["DefaultTime"]),
            max_cpu_seconds=qos.cpu_seconds,
            max_running_jobs=qos.running_jobs,
            max_total_jobs=qos.total_jobs,
            max_memory_mb=_tightest(_memory_on_one_node(partition, cluster, sizes), qos.memory_mb),
            access=tuple(_access_lists(partition)),
        )


def _tightest(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _memory_on_one_node(
    partition: Partition, cluster: Cluster, sizes: set[tuple[int | None, int | None]]
) -> int | None:
    """The most that Slurm lets a job ask for, given the (CPUs, memory) of the partition's nodes."""
    per_node, per_cpu = (parse_count(partition[key]) for key in ("MaxMemPerNode", "MaxMemPerCPU"))
    if not (per_node or per_cpu):
        per_node, per_cpu = cluster.max_mb_per_node, cluster.max_mb_per_cpu
    offers = [_tightest(mb, per_cpu * cpus if per_cpu and cpus else None) for cpus, mb in sizes]
    largest = None if None in offers else max(filter(None, offers), default=None)
    return _tightest(per_node or None, largest)


def _access_lists(partition: Partition) -> Iterator[AccessList]:
    groups, accounts, denied = (
        () if partition[key] == "ALL" else parse_names(partition[key])
        for key in ("AllowGroups", "AllowAccounts", "DenyAccounts")
    )
    if partition["RootOnly"] == "YES":
        yield AccessList("user", ((True, "root"),))
    if groups:
        yield AccessList("group", tuple((True, name) for name in groups))
    # Slurm ignores DenyAccounts where AllowAccounts is set.
    if accounts:
        yield AccessList("account", tuple((True, name) for name in accounts))
    elif denied:
        yield AccessList("account", (*((False, name) for name in denied), (True, "*")))
