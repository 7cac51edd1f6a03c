import pytest

from gisfarm.model import AccessList
from gisfarm.runner import Result
from tests.slurm.support import (
    ACCOUNTING,
    CONFIG,
    association,
    collect_text,
    node,
    partition,
    text_provider,
)
from tests.support.command import public


def cpus(**answers):
    return collect_text(**answers).capacity()[:2]


@pytest.mark.parametrize(
    "state",
    [
        *("IDLE*", "idle*", "IDLE+NOT_RESPONDING", "IDLE+DRAIN", "MIXED+DRAIN", "DOWN", "FUTURE"),
        *("DOWN+CLOUD", "IDLE+MAINTENANCE+RESERVED", "IDLE+FAIL", "UNKNOWN", "IDLE+INVALID_REG"),
    ],
)
def test_a_node_that_cannot_take_work_offers_nothing(state):
    assert cpus(nodes=node(State=state)) == (0, 0)


@pytest.mark.parametrize(
    "state", ["mixed-", "MIXED+PLANNED", "MIXED+COMPLETING", "IDLE+CLOUD+POWERED_DOWN", "IDLE~"]
)
def test_a_node_that_can(state):
    assert cpus(nodes=node(State=state, CPUAlloc=2)) == (8, 6)


@pytest.mark.parametrize("held", [{"Owner": "ann(1001)"}, {"MCS_label": "atlas"}])
def test_a_node_held_exclusively_has_nothing_free(held):
    nodes = node(State="MIXED", CPUAlloc=1, Gres="gpu:2", GresUsed="gpu:0", **held)
    assert collect_text(nodes=nodes).capacity()[:4] == (8, 0, 2, 0)


def test_cpus_kept_for_the_system_do_not_count():
    assert cpus(nodes=node(CPUEfctv=6)) == (6, 6)


def test_a_node_in_two_partitions_counts_once():
    both = partition("short") + partition("long")
    assert cpus(nodes=node(State="MIXED", CPUAlloc=4), partitions=both) == (8, 4)


def test_a_reason_cannot_pass_for_a_key():
    nodes = node(Reason="see State=DOWN CPUEfctv=1\nand this line") + node("n2")
    assert cpus(nodes=nodes) == (16, 16)


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ({"Gres": "gpu:a:4(S:0-3)", "GresUsed": "gpu:a:2(IDX:0,3)"}, (4, 2)),
        ({"Gres": "gpu:a:2,gpu:b:2,shard:8", "GresUsed": "gpu:a:1(IDX:0),gpu:b:0"}, (4, 3)),
        ({"Gres": "gpu:4", "CfgTRES": "cpu=8,gres/gpu=4", "AllocTRES": "gres/gpu=3"}, (4, 1)),
        ({"Gres": "gpu:4", "CPUAlloc": 1}, (4, None)),
        ({"Gres": "gpumem:16G"}, (None, None)),
    ],
)
def test_gpus(pairs, expected):
    assert collect_text(nodes=node(**pairs)).capacity()[2:4] == expected


@pytest.mark.parametrize(
    ("config", "pairs", "megabytes"),
    [
        ("", {"MaxMemPerNode": "UNLIMITED"}, 64000),
        ("", {"MaxMemPerNode": 9000}, 9000),
        ("", {"MaxMemPerCPU": 1000}, 8000),
        ("MaxMemPerNode = 5000\n", {}, 5000),
        ("MaxMemPerNode = 5000\n", {"MaxMemPerNode": 9000}, 9000),
        ("", {"Nodes": "n3"}, None),
    ],
)
def test_memory_limit(config, pairs, megabytes):
    nodes = node(RealMemory=32000) + node("n2", RealMemory=64000) + node("n3", RealMemory=1)
    partitions = partition(**{"Nodes": "n[1-2]", **pairs})
    (queue,) = collect_text(config=CONFIG + config, partitions=partitions, nodes=nodes).queues
    assert queue.max_memory_mb == megabytes


