"""Limits, access lists, and which nodes serve a queue."""

import pytest

from gisfarm.config.jobmanagers import QueueSettings
from gisfarm.model import AccessList
from tests.pbs.servers import Server, by_name, job_record, recorded, site


def placement(*args, **options):
    return {q.name: " ".join(q.node_names) for q in site(*args, **options).collect().queues}


def test_time_limits_are_inherited_and_job_limits_are_not():
    server = {"resources_max__cput": "10", "resources_max__mem": "2gb", "max_running": 9}
    farm = site({"a": {}, "b": {"resources_max__cput": "20"}}, server=server).collect()
    assert [(q.max_cpu_seconds, q.max_memory_mb, q.max_running_jobs) for q in farm.queues] == [
        (10, 2048, None),
        (20, 2048, None),
    ]


@pytest.mark.parametrize(
    ("limits", "total"),
    [
        ({"max_queued": "[o:PBS_ALL=64]\n    max_queued = [u:PBS_GENERIC=4]"}, 64),
        ({"max_queued": "[u:PBS_GENERIC=4],\n\t[o:PBS_ALL=64]"}, 64),
        ({"max_queued": "[u:PBS_GENERIC=4]"}, None),
        ({"max_queuable": 7}, 7),
    ],
)
def test_both_limit_syntaxes(limits, total):
    assert site({"fast": limits}).collect().queues[0].max_total_jobs == total


def test_a_stopped_scheduler_stops_execution_queues_only():
    queues = {"a": {}, "route": {"queue_type": "Route", "route_destinations": "own"}}
    queues["own"] = {"partition": "p1"}
    farm = site(queues, server={"scheduling": False}).collect()
    assert [queue.status for queue in farm.queues] == ["queueing", "production", "production"]


def test_recorded_access_lists():
    queues = by_name(Server("openpbs").collect())
    (users,), (groups,) = queues["long"].access, queues["gpu"].access
    names = ["alice", "dave", "eve", "grid_pool_account_0042"]
    assert [users.admits([name]) for name in names] == [True, False, False, True]
    assert groups == AccessList("group", ((True, "physics"),), groups="first")
    assert queues["short"].access == ()


def test_access_lists_count_only_when_enabled_and_the_servers_too():
    queues = {"off": {"acl_users": "bob"}, "empty": {"acl_user_enable": True}}
    farm = site(queues, server={"acl_user_enable": True, "acl_users": "-eve@*,+"}).collect()
    servers = AccessList("user", ((False, "eve"), (True, "*")))
    assert [queue.access for queue in farm.queues] == [
        (servers,),
        (servers, AccessList("user", ())),
    ]


def test_default_chunk_resources_select_nodes():
    queues = {
        "a": {"default_chunk__Qlist": "a", "default_chunk__ncpus": 4},
        "ab": {"default_chunk__Qlist": "ab"},
        "sound": {"default_chunk__broken": False, "default_chunk__unused": "x"},
        "any": {},
    }
    nodes = {
        "n1": {"resources_available__Qlist": "a,ab", "resources_available__ncpus": 8},
        "n2": {"resources_available__Qlist": "ab", "resources_available__broken": True},
        "n3": {},
        "n4": {"resources_available__Qlist": "a", "queue": "elsewhere"},
    }
    assert placement(queues, nodes) == {
        "a": "n1",
        "ab": "n1 n2",
        "sound": "n1 n3",
        "any": "n1 n2 n3",
    }


def test_partitions_keep_to_their_nodes():
    nodes = {"n1": {"partition": "p1"}, "n2": {"partition": "pbs-default"}, "n3": {}}
    assert placement({"a": {"partition": "p1"}, "b": {}}, nodes) == {"a": "n1", "b": "n2 n3"}


def test_a_reservation_has_its_nodes_once_it_has_started():
    queues = {"R21": {}, "R22": {"started": False}, "S23": {"acl_user_enable": True}, "M40": {}}
    nodes = {"n1": {"resv": "R21.hub, R22.hub"}, "n2": {}}
    assert placement(queues, nodes) == {"R21": "n1", "R22": "", "S23": "", "M40": "n1 n2"}


@pytest.mark.parametrize(
    ("state", "assigned", "capacity"),
    [
        ("free", 3, (8, 5)),
        ("free", 9, (8, 0)),
        ("free", -4, (8, 8)),
        ("job-exclusive", 1, (8, 0)),
        ("resv-exclusive", 0, (8, 0)),
        ("offline,job-busy", 8, (0, 0)),
        ("state-unknown,down", 0, (0, 0)),
        ("Stale", 0, (0, 0)),
    ],
)
def test_pro_node_states(state, assigned, capacity):
    node = {"state": state, "resources_available__ncpus": 8, "resources_assigned__ncpus": assigned}
    assert site({}, {"n": node}).collect().capacity()[:2] == capacity


def test_a_nodes_comment_may_hold_blank_lines():
    nodes = {"n1": {"comment": "hook failed:\n\nTraceback", "queue": "a"}, "n2": {}}
    assert placement({"a": {}}, nodes) == {"a": "n1"}


@pytest.mark.parametrize(
    ("jobs", "free"), [("0-2,7/31.hub,4,9-10/32.hub", 5), ("0/31.hub, 1/31.hub, 5/7[1].hub", 9)]
)
def test_torque_slots(jobs, free):
    assert (
        site({}, {"n": {"np": 12, "jobs": jobs}}, torque=True).collect().nodes[0].free_cpus == free
    )


def test_torque_gpus():
    job = job_record("1.hub", "R", exec_host="n/0", exec_gpus="n-gpu/0+n-gpu/2+n-gpu/3")
    nodes = {"n": {"np": 4, "gpus": 4, "jobs": "0/1.hub"}}
    assert site({"fast": {}}, nodes, job, torque=True).collect().capacity()[:4] == (4, 3, 4, 1)


def test_neednodes_forms():
    forms = {"all": "1", "both": "1:ppn=2:grid:fast", "either": "fast+n3"}
    queues = {name: {"resources_default__neednodes": form} for name, form in forms.items()}
    nodes = {"n1": {"properties": "grid"}, "n2": {"properties": "grid,fast"}, "n3": {}}
    assert placement(queues, nodes, torque=True) == {
        "all": "n1 n2 n3",
        "both": "n2",
        "either": "n2 n3",
    }


def warnings(server, **settings):
    findings = server.provider(**settings).checkup()
    return " ".join(f.message for f in findings if f.level == "warning")


def test_the_configuration_supplies_hidden_neednodes():
    server = Server("torque")
    assert "hides neednodes" in warnings(server)
    assert by_name(server.collect(neednodes={"himem": "himem"}))["himem"].node_names == ("t3",)
    assert "neednodes" not in warnings(server, neednodes={"himem": "himem"})
    as_root = Server("torque", {"qstat -Qf": recorded("torque/qstat_Qf_as_root.txt")})
    assert "neednodes" not in warnings(as_root)


def test_the_checkup_warns_of_hidden_jobs_and_unreadable_windows():
    assert "only to operators" in warnings(site({}))
    server = Server("openpbs")
    assert "windows of p_day, np_night, ded_maint are not" in warnings(server)
    assert warnings(server, queues={"*": QueueSettings(run_windows=("20:00-06:00",))}) == ""
