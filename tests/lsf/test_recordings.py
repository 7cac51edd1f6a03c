"""`gisfarm ldif` on stand-in commands, against what was configured on the real servers."""

import shlex
from datetime import datetime, timezone

import pytest

from gisfarm.ldif import parse_ldif
from gisfarm.runner.replay import ReplayRunner
from tests.lsf.cluster import LONG, SYSTEMS, Cluster, truth_of
from tests.support.command import gisfarm
from tests.support.standins import RECORDINGS

pytestmark = pytest.mark.parametrize("system", SYSTEMS)

STATES = {"RUN": "running", "PEND": "idle", "PSUSP": "held", "USUSP": "suspended"}
STATUSES = {
    "Open:Active": "production",
    "Open:Inact_Win": "queueing",
    "Open:Inact_Adm": "queueing",
    "Closed:Active": "draining",
}
# It waits for its start time, which truth.json counts as idle.
DEFERRED = {("volclava", "11")}


def expected_jobs(system):
    return {
        job["id"]: job
        | {"state": "held" if (system, job["id"]) in DEFERRED else STATES[job["state"]]}
        for job in truth_of(system)["jobs"]
        if job["state"] in STATES
    }


def published(object_class, key):
    entries = (entry.attributes for entry in parse_ldif(gisfarm("ldif").stdout))
    return {entry[key][0]: entry for entry in entries if object_class in entry["objectClass"]}


def test_queues_match_the_truth(system, standins):
    standins(system)
    queues, truth = published("farmQueue", "farmQueueName"), truth_of(system)["queues"]
    assert queues.keys() == truth.keys()
    for name, queue in truth.items():
        states = [job["state"] for job in expected_jobs(system).values() if job["queue"] == name]
        expected = {
            "farmQueueStatus": STATUSES[queue["status"]],
            "farmPriority": queue["priority"],
            "farmTotalCPUs": queue["total_slots_on_usable_hosts"],
            "farmFreeCPUs": queue["free_slots"],
            "farmTotalJobs": queue["total_jobs"],
            "farmRunningJobs": queue["running_jobs"],
            "farmSuspendedJobs": queue["suspended_jobs"],
            "farmIdleJobs": states.count("idle"),
            "farmHeldJobs": states.count("held"),
            "farmMaxRunningJobs": queue["max_running_slots"],
            "farmMaxTotalJobs": None,
            "farmMaxWallClockTime": queue["max_wall_s"],
            "farmMaxCPUTime": queue["max_cpu_s"],
        }
        assert {key: queues[name].get(key) for key in expected} == {
            key: None if value is None else [str(value)] for key, value in expected.items()
        }, name
        windows = f"{queue['run_window'] or ''} {queue['dispatch_window'] or ''}".split()
        assert len(queues[name].get("farmRunWindow", [])) == len(windows)


def test_jobs_match_the_truth(system, standins, monkeypatch):
    standins(system)
    monkeypatch.setenv("TZ", truth_of(system)["timezone"])
    jobs, truth = published("farmJob", "farmLocalJobID"), expected_jobs(system)
    assert jobs.keys() == truth.keys()
    for local_id, job in truth.items():
        entry = jobs[local_id]
        assert entry["farmJobState"] == [job["state"]]
        assert entry["farmLocalUser"] == [job["owner"]]
        assert entry["farmJobName"] == [job["name"]]
        assert entry["farmJobQueue"] == [job["queue"]]
        assert entry["farmCPUs"] == [str(job["slots"])]
        assert sorted(entry.get("farmExecHost", [])) == sorted(job["hosts"])
        assert ("farmStartTime" in entry) == bool(job["hosts"])
        assert ("farmPendingReason" in entry) <= (not job["hosts"])
        submitted = datetime.fromtimestamp(job["submit_epoch_within_2s"], timezone.utc)
        assert entry["farmSubmitTime"][0][4:12] == f"{submitted:%m%d%H%M}"


def test_the_model_matches_the_truth(system):
    farm, truth = Cluster(system).collect(), truth_of(system)
    assert (farm.cluster_name, farm.problems) == (truth["cluster"], ())
    assert farm.lrms_version in truth["product"]
    for job in farm.jobs:
        submitted = expected_jobs(system)[job.local_id]["submit_epoch_within_2s"]
        assert abs(job.submit_time - submitted) <= 2
    everyone = {job["owner"] for job in truth["jobs"]} | {"stranger"}
    for queue in farm.queues:
        expected = truth["queues"][queue.name]
        assert sorted(queue.node_names) == sorted(expected["hosts"])
        assert queue.default_wall_seconds == expected["default_wall_s"]
        admitted = {user for user in everyone if all(acl.admits([user]) for acl in queue.access)}
        assert admitted == set(expected["allowed_users"] or everyone)


def test_a_host_type_that_names_no_processor_is_no_architecture(system):
    expected = {"volclava": {None}, "openlava": {"X86_64", "LINUX_ARM64"}}[system]
    assert {node.architecture for node in Cluster(system).collect().nodes} == expected


def test_only_recorded_command_lines_are_run(system):
    cluster = Cluster(system)
    cluster.collect()
    cluster.collect(finished_since=0)
    list(cluster.provider.checkup())
    assert set(cluster.calls) <= set(map(shlex.join, ReplayRunner(RECORDINGS / system).answers))


def test_a_capture_replays(system, standins, tmp_path):
    standins(system)
    gisfarm("capture", "--anonymize", tmp_path / "recording")
    ldif = gisfarm("ldif", "--replay", tmp_path / "recording").stdout
    assert ldif.count("dn: farmLocalJobID=") == len(expected_jobs(system))


def test_no_jobs_is_a_healthy_empty_farm(system, standins):
    standins(system, {LONG: "no-jobs/bjobs-UF.txt"})
    (manager,) = published("farmJobManager", "farmJobManagerName").values()
    assert (manager["farmHealth"], manager["farmTotalJobs"]) == (["ok"], ["0"])


@pytest.mark.parametrize(
    ("overlay", "cause"),
    [
        ({"lsid": "all-down/lsid.txt"}, "LIM is down"),
        ({"bqueues -l": "all-down/bqueues-l-ntries1.txt"}, "LIM is down"),
        ({"bqueues -l": "mbatchd-down/bqueues-l.txt"}, "`bqueues -l` gave no full answer"),
        ({LONG: "mbatchd-down/bjobs-w.txt"}, f"`{LONG}` gave no full answer"),
        ({LONG: "all-down/bjobs-w-ntries1.txt"}, f"`{LONG}` exited with 255"),
    ],
)
def test_a_dead_daemon_is_a_failure(system, standins, configure, overlay, cause):
    standins(system, overlay)
    configure("jobmanagers:\n  - {provider: lsf, timeout: 2}\n")
    done = gisfarm("ldif", expect=None)
    assert done.returncode in (1, 3)
    assert cause in done.stderr
    assert "farmTotalJobs" not in done.stdout
