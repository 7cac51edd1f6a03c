"""What is free and usable: reservations, shared GPUs, memory, and nodes that save power."""

import pytest

from gisfarm.runner import Result
from tests.slurm.support import (
    CONFIG,
    UNRECORDED,
    collect_text,
    further,
    node,
    partition,
    text_provider,
)

TWO = partition(Nodes="n[1-2]")


def reservation(nodes, cpus, cores="", state="ACTIVE", per_core=1):
    return (
        f"ReservationName=r StartTime=1 Nodes={nodes} NodeCnt=1 CoreCnt={cpus // per_core} "
        f"Flags=SPEC_NODES {cores} TRES=cpu={cpus} Users=ann State={state}\n"
    )


def free(**answers):
    return [one.free_cpus for one in collect_text(**answers).nodes]


@pytest.mark.parametrize(
    ("state", "usable", "free_cpus"),
    [
        ("MIXED+CLOUD+NOT_RESPONDING+POWERING_UP", True, 6),
        ("MIXED#+CLOUD", True, 6),
        ("IDLE*+POWER", True, 6),
        ("IDLE+CLOUD+NOT_RESPONDING+POWERED_DOWN", True, 6),
        ("IDLE+CLOUD+NOT_RESPONDING+POWERING_DOWN", True, 0),
        ("IDLE+BLOCKED", True, 0),
        ("IDLE+NOT_RESPONDING+POWER_DOWN", False, 6),
        ("IDLE+DRAIN+POWERED_DOWN", False, 6),
        ("DOWN+CLOUD+NOT_RESPONDING+POWERING_UP", False, 6),
    ],
)
def test_power_saving_and_blocked_nodes(state, usable, free_cpus):
    (found,) = collect_text(nodes=node(State=state, CPUAlloc=2)).nodes
    assert (found.usable, found.free_cpus, found.used_cpus) == (usable, free_cpus, 2)


@pytest.mark.parametrize(
    ("reservations", "expected"),
    [
        (reservation("n[1-2]", 16), [0, 0]),
        (reservation("n[1-2]", 6), [5, 5]),
        (reservation("n[1-2]", 4, "NodeName=n1 CoreIDs=0 NodeName=n2 CoreIDs=1,4-5"), [7, 5]),
        (reservation("n[1-2]", 10, "NodeName=n1 CoreIDs=0", per_core=2), [6, 0]),
        (reservation("n[1-2]", 2) * 2 + reservation("n1", 4, state="INACTIVE"), [6, 6]),
        # As with PrivateData=reservations.
        ("No reservations in the system\n", [0, 0]),
        (UNRECORDED, [0, 0]),
    ],
)
def test_reserved_cpus_are_neither_free_nor_for_one_job(reservations, expected):
    nodes = node(State="IDLE+RESERVED") + node("n2", State="IDLE+RESERVED")
    farm = collect_text(squeue="", nodes=nodes, partitions=TWO, reservations=reservations)
    assert ([one.free_cpus for one in farm.nodes], farm.problems) == (expected, ())
    capacity = farm.capacity(farm.queues[0])
    assert (capacity.total_cpus, capacity.max_job_cpus) == (16, sum(expected))


def test_a_reservation_counts_before_its_nodes_are_flagged():
    assert free(squeue="", nodes=node(), reservations=reservation("n1", 3)) == [5]


def test_a_job_in_a_reservation_is_not_taken_off_twice():
    answers = {
        "nodes": node(State="MIXED+RESERVED", CPUAlloc=3),
        "reservations": reservation("n1", 4),
    }
    assert free(**answers, reserved_jobs=further("n1", 2, "r") + further("n1", 1, "(null)")) == [3]
    assert free(**answers, reserved_jobs=further("n1", 3, "(null)")) == [1]


def test_reservations_that_cannot_be_read_degrade():
    nodes = node(State="IDLE+RESERVED", Gres="gpu:2")
    farm = collect_text(nodes=nodes, reservations=Result("", "timed out", 1))
    assert farm.capacity()[:4] == (8, 0, 2, 0)
    assert "reserved" in farm.problems[0].public


@pytest.mark.parametrize(
    ("used", "free_gpus"),
    [
        ("gpu:l4:0(IDX:N/A),shard:l4:5(4/4,1/4,0/4,0/4)", 2),
        ("gpu:l4:1(IDX:3),shard:l4:4(0/4,4/4,0/4,0/4)", 2),
        ("gpu:a100:0(IDX:N/A),shard:a100:6(IDX:0-1,3)", 1),
        ("gpu:(null):0(IDX:N/A),shard:(null):3(3/4,0/4,0/4,0/4)", 3),
        ("gpu:(null):2(IDX:0-1)", 2),
        ("gpu:l4:0(IDX:N/A),shard:l4:0(IDX:N/A)", 4),
        ("gpu:0,mps:30(30/100,0/100,0/100,0/100)", 3),
        ("gpu:1,mps:50", 2),
        ("gpu:0,shard:9", 0),
    ],
)
def test_a_gpu_with_a_share_in_use_is_not_free(used, free_gpus):
    nodes = node(State="MIXED", CPUAlloc=1, Gres="gpu:l4:4(S:0),shard:l4:16(S:0)", GresUsed=used)
    assert collect_text(nodes=nodes).capacity()[2:4] == (4, free_gpus)


@pytest.mark.parametrize(
    ("select", "allocated", "expected"),
    [
        ("CR_CORE_MEMORY", 99_000, (7, 2, 100_000)),
        ("CR_CORE_MEMORY", 100_000, (0, 0, 100_000)),
        ("CR_CORE", 128_000, (7, 2, 128_000)),
    ],
)
def test_memory_that_is_spent_or_set_aside(select, allocated, expected):
    memory = {"RealMemory": 128_000, "MemSpecLimit": 28_000, "AllocMem": allocated}
    nodes = node(State="MIXED", CPUAlloc=1, Gres="gpu:2", GresUsed="gpu:0", **memory)
    farm = collect_text(config=f"{CONFIG}SelectTypeParameters = {select}\n", nodes=nodes)
    capacity = farm.capacity()
    assert (capacity.free_cpus, capacity.free_gpus, farm.queues[0].max_memory_mb) == expected


def test_hidden_cloud_nodes_get_what_their_partitions_count():
    partitions = partition("all", Nodes="n1,f1,c[1-2],g1", TotalCPUs=88, TRES="mem=9000M")
    partitions += partition("gpu", Nodes="g1", TotalCPUs=64, TRES="mem=5000M,gres/gpu=4")
    listed = node(RealMemory=1000)
    future = listed + node("f1", State="FUTURE", RealMemory=1000)
    farm = collect_text(partitions=partitions, nodes=listed, future_nodes=future)
    assert {one.name: (one.usable, one.cpus, one.memory_mb, one.gpus) for one in farm.nodes} == {
        "n1": (True, 8, 1000, None),
        "f1": (False, None, 1000, None),
        "g1": (True, 64, 5000, 4),
        **dict.fromkeys(("c1", "c2"), (True, 4, 1000, None)),
    }
    assert "hides 3 sleeping" in farm.problems[0].public


def test_future_nodes_are_not_taken_for_sleeping_ones():
    partitions = partition(Nodes="f1", TotalCPUs=8)
    farm = text_provider(partitions=partitions, future_nodes=node("f1", State="FUTURE")).collect()
    assert (farm.queues[0].status, farm.problems) == ("queueing", ())