@pytest.mark.parametrize(
    ("pairs", "access"),
    [
        ({"AllowGroups": "ALL", "AllowAccounts": "ALL"}, []),
        ({"AllowGroups": "a,b"}, [("group", ((True, "a"), (True, "b")))]),
        ({"AllowAccounts": "a", "DenyAccounts": "a"}, [("account", ((True, "a"),))]),
        ({"AllowAccounts": "ALL", "DenyAccounts": "a"}, [("account", ((False, "a"), (True, "*")))]),
        ({"RootOnly": "YES"}, [("user", ((True, "root"),))]),
    ],
)
def test_access(pairs, access):
    (queue,) = collect_text(partitions=partition(**pairs)).queues
    assert list(queue.access) == [AccessList(*rules) for rules in access]


def test_users_of_accounts_are_those_of_this_cluster():
    farm = collect_text(
        config=ACCOUNTING,
        partitions=partition(AllowAccounts="a"),
        associations="".join(association("a", user) for user in ("", "ann", "ann", "bo"))
        + association("a", "cy", Cluster="other"),
    )
    assert farm.account_users == (("a", ("ann", "bo")),)


def test_a_partition_without_nodes_that_is_inactive():
    (queue,) = collect_text(partitions=partition(Nodes="(null)", State="INACTIVE")).queues
    assert (queue.status, queue.node_names) == ("closed", ())


def test_a_slurm_with_nothing_in_it():
    farm = collect_text(
        squeue="", nodes="No nodes in the system\n", partitions="No partitions in the system\n"
    )
    assert (farm.queues, farm.nodes, farm.jobs, farm.problems) == ((), (), (), ())


def test_without_accounting_nothing_is_asked_of_it():
    provider = text_provider(partitions=partition(QoS="limited"))
    assert provider.collect(0).problems == ()
    assert not {"qos", "sacct"} & set(provider.runner.calls)


@pytest.mark.parametrize("answer", [Result("", "refused", 1), "", "garbage\n"])
def test_limits_that_exist_but_cannot_be_read_degrade(answer):
    config = ACCOUNTING + "AccountingStorageEnforce = limits\n"
    farm = collect_text(config=config, partitions=partition(QoS="limited"), qos=answer)
    assert farm.problems[0].public == "the limits of the partitions' QOS are missing"


@pytest.mark.parametrize(
    ("source", "name", "hours", "nodes", "priority"),
    [
        ("23.02-gcm", "partition2", 72, 1631, 20),
        ("24.05plus-firecrest", "part01", 120, 1, 1),
        ("24.05plus-stui", "general", None, 888, 1),
    ],
)
def test_partitions_of_newer_versions(source, name, hours, nodes, priority):
    text = public(f"slurm/{source}/scontrol-partitions.txt").read_text().rstrip() + "\n"
    queues = collect_text(partitions=text).queues
    assert len(queues) == text.count("PartitionName=")
    (queue,) = (queue for queue in queues if queue.name == name)
    assert queue.max_wall_seconds == (hours and hours * 3600)
    assert (len(queue.node_names), queue.priority, queue.status) == (nodes, priority, "production")


@pytest.mark.parametrize("version", ["24.11.7", "26.05.2"])
def test_nodes_of_newer_versions_agree_with_their_sinfo(version):
    folder = public(f"slurm/{version}-slurm_exporter")
    farm = collect_text(nodes=(folder / "scontrol_nodes.txt").read_text())
    _, idle, _, total = map(int, (folder / "cpus.txt").read_text().split("/"))
    # sinfo takes for idle the 24 CPUs of a node that has no memory left.
    idle -= 24 if version == "24.11.7" else 0
    assert farm.capacity()[:7] == (total, idle, 40, 40, 15867, ("x86_64",), ("Linux",))
    assert {one.memory_mb for one in farm.nodes} == {15867}
