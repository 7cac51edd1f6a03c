"""The recordings of real servers, against what was configured and submitted on them."""

import json
import shlex

import pytest

from gisfarm.errors import CollectionError
from gisfarm.runner import Result
from tests.pbs.servers import HISTORY, REFUSED, WIDE, XML, Server, by_name, recorded, utc
from tests.support.command import gisfarm
from tests.support.standins import RECORDINGS, answers_of

STATES = {"R": "running", "Q": "idle", "H": "held", "W": "held"}
AS_ROOT = {"qstat -Qf": recorded("torque/qstat_Qf_as_root.txt")}
DESTINATIONS = {"submit": ("short", "long"), "entry": ("atlas",)}
DIALECTS = {
    "wide": ("openpbs", {}),
    "wrapped": ("openpbs", {WIDE: REFUSED}),
    "wrapped for wide": ("openpbs", {WIDE: recorded("openpbs/qstat_ft.txt")}),
    "as root": ("openpbs", {WIDE: recorded("openpbs/qstat_ft_as_root_w.txt")}),
    "wide queues": (
        "openpbs",
        {
            "qstat -Qf": recorded("openpbs/qstat_Qf_w.txt"),
            "qstat -Bf": recorded("openpbs/qstat_Bf_w.txt"),
        },
    ),
    "xml": ("torque", {**AS_ROOT, XML: recorded("torque/qstat_ftx_as_root.xml")}),
    "text": ("torque", {**AS_ROOT, XML: REFUSED, "pbsnodes -x": recorded("torque/pbsnodes_a.txt")}),
}


@pytest.mark.parametrize("finished_since", [None, 0])
@pytest.mark.parametrize(("recording", "answers"), DIALECTS.values(), ids=DIALECTS)
def test_every_queue_and_job_is_as_configured(recording, answers, finished_since):
    truth = json.loads(recorded(f"{recording}/truth.json"))
    farm = Server(recording, answers).collect(finished_since)

    assert (farm.problems, farm.sees_all_jobs) == ((), True)
    assert list(by_name(farm)) == list(truth["queues"])
    for queue in farm.queues:
        true = truth["queues"][queue.name]
        if true["type"] == "route":
            reached = [by_name(farm)[name].node_names for name in DESTINATIONS[queue.name]]
            assert set(queue.node_names) == set().union(*reached)
            continue
        assert list(queue.node_names) == true.get("vnodes", true.get("nodes"))
        assert farm.capacity(queue)[:2] == (true["total_cpus"], true["free_cpus"])
        held = true["held"] + true["waiting"]
        assert farm.job_counts(queue) == (true["running"], true["idle"], held, 0, 0)
        assert queue.accepts == true["enabled"]
        is_shut = true.get("window") in ("non-prime", "dedicated")
        assert queue.dispatches == (true["started"] and not is_shut)
        assert queue.priority == true["priority"]
        assert queue.max_wall_seconds == true["effective_max_wall_s"]
        assert queue.max_cpu_seconds == true["max_cpu_s"]
        assert queue.max_running_jobs == true["max_running"]
        assert queue.max_total_jobs == true["max_jobs"]
    assert {
        j.local_id: (j.state, *j.queues, j.user, j.cpus, j.name, j.hosts) for j in farm.jobs
    } == {
        job["id"]: (
            STATES[job["state"]],
            *(job[key] for key in ("queue", "owner", "cpus", "name")),
            tuple(job.get("cpus_on_vnode", ())),
        )
        for job in truth["jobs"]
        if job["state"] in STATES and not job.get("array_parent")
    }


def test_openpbs_details():
    server = Server(*DIALECTS["as root"])
    farm = server.collect()
    jobs = {job.local_id: job for job in farm.jobs}
    assert (farm.lrms_type, farm.lrms_version, farm.cluster_name) == ("pbs", "23.06.06", "pbsa")
    assert farm.capacity(by_name(farm)["gpu"])[:11] == (
        4,
        2,
        2,
        0,
        16384,
        (),
        ("Linux",),
        2,
        4,
        4,
        2,
    )
    running, queued_task = jobs["3.pbsa"], jobs["12[3].pbsa"]
    assert running.submit_time == running.start_time == utc("2026-12-25 09:01:52")
    assert server.environments[WIDE] == {"TZ": "UTC"}
    assert (running.wall_seconds, running.time_limit_seconds) == (41, 3600)
    assert (running.group, running.account, running.pending_reason) == ("physics", None, None)
    assert (queued_task.start_time, queued_task.pending_reason) == (None, None)
    assert [jobs[f"{number}.pbsa"].pending_reason for number in (8, 9, 10, 14)] == [
        "Held by its owner",
        "Waiting for its start time",
        "Waiting for a dependency",
        "Not Running: Insufficient amount of resource: ngpus (R: 1 A: 0 T: 2)",
    ]


def test_torque_details():
    farm = Server("torque").collect()
    assert (farm.lrms_version, farm.cluster_name) == ("6.1.3", "tq")
    assert farm.capacity()[:7] == (20, 6, None, None, 24103, ("x86_64",), ("Linux",))
    job = farm.jobs[0]
    assert (job.submit_time, job.start_time, job.wall_seconds) == (1798190432, 1798190434, 45)


