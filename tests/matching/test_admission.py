"""From a farm, through its templates and the reader, to what `match` offers."""

import itertools
import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gisfarm.config import Settings
from gisfarm.directory.records import jobmanager_of, queue_of
from gisfarm.matching import match_queues
from gisfarm.matching.admission import Gatekeeper, refusals
from gisfarm.matching.request import Size
from gisfarm.model import AccessList, Node, Queue
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.tree import tree_of
from tests.support.directory import PrivateDirectory
from tests.support.samples import sample_farm, sample_job
from tests.web.support import entries_of, fresh_snapshot

RENDERER = Renderer()
STAFF = AccessList("group", ((True, "staff"),))
NODES = (
    Node("wide", True, 32, 0, 16000, used_cpus=0),
    Node("fat", True, 4, 4, 500_000, used_cpus=0),
    Node("gpu", True, 4, 4, 16000, 2, 2, used_cpus=0),
    Node("drained", False, 64, 56, 900_000, used_cpus=8),
)
EVERY = tuple(node.name for node in NODES)
QUEUES = (
    Queue("all", node_names=EVERY),
    Queue("capped", node_names=EVERY, max_job_cpus=8, max_job_gpus=1),
    Queue("single", node_names=EVERY, max_job_nodes=1),
    Queue("narrow", node_names=EVERY, max_cpus_per_node=2),
    Queue("large", node_names=EVERY, min_job_cpus=16, min_wall_seconds=600, min_memory_mb=100),
    Queue("cuda", node_names=EVERY, min_job_gpus=1),
    Queue("full", node_names=EVERY, max_total_jobs=1),
    Queue("paused", node_names=EVERY, max_running_jobs=0),
    Queue("routed", node_names=EVERY).refusing("it takes routed jobs only"),
    Queue("night", node_names=EVERY).stopped("its window is shut"),
    Queue("drained", node_names=("drained",)),
)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    farm = sample_farm(queues=QUEUES, nodes=NODES, jobs=(sample_job(queue="full"),))
    with PrivateDirectory(tmp_path_factory.mktemp("admission") / "state", config="") as directory:
        directory.add(list(entries_of(fresh_snapshot(farm))))
        yield directory


def published(queue, nodes=NODES, **given):
    snapshot = fresh_snapshot(sample_farm(queues=(queue,), nodes=nodes, jobs=()))
    root, entry = tree_of(snapshot, "farm", Settings(**given), RENDERER).entries[:2]
    return queue_of(entry, jobmanager_of(root, time.time()), time.time(), None)


@pytest.mark.parametrize(
    ("jdl", "needs", "offered"),
    [
        (None, {}, "all capped single narrow"),
        (None, {"cpus": 7}, "all capped single"),
        (None, {"cpus": 16}, "all single large"),
        (None, {"cpus": 33}, "all large"),
        (None, {"cpus": 41}, ""),
        (None, {"cpus": 33, "walltime_seconds": 599}, "all"),
        (None, {"cpus": 33, "memory_mb": 99}, "all"),
        (None, {"gpus": 2}, "all single narrow cuda"),
        (None, {"gpus": 1, "cpus": 4}, "all capped single cuda"),
        (None, {"gpus": 1, "cpus": 8}, ""),
        (None, {"gpus": 1, "memory_mb": 20_000}, ""),
        (None, {"cpus": 5, "memory_mb": 20_000}, ""),
        (None, {"memory_mb": 600_000}, ""),
        ("SMPGranularity = 8", {}, "all capped single"),
        ("SMPGranularity = 33", {}, ""),
        ("HostNumber = 2; SMPGranularity = 4", {}, "all capped"),
        ("HostNumber = 2; SMPGranularity = 5", {}, ""),
        ("HostNumber = 1; CpuNumber = 33", {}, ""),
        ("HostNumber = 4", {}, ""),
        ("Requirements = other.GlueHostArchitectureSMPSize >= 32", {}, "all capped single"),
        ("Requirements = other.GlueHostArchitectureSMPSize >= 64", {}, ""),
        ("Requirements = other.GlueHostMainMemoryRAMSize > 500000", {}, ""),
        ("Requirements = other.GlueCEPolicyMaxSlotsPerJob == 8", {}, "capped"),
        ('Requirements = other.GlueCEStateStatus != "Production"', {}, "night"),
    ],
)
def test_only_a_queue_that_would_take_the_job_is_offered(served, jdl, needs, offered):
    result = match_queues(jdl, urls=served.url, **needs)
    assert {one.queue for one in result.matches} == set(offered.split())


