"""What each batch system's nodes become, from recordings and from text."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.model import GPUModel, Node, Queue
from gisfarm.model.changes import compare_nodes
from gisfarm.providers.base import Aliases
from gisfarm.providers.slurm import commands
from gisfarm.runner import Result
from tests.lsf.cluster import Cluster, json_listing
from tests.lsf.test_ibm import RECORDS, version_10
from tests.pbs.servers import Server, site, utc
from tests.slurm.support import collect_text, node, text_provider

A100, V100 = GPUModel("a100", 2, 1), GPUModel("v100", 4, 4)
BHOSTS_GPU = """\
HOST_NAME            GPU_ID           MODEL     MUSED      MRSV  NJOBS    RUN   SUSP    RSV
node01                    0  TeslaV100_32GB      2.8G        0M      0      0      0      0
node02                    0  TeslaV100_32GB      466M        0M      2      2      0      0
                          1  TeslaV100_32GB        0M        0M      0      0      0      0
                          2      NVIDIAL40S        0M        0M      0      0      0      0
"""


def told(farm):
    return {one.name: (one.state, one.reason) for one in farm.nodes}


def slurm_node(**pairs):
    return collect_text(nodes=node(**pairs), reservations="").nodes[0]


@pytest.mark.parametrize(
    ("flags", "allocated", "state", "is_lost"),
    [
        ("IDLE", 0, "idle", False),
        ("IDLE+PLANNED", 0, "idle", False),
        ("MIXED", 2, "busy", False),
        ("IDLE+COMPLETING", 0, "busy", False),
        ("MIXED+DRAIN", 2, "draining", True),
        ("IDLE+COMPLETING+DRAIN", 0, "draining", True),
        ("IDLE+DRAIN", 0, "offline", True),
        ("IDLE+DRAIN+POWERED_DOWN+NOT_RESPONDING", 0, "offline", True),
        ("DOWN+NOT_RESPONDING", 0, "down", True),
        ("DOWN+DRAIN", 0, "down", True),
        ("MIXED+NOT_RESPONDING", 2, "down", True),
        ("IDLE+RESERVED", 0, "reserved", False),
        ("IDLE+MAINTENANCE+RESERVED", 0, "reserved", False),
        ("IDLE+DRAIN+MAINTENANCE+RESERVED", 0, "offline", True),
        ("IDLE+CLOUD+POWERED_DOWN+NOT_RESPONDING", 0, "asleep", False),
        ("UNKNOWN+NOT_RESPONDING", 0, "unknown", True),
    ],
)
def test_slurms_states(flags, allocated, state, is_lost):
    farm = collect_text(nodes=node(State=flags, CPUAlloc=allocated), reservations="")
    assert (farm.nodes[0].state, farm.capacity().lost_cpus) == (state, 8 * is_lost)


def test_a_node_that_is_not_there_yet_is_no_loss():
    farm = collect_text(nodes=node(State="FUTURE"))
    assert (told(farm), farm.capacity().lost_cpus) == ({"n1": ("offline", "FUTURE")}, 0)


@pytest.mark.parametrize(
    ("text", "reason", "since"),
    [
        ("fan [root@1700000000]", "fan", 1700000000),
        ("fan [a@ad.example@1700000000] Comment=x [y@1]", "fan", 1700000000),
        ("State=IDLE Comment=[x] [root@1700000000]", "State=IDLE Comment=[x]", 1700000000),
        ("one [root@1700000000]        two Extra=x", "one two", 1700000000),
        ("fan [root@1700000000] ReservationName=ann", "fan", 1700000000),
        ("fan [root@2023-11-14T22:13:20]", "fan", None),
        ("fan Comment=x", "fan", None),
    ],
)
def test_slurms_reasons(text, reason, since):
    one = slurm_node(State="DOWN", Reason=text)
    assert (one.state, one.reason, one.since) == ("down", reason, since)


@given(st.text("ab =[]@:|'1", min_size=1, max_size=30).filter(str.strip))
def test_any_reason_comes_back(text):
    one = slurm_node(State="DOWN", Reason=f"{text} [root@1700000000]")
    assert (one.reason, one.since) == (" ".join(text.split()), 1700000000)


@pytest.mark.parametrize(
    ("gres", "used", "models"),
    [
        ("gpu:a100:2(S:0),gpu:v100:4", "gpu:a100:1(IDX:0),gpu:v100:0(IDX:N/A)", (A100, V100)),
        ("gpu:a100:2,shard:a100:8", "gpu:a100:0(IDX:N/A),shard:a100:3(3/4,0/4)", (A100,)),
        ("gpu:a100:2,shard:8", "gpu:a100:0(IDX:N/A),shard:(null):3(3/4,0/4)", (A100,)),
        ("gpu:a100:2,gpu:v100:4", "gpu:1", (GPUModel("a100", 2), GPUModel("v100", 4))),
        ("gpu:2", "gpu:(null):1(IDX:0)", ()),
    ],
)
def test_slurms_gpu_models(gres, used, models):
    assert slurm_node(Gres=gres, GresUsed=used).gpu_models == models


def test_an_anonymous_slurm_recording_keeps_the_time_and_not_the_words():
    text = node(State="DOWN", Reason="ask ann [ann@1700000000] Comment=ann")
    anonymous = text_provider().anonymize(commands.NODES, text, Aliases())
    (one,) = collect_text(nodes=anonymous).nodes
    assert "ann" not in anonymous
    assert (one.state, one.reason, one.since) == ("down", "reason1", 1700000000)


def test_the_recorded_openpbs():
    farm = Server("openpbs").collect()
    assert told(farm) == {
        **dict.fromkeys(("na1", "na2", "na3", "na6"), ("busy", None)),
        "na4": ("offline", "disk swap, ticket #42"),
        "na5": ("down", "node down: communication closed"),
    }
    assert [one.since for one in farm.nodes[2:4]] == [None, utc("2026-12-25 09:01:48")]
    assert (farm.capacity().usable_nodes, farm.capacity().lost_cpus) == (4, 14)


def test_the_recorded_torque():
    assert told(Server("torque").collect()) == {
        **dict.fromkeys(("t1", "t2", "t3"), ("busy", None)),
        "t4": ("offline", "fan <failed> & noisy"),
        "t5": ("down", None),
    }


@pytest.mark.parametrize(
    ("attributes", "state"),
    [
        ({"state": "offline", "resources_assigned__ncpus": 1}, "draining"),
        ({"state": "down,offline"}, "down"),
        ({"state": "state-unknown"}, "unknown"),
        ({"state": "sleep,down"}, "asleep"),
        ({"state": "resv-exclusive"}, "reserved"),
        ({"resv": "R1.hub", "resources_assigned__ncpus": 2}, "reserved"),
        ({"resv": "R1.hub"}, "idle"),
    ],
)
def test_pbs_states(attributes, state):
    farm = site({"q": {}}, {"n": {"resources_available__ncpus": 4, **attributes}}).collect()
    assert farm.nodes[0].state == state


@pytest.mark.parametrize("torque", [False, True])
def test_pbs_gpu_models_and_reasons_in_an_anonymous_recording(torque):
    if torque:
        status = ",".join(f"gpu[{n}]=gpu_id={n};gpu_product_name=Tesla K80;x=ann" for n in (0, 1))
        own = {"np": 4, "gpus": 2, "gpu_status": status, "note": "ann"}
    else:
        own = {"ncpus": 4, "ngpus": 2, "gpu_type": "Tesla K80"}
        own = {**{f"resources_available__{k}": v for k, v in own.items()}, "comment": "ann"}
    server = site({"q": {}}, {"g": own, "h": {**own, "state": "offline"}}, torque=torque)
    line = "pbsnodes -x" if torque else "pbsnodes -av"
    for reason in ("ann", "reason1"):
        farm = server.collect()
        assert farm.capacity().gpu_models == (GPUModel("Tesla K80", 2, 2),)
        assert [one.reason for one in farm.nodes] == [None, reason]
        anonymous = server.provider().anonymize(
            tuple(line.split()), server.answers[line], Aliases()
        )
        assert "ann" not in (server.answers.update({line: anonymous}) or anonymous)


def test_an_lsf_with_no_closed_or_partly_used_host_is_not_asked_for_details():
    cluster = Cluster("openlava").replace(" ok ", " closed_Full ", "bhosts -w")
    assert set(told(cluster.collect()).values()) == {("busy", None), ("idle", None)}
    assert "bhosts -l" not in cluster.calls


@pytest.mark.parametrize(("left", "reserved", "free"), [("0M", "23G", 0), ("1G", "22G", 1)])
def test_an_lsf_host_with_no_memory_left_has_no_free_slot(left, reserved, free):
    cluster, aliases = Cluster(), Aliases()
    cluster.replace("23G      1", f"{left}      1", "bhosts -l")
    cluster.replace("0M      -", f"{reserved}      -", "bhosts -l")
    for _ in ("as it is", "anonymous"):
        nodes = cluster.collect().nodes
        assert [(one.usable, one.free_cpus) for one in (nodes[0], nodes[3])] == [
            (True, free),
            (True, 2),
        ]
        cluster.answers = {
            line: cluster.provider.anonymize(
                tuple(shlex.split(line)), cluster.answers[line], aliases
            )
            for line in dict.fromkeys(cluster.calls)
        }


def test_the_recorded_volclava():
    cluster = Cluster()
    assert "HOST  node03" in cluster.answers["bhosts -l"]
    nodes = told(cluster.collect())
    assert [nodes[f"node0{n}"] for n in (1, 3, 4)] == [
        ("busy", None),
        ("draining", "closed by an administrator"),
        ("down", "LIM and sbatchd do not answer"),
    ]


def test_lsfs_comments_and_gpus_also_in_an_anonymous_recording():
    cluster, aliases = version_10(json_listing(*RECORDS)), Aliases()
    comment = ' ADMIN ACTION COMMENT: "ask zoe"\n\nHOST  node04'
    cluster.replace("HOST  node04", comment, "bhosts -l").answers["bhosts -gpu -w"] = BHOSTS_GPU
    for reason in ("ask zoe", "reason1"):
        farm = cluster.collect()
        assert ("draining", reason) in told(farm).values()
        # node01 has no slot left, so its GPU is not free.
        assert farm.capacity().gpu_models == (
            GPUModel("NVIDIAL40S", 1, 1),
            GPUModel("TeslaV100_32GB", 3, 1),
        )
        cluster.answers = {
            line: cluster.provider.anonymize(
                tuple(shlex.split(line)), cluster.answers[line], aliases
            )
            for line in dict.fromkeys(cluster.calls)
        }
        assert "zoe" not in str(cluster.answers)
        assert "node0" not in str(cluster.answers)


def test_an_lsf_without_gpus_is_healthy():
    cluster = version_10(json_listing(*RECORDS))
    problems = cluster.collect().problems
    cluster.answers["bhosts -gpu -w"] = Result("", "the hosts do not have GPUs.", 255)
    farm = cluster.collect()
    assert (farm.capacity().total_gpus, farm.problems) == (None, problems)
    assert not any("bhosts" in str(problem) for problem in problems)


def test_since_is_when_a_state_was_first_seen_unless_it_is_told():
    queues, nodes, seen = [Queue("a", node_names=("n",)), Queue("b", node_names=("n",))], (), []
    for time, (usable, used, since) in enumerate(
        [
            (1, 0, None),
            (1, 0, None),
            (1, 2, None),
            (1, 4, None),
            (0, 4, None),
            (0, 0, None),
            (0, 0, 77),
        ],
        start=1,
    ):
        now = [Node("n", bool(usable), 4, 4 - used, used_cpus=used, since=since)]
        nodes, changes = compare_nodes(nodes, now, queues, time)
        seen.append((nodes[0].since, any(changes)))
    assert seen == [(1, True), (1, False), (3, True), (3, True), (5, True), (5, True), (77, True)]
    assert nodes[0].queues == ("a", "b")