def test_one_listing_serves_for_finished_and_unfinished_jobs():
    server = Server("openpbs")
    finished = server.collect(0).finished_jobs
    assert [(f.job.local_id, f.outcome, f.exit_code, f.end_time) for f in finished] == [
        ("0.pbsa", "completed", 0, utc("2026-12-25 09:01:52")),
        ("1.pbsa", "failed", 3, utc("2026-12-25 09:01:51")),
        ("2.pbsa", "cancelled", None, utc("2026-12-25 09:01:51")),
    ]
    assert [call for call in server.calls if "-t" in call] == [HISTORY]
    assert len(server.collect(utc("2026-12-25 09:01:52")).finished_jobs) == 1
    assert server.collect().finished_jobs == ()
    assert server.collect(0, job_history=False).finished_jobs == ()


@pytest.mark.parametrize(
    "history",
    [
        Result("", recorded("openpbs/empty/qstat_fx.txt.stderr"), 185),
        recorded("openpbs/qstat_fxt_w.txt")[:5000],
        recorded("openpbs/qstat_fxt_w.txt").partition("Job Id: 11.")[0],
    ],
    ids=["disabled", "cut in a record", "cut between records"],
)
def test_a_failing_history_costs_only_the_outcomes(history):
    farm = Server("openpbs", {HISTORY: history}).collect(0)
    assert (len(farm.jobs), farm.finished_jobs, farm.problems) == (26, (), ())


def test_torque_tells_how_a_completed_job_ended():
    (done,) = Server("torque").collect(0).finished_jobs
    assert (done.job.local_id, done.job.hosts) == ("0.tq.example.org", ("t1",))
    assert (done.outcome, done.exit_code, done.end_time) == ("failed", 3, 1798190427)


def overlay(recording, scenario):
    """A scenario's files by command, where each job listing stands for the one that we run."""
    rows = [line.split("\t") for line in recorded(f"{recording}/commands.tsv").splitlines()]
    files = {row[1]: row[0] for row in reversed(rows) if row[0].startswith(f"{scenario}/")}
    nearest = next(files[c] for c in ("qstat -f -x", "qstat -f -t", "qstat -f") if c in files)
    return {**files, XML if recording == "torque" else WIDE: nearest}


@pytest.mark.parametrize(("recording", "jobs"), [("openpbs", 26), ("torque", 17)])
def test_ldif_finds_the_system_and_runs_only_recorded_commands(standins, recording, jobs):
    folder = standins(recording)
    ldif = gisfarm("ldif").stdout
    assert "farmLRMSType: pbs\n" in ldif
    assert ldif.count("\nfarmLocalJobID: ") == jobs
    calls = {tuple(shlex.split(line)) for line in (folder / "calls").read_text().splitlines()}
    assert len(calls) == 5
    assert calls <= answers_of(RECORDINGS / recording).keys()


@pytest.mark.parametrize("recording", ["openpbs", "torque"])
def test_no_jobs_and_no_nodes_is_an_empty_farm(standins, recording):
    standins(recording, overlay(recording, "empty"))
    ldif = gisfarm("ldif", "--provider", "pbs").stdout
    for line in ("farmHealth: ok", "farmTotalJobs: 0", "farmTotalCPUs: 0"):
        assert f"{line}\n" in ldif


@pytest.mark.parametrize("recording", ["openpbs", "torque"])
def test_a_server_that_is_down_is_a_failure(standins, recording):
    standins(recording, overlay(recording, "server-down"))
    done = gisfarm("ldif", "--provider", "pbs", expect=None)
    assert done.returncode in (1, 3)
    assert "`qstat -Bf` exited with" in done.stderr
    assert "farmTotalJobs" not in done.stdout


def test_hidden_jobs_are_not_counted(standins):
    standins("openpbs", overlay("openpbs", "query_other_jobs_false"))
    ldif = gisfarm("ldif", "--provider", "pbs", expect=3).stdout
    assert "farmHealth: degraded\n" in ldif
    assert "query_other_jobs = True" in ldif
    assert "farmTotalJobs" not in ldif
    assert "farmTotalCPUs: 16\n" in ldif


@pytest.mark.parametrize(
    ("version", "nodes"),
    [
        (Result("pbs_version = PBSPro_11.3.0.121723\n", "", 0), "pbsnodes -av"),
        (Result("", "Version: 4.2.10\n", 0), "pbsnodes -x"),
        (Result("", "version: 2.5.7\n", 0), "pbsnodes -x"),
    ],
)
def test_the_flavour_is_told_from_either_stream(version, nodes):
    server = Server("torque" if "-x" in nodes else "openpbs", {"qstat --version": version})
    server.collect()
    assert nodes in server.calls


def test_another_systems_qstat_is_refused():
    with pytest.raises(CollectionError, match="`qstat --version` is not the qstat of"):
        Server("openpbs", {"qstat --version": "SGE 8.1.9\n"}).collect()
