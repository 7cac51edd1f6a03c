"""What a queue takes, and what its nodes have free."""

import json

import pytest

from gisfarm.matching.admission import refusals
from gisfarm.matching.request import Size
from gisfarm.model import Queue
from gisfarm.model.codec import decode, encode
from gisfarm.providers.base import Aliases
from gisfarm.runner import Result
from tests.matching.test_admission import published
from tests.pbs.servers import HISTORY, Server, by_name, job_record, site


def vnode(cpus=8, used=0, mem="32gb", used_mem="0kb", **more):
    amounts = {"available.ncpus": cpus, "assigned.ncpus": used}
    amounts |= {"available.mem": mem, "assigned.mem": used_mem}
    return {**{f"resources_{name}": value for name, value in amounts.items()}, **more}


def offer(queue=None, nodes=None, **options):
    farm = site({"q": queue or {}}, nodes or FOUR_NODES, **options).collect()
    return farm.queues[0], farm.capacity(farm.queues[0])


FOUR_NODES = {name: vnode(np=8) for name in "abcd"}


@pytest.mark.parametrize(
    ("node", "total_free_used"),
    [
        (vnode(used=3), (8, 5, 3)),
        (vnode(state="provisioning"), (8, 0, 0)),
        (vnode(state="wait-provisioning"), (8, 0, 0)),
        (vnode(state="some-new-state"), (8, 0, 0)),
        (vnode(state="sleep"), (8, 8, 0)),
        (vnode(state="down,sleep"), (8, 8, 0)),
        (vnode(state="offline,sleep"), (0, 0, 0)),
        (vnode(used=3, state="offline"), (0, 0, 3)),
        (vnode(used=1, state="job-exclusive"), (8, 0, 1)),
        (vnode(used=1, used_mem="33554432kb"), (8, 0, 1)),
        (vnode(used=1, used_mem="31gb"), (8, 7, 1)),
        (vnode(used=6, resv="R1.hub", jobs="3.hub/0, 3.hub/1"), (8, 2, 2)),
        (vnode(used=8, resv="R1.hub", state="resv-exclusive"), (8, 0, 0)),
    ],
)
def test_cpus_of_a_vnode(node, total_free_used):
    _, capacity = offer(nodes={"n": node})
    assert (capacity.total_cpus, capacity.free_cpus, capacity.used_cpus) == total_free_used


@pytest.mark.parametrize(
    ("node", "total_free_used"),
    [
        ({"state": "offline", "jobs": "0-2/31.hub"}, (0, 0, 3)),
        ({"state": "down", "power_state": "Hibernate"}, (8, 8, 0)),
        ({"state": "down", "power_state": "Running"}, (0, 0, 0)),
        ({"state": "reserve"}, (8, 0, 0)),
    ],
)
def test_cpus_of_a_torque_node(node, total_free_used):
    _, capacity = offer(nodes={"n": {"np": 8, **node}}, torque=True)
    assert (capacity.total_cpus, capacity.free_cpus, capacity.used_cpus) == total_free_used


def test_gpus_are_not_free_without_memory():
    node = vnode(used=1, used_mem="32gb", resources_available__ngpus=2)
    assert offer(nodes={"n": node})[1][2:4] == (2, 0)


def split_host(first=None, second=None):
    parts = {"big": vnode(0, mem="0kb"), "big[0]": first or {}, "big[1]": second or {}}
    usual = vnode(32, mem="128gb", resources_available__host="big")
    return {name: {**usual, **part} for name, part in parts.items()}


def test_a_job_can_have_all_the_vnodes_of_a_host():
    _, capacity = offer({"resources_max.nodect": 1}, {**split_host(), "small": vnode()})
    assert (capacity.total_cpus, capacity.node_cpus, capacity.max_job_cpus) == (72, 64, 64)
    assert capacity.node_memory_mb == 256 * 1024


def test_a_queue_has_only_its_own_part_of_a_host():
    _, capacity = offer(nodes=split_host({"queue": "q"}))
    assert (capacity.node_cpus, capacity.node_memory_mb) == (32, 128 * 1024)