def test_a_rejection_says_why(served):
    rejections = match_queues(urls=served.url, cpus=9).rejections
    found = {one.queue: [reason.found for reason in one.reasons] for one in rejections}
    assert found["capped"] == ["farmMaxJobCPUs is 8"]
    assert found["routed"] == ['GlueCEStateStatus is "Draining" (it takes routed jobs only)']
    assert "none of its nodes can take work" in found["drained"][0]


def test_cpus_in_use_are_those_that_jobs_hold(served):
    rows = {row["queue"]: row for row in json.loads(served.gisfarm("queues", "--json").stdout)}
    keys = ("used_cpus", "free_cpus", "total_cpus", "node_cpus", "max_job_cpus")
    assert [rows["capped"][key] for key in keys] == [8, 8, 40, 32, 8]
    lines = [" ".join(line.split()) for line in served.gisfarm("queues").stdout.splitlines()]
    assert any(line.startswith("drained queueing") and " 8 0 0 " in line for line in lines)
    assert "drained is queueing: none of its nodes can take work" in lines


@pytest.mark.parametrize("personal_data", [True, False])
def test_a_queue_for_some_local_accounts_is_not_called_open(personal_data):
    def verdict(*access):
        queue = published(Queue("q", access=access), personal_data=personal_data)
        return Gatekeeper([queue], "atlas", "/CN=Ann").admission(queue).authorization

    assert verdict(STAFF) == "not checked"
    assert verdict() == verdict(AccessList("user", ((True, "*"),))) == "open"


SMALL = st.integers(0, 4)


@settings(max_examples=150)
@given(
    sizes=st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4), SMALL), min_size=1, max_size=4),
    most_nodes=st.none() | st.integers(1, 3),
    size=st.builds(Size, st.integers(1, 9), SMALL, st.integers(0, 3), SMALL, SMALL, st.just(0)),
)
def test_a_job_is_taken_only_if_some_set_of_nodes_holds_it(sizes, most_nodes, size):
    nodes = [
        Node(f"n{at}", True, cpus, 0, mb, gpus, 0) for at, (cpus, mb, gpus) in enumerate(sizes)
    ]
    names = tuple(node.name for node in nodes)
    queue = published(Queue("q", node_names=names, max_job_nodes=most_nodes), tuple(nodes))
    fits = any(
        all(n.cpus >= size.cpus_per_node and n.memory_mb >= size.memory_mb for n in chosen)
        and sum(n.cpus for n in chosen) >= size.cpus
        and sum(n.gpus for n in chosen) >= size.gpus
        # A job with GPUs has one at least on each of its nodes.
        and (not size.gpus or (all(n.gpus for n in chosen) and (size.nodes or count <= size.gpus)))
        for count in range(1, (most_nodes or len(nodes)) + 1)
        if size.nodes in (0, count)
        for chosen in itertools.combinations(nodes, count)
    )
    passes_totals = (
        size.cpus <= queue.total_cpus
        and size.gpus <= (queue.total_gpus or 0)
        and size.memory_mb <= queue.node_memory_mb
    )
    is_taken = passes_totals and not list(refusals(queue, size))
    # For GPUs and CPUs on a limited number of nodes, not every mix of nodes is tried.
    assert is_taken == fits or (fits and size.gpus and (most_nodes or size.nodes))