def test_memory_runs_out_by_host():
    full = {"resources_assigned.mem": "128gb", "resources_assigned.ncpus": 2}
    assert offer(nodes=split_host(full))[1].free_cpus == 62
    assert offer(nodes=split_host(full, full))[1].free_cpus == 0


def test_an_empty_parent_vnode_keeps_no_queue_in_production():
    queue, _ = offer(nodes=split_host({"state": "offline"}, {"state": "offline"}))
    assert (queue.status, queue.status_info) == ("queueing", "none of its nodes can take work")


@pytest.mark.parametrize(
    ("queue", "server", "most"),
    [
        ({}, {}, 32),
        ({"resources_max.ncpus": 12}, {"resources_max.ncpus": 4}, 12),
        ({}, {"resources_max.ncpus": 4}, 4),
        ({"resources_max.ncpus": 100}, {}, 32),
        ({"resources_max.procct": 10}, {}, 10),
        ({"resources_max.nodect": 2}, {}, 16),
        ({"resources_max.nodes": 3}, {}, 24),
        ({"max_run_res.ncpus": "[u:ann=2],[u:PBS_GENERIC=6],[o:PBS_ALL=20]"}, {}, 6),
        ({"resources_max.ncpus": 12}, {"max_queued_res.ncpus": "[o:PBS_ALL=9]"}, 9),
        ({"resources_available.ncpus": 7}, {}, 7),
    ],
)
def test_the_most_cpus_for_one_job(queue, server, most):
    assert offer(queue, server=server)[1].max_job_cpus == most


def test_minimums():
    least = {"ncpus": 4, "nodect": 2, "ngpus": 1, "walltime": "02:00:01", "mem": "50mb"}
    queue, _ = offer({f"resources_min.{name}": value for name, value in least.items()})
    assert (queue.min_job_cpus, queue.min_job_gpus) == (4, 1)
    assert (queue.min_wall_seconds, queue.min_memory_mb) == (7201, 50)


@pytest.mark.parametrize(
    ("record", "status", "info"),
    [
        ({"disallowed_types": "interactive,job_array"}, "production", None),
        ({"from_route_only": False}, "production", None),
        ({"from_route_only": True}, "draining", "it takes jobs only from a routing queue"),
        ({"disallowed_types": "batch"}, "draining", "it takes no batch jobs"),
        ({"enabled": False, "started": False}, "closed", "it is disabled; it is stopped"),
        ({"max_run": "[o:PBS_ALL=0]"}, "queueing", "its limit on running jobs is 0"),
        ({"max_queuable": 0}, "draining", "its limit on jobs is 0"),
    ],
)
def test_why_a_queue_is_not_in_production(record, status, info):
    queue, _ = offer(record)
    assert (queue.status, queue.status_info) == (status, info)


def test_a_reservations_queue_takes_no_ordinary_job():
    queues = by_name(site({"R7": {"acl_user_enable": True}, "M40": {}}).collect())
    assert (queues["R7"].accepts, queues["M40"].accepts) == (False, True)


def test_the_schedulers_word_shuts_a_window_whose_files_are_unreadable():
    queues = by_name(Server("openpbs").collect())
    assert queues["np_night"].status_info == "its run window is shut"
    assert queues["ded_maint"].status_info == "its run window is shut"
    assert queues["p_day"].status == "production"


def routed_site(destinations, **own):
    def behind(walltime, **more):
        return {"from_route_only": True, "resources_max.walltime": walltime, **more}

    queues = {
        "entry": {"queue_type": "Route", "route_destinations": destinations, **own},
        "inner": {"queue_type": "Route", "route_destinations": "entry,week"},
        "quick": behind(3600, resources_max__ncpus=12, resources_min__ncpus=2),
        "week": behind(7200, resources_min__ncpus=4),
        "off": behind(9999, enabled=False),
        "paused": behind(60, started=False),
    }
    return site(queues, {**FOUR_NODES, "d": vnode(queue="week")})


@pytest.mark.parametrize(
    ("destinations", "own", "status", "nodes", "wall", "least", "most"),
    [
        ("quick", {}, "production", "abc", 3600, 2, 12),
        ("quick@HUB.example.org:15001,week,off", {}, "production", "abcd", 7200, 2, 12),
        ("quick,week", {"resources_max.walltime": 60}, "production", "abcd", 60, 2, 12),
        ("inner", {}, "production", "d", 7200, 4, 8),
        ("week,quick@elsewhere", {}, "production", "d", None, None, 8),
        ("paused", {}, "queueing", "abc", 60, None, 24),
        ("off,gone", {}, "queueing", "", None, None, None),
    ],
)
def test_a_routing_queue_offers_what_its_destinations_do(
    destinations, own, status, nodes, wall, least, most
):
    farm = routed_site(destinations, **own).collect()
    entry = farm.queues[0]
    assert (entry.status, "".join(entry.node_names), entry.max_wall_seconds) == (
        status,
        nodes,
        wall,
    )
    assert (entry.min_job_cpus, farm.capacity(entry).max_job_cpus) == (least, most)


@pytest.mark.parametrize("destinations", ["quick,week", "quick,inner"])
@pytest.mark.parametrize(
    ("cpus", "seconds", "is_taken"),
    [(12, 3600, True), (8, 7200, True), (12, 0, True), (9, 3601, False), (3, 7200, False)],
)
def test_one_destination_must_take_the_whole_job(destinations, cpus, seconds, is_taken):
    farm = routed_site(destinations).collect()
    entry = decode(Queue, json.loads(encode(farm.queues[0])))
    size = Size(cpus, 0, 0, 0, 0, seconds)
    assert (not list(refusals(published(entry, farm.nodes), size))) == is_taken


def test_an_anonymized_server_offers_the_same():
    def offers(farm):
        return [(q.status_info, q.min_job_cpus, farm.capacity(q)) for q in farm.queues]

    server = routed_site("quick@hub.example.org,week", max_run_res__ncpus="[u:PBS_GENERIC=9]")
    before, provider, aliases = server.collect(), server.provider(), Aliases()
    for line in ("qstat -Bf", "qstat -Qf", "pbsnodes -av"):
        server.answers[line] = provider.anonymize(
            tuple(line.split()), server.answers[line], aliases
        )
    assert "hub" not in server.answers["qstat -Qf"]
    assert offers(server.collect()) == offers(before)


@pytest.mark.parametrize(
    ("asked", "gpus"), [({"ngpus": 2}, 2), ({"nodes": "2:ppn=4:gpus=3"}, 6), ({"ncpus": 1}, None)]
)
def test_gpus_of_a_job(asked, gpus):
    job = job_record("1.hub", **{f"Resource_List.{name}": value for name, value in asked.items()})
    assert site({"fast": {}}, jobs=job).collect().jobs[0].gpus == gpus


def test_how_long_ended_jobs_are_kept():
    def kept(**options):
        return site({"a": {}, "b": {"keep_completed": 60}}, **options).collect()

    history = {"job_history_enable": True, "job_history_duration": "120:00:00"}
    assert kept(server=history).finished_jobs_kept_seconds == 120 * 3600
    assert kept(server={"keep_completed": 300}, torque=True).finished_jobs_kept_seconds == 60
    assert kept().finished_jobs_kept_seconds == 0


def test_a_history_that_fails_is_asked_for_again():
    failing = Server("openpbs", {HISTORY: Result("", "qstat: timed out", 1)})
    assert "timed out" in failing.collect(finished_since=1).finished_jobs_failure
    assert Server("openpbs").collect(finished_since=1).finished_jobs_failure is None


def test_a_misspelt_queue_in_neednodes_is_said_in_every_run():
    (problem,) = site({"atlas": {}}, torque=True).collect(neednodes={"altas": "grid"}).problems
    assert "altas" in problem.public
