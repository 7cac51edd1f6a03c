"""The provider against a real pool."""

import json
import socket
import subprocess
from contextlib import closing

import pytest

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.errors import CollectionError
from gisfarm.model import GPUModel
from gisfarm.providers.htcondor.environment import own_job
from gisfarm.providers.htcondor.provider import HtcondorProvider
from gisfarm.providers.htcondor.settings import HtcondorSettings, PoolQueue
from gisfarm.runner.live import LiveRunner
from tests.support.command import gisfarm, wait_for
from tests.support.htcondor import AWKWARD_NAMES
from tests.support.published import history, jobmanager, published_states

OUTCOMES = {
    "done-ok": ("completed", 0),
    "done-exit-3": ("failed", 3),
    "done-signal": ("failed", 137),
    "done-left-in-queue": ("completed", 0),
    "removed-running": ("cancelled", None),
    "removed-idle": ("cancelled", None),
}


def collect(since=None, **own):
    settings = JobManagerSettings(provider_sections=(HtcondorSettings(**own),))
    with closing(LiveRunner(settings)) as runner:
        return HtcondorProvider(runner, settings).collect(since)


def by_id(farm):
    return {job.local_id: job for job in farm.jobs}


def test_with_no_settings_the_truth_is_published_and_ends_reach_the_history(condor, directory):
    assert gisfarm("publish", "--schema", "farm", "--schema", "glue2").stderr == ""
    total, free, states = condor.truth()
    manager = jobmanager(directory)
    assert (manager["farmLRMSType"], manager["farmHealth"]) == ("htcondor", "ok")
    assert (int(manager["farmTotalCPUs"]), int(manager["farmFreeCPUs"])) == (total, free)
    assert (total, free, manager["farmUsedCPUs"]) == (22, 10, "13")
    assert published_states(directory) == states
    assert set(states.values()) == {"running", "idle", "held", "suspended"}
    names = {job["name"] for job in json.loads(gisfarm("jobs", "--json").stdout)}
    assert names.issuperset(AWKWARD_NAMES)

    recorded = history()
    for name, expected in OUTCOMES.items():
        row = recorded[condor.ids[name]]
        assert (row["state"], row["exit_code"]) == expected, name
    gisfarm("history", "import", condor.folder / "spool/history")
    assert history().keys() == recorded.keys()


def test_jobs(condor):
    jobs = by_id(collect())
    job = {name: jobs.get(local_id) for name, local_id in condor.ids.items()}
    arc = job["run-arc"]
    assert (arc.queues, arc.account, arc.time_limit_seconds) == (("grid",), "group_atlas", 90000)
    assert (arc.user, arc.hosts, arc.grid) == (condor.user, ("n1.lab",), None)
    assert job["run-multicore"].account == "group_cms.prod"
    asked = ("run-multicore", "run-expression", "too-big", "no-cpus")
    assert [job[name].cpus for name in asked] == [4, 2, 16, None]
    assert (job["run-gpu"].gpus, job["run-local-universe"].hosts) == (1, ("ap.lab",))
    assert job["deferred-by-expression"].pending_reason == "waiting for its start time"
    assert job["held-by-error"].pending_reason == "held: its program could not be started"
    assert sum(one.name == "run-factory" for one in jobs.values()) == 2


def test_nodes(condor):
    nodes = {node.name: node for node in collect().nodes}
    assert {name: (node.state, node.cpus, node.used_cpus) for name, node in nodes.items()} == {
        "n1.lab": ("busy", 8, 4),
        "n2.lab": ("busy", 8, 6),
        "n3.lab": ("draining", 4, 1),
        "n4.lab": ("offline", 4, 0),
        "gpu1.lab": ("busy", 4, 1),
        "old1.lab": ("busy", 2, 1),
    }
    assert (nodes["n3.lab"].reason, nodes["n4.lab"].reason) == ('disk | "bad"', "START is false")
    models = nodes["gpu1.lab"].gpu_models
    assert models == (GPUModel("NVIDIA A100", 1, 0), GPUModel("Tesla T4", 1, 1))


def test_queues_by_constraints(condor):
    queues = {
        "gpu": PoolQueue("RequestGPUs", "TotalGPUs > 0"),
        "small": PoolQueue('regexp("static|gpu|done-ok", JobBatchName)', 'SlotType == "Static"'),
        "grid": PoolQueue(slots='Name == "slot2@old1.lab"'),
    }
    farm = collect(0, queues=queues)
    second_slot = ("condor_status", "-constraint", queues["grid"].slots, "-af", "State")
    assert {one.name: (one.status, *farm.capacity(one)[:2]) for one in farm.queues} == {
        "gpu": ("production", 4, 3),
        "small": ("production", 2, 1),
        "grid": ("production", 1, int(condor.run(*second_slot) == "Unclaimed\n")),
        "default": ("draining", 22, 10),
    }
    assert farm.capacity(farm.queues[1]).max_job_cpus == 1 and farm.capacity()[:2] == (22, 10)
    assert by_id(farm).keys() == condor.truth()[2].keys()
    every = [*farm.jobs, *(one.job for one in farm.finished_jobs)]
    assert {job.name: job.queues[0] for job in every if job.queues != ("default",)} == {
        "run-gpu": "gpu",
        "run-static-slot": "small",
        "done-ok": "small",
        "run-arc": "grid",
    }
    for wrong in (PoolQueue(jobs="a b ("), PoolQueue(slots="a b (")):
        with pytest.raises(CollectionError, match="exited with 1"):
            collect(queues={"wrong": wrong})


def test_identity_is_the_proxys_and_never_what_the_owner_writes(condor):
    proxy = condor.folder / "proxy"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/O=Grid/CN=Ann"]
    files = ["-keyout", proxy.with_suffix(".key"), "-out", proxy]
    subprocess.run(["openssl", *request, *files], check=True, capture_output=True)
    proxy.write_text(proxy.read_text() + proxy.with_suffix(".key").read_text())
    claims = [
        '+x509UserProxyVOName = "cms"',
        *(f'+{copy}AuthTokenIssuer = "https://cms.example"' for copy in ("", "orig_")),
        *(f'+{copy}AuthTokenSubject = "boss"' for copy in ("", "orig_")),
        '+RoutedFromJobId = "1.0"',
    ]
    real = condor.submit("proxy", "hold = true", f"x509userproxy = {proxy}", *claims)
    claimed = condor.submit("claim", "hold = true", '+x509userproxysubject = "/CN=Bo"', *claims)
    try:
        jobs = by_id(collect())
    finally:
        condor.run("condor_rm", real, claimed)
    assert set(jobs[real].grid) == {"/O=Grid/CN=Ann", None} and jobs[claimed].grid is None
    condor.wait_for_history(real)
    condor.wait_for_history(claimed)


def test_a_second_schedd_that_dies(condor, directory, configure, tmp_path):
    with condor.second_schedd() as schedd:
        assert collect(schedds=("ap2",)).jobs == ()
        kept = condor.submit("kept", "hold = true", schedd="ap2.lab") + "@ap2.lab"
        removed = condor.submit("removed", "hold = true", schedd="ap2.lab")
        condor.run("condor_rm", "-name", "ap2.lab", removed)
        condor.wait_for_history(removed, "-name", "ap2.lab")
        gisfarm("publish")
        before, states = jobmanager(directory), published_states(directory)
        assert states == {**condor.truth()[2], kept: "held"} and before["farmTotalCPUs"] == "22"
        recorded = history()
        assert recorded[f"{removed}@ap2.lab"]["state"] == "cancelled"
        gisfarm("history", "import", *condor.folder.glob("tmp?*/history"))
        assert history().keys() == recorded.keys()
        gisfarm("capture", "--anonymize", tmp_path / "both")
        written = "".join(file.read_text() for file in (tmp_path / "both").iterdir())
        assert "-name host" in written and ".lab" not in written and condor.user not in written

        schedd.kill()
        schedd.wait()
        assert "ap2.lab" in gisfarm("publish", expect=3).stderr
        after = jobmanager(directory)
        assert after["farmHealth"] == "degraded" and "1 of 2" in after["farmHealthInfo"]
        assert after["farmTotalJobs"] == before["farmTotalJobs"]
        assert published_states(directory) == states and kept not in history()
        assert collect().job_counts() is None

        configure("jobmanagers: [{provider: htcondor, htcondor: {schedds: ap2}}]")
        gisfarm("publish", expect=3)
        assert jobmanager(directory)["farmHealth"] == "stale"
        assert published_states(directory) == states

    configure("")
    assert "no longer listed" in gisfarm("publish", expect=3).stderr
    assert published_states(directory) == states


def test_match_knows_that_a_job_runs_on_one_machine(condor, directory, tmp_path):
    gisfarm("publish")

    def offered(cpus):
        (tmp_path / "job.jdl").write_text(f'Executable = "a"; CpuNumber = {cpus};')
        answer = gisfarm("match", tmp_path / "job.jdl", "--json", expect=None).stdout
        return {row["queue"] for row in json.loads(answer)}

    assert (offered(8), offered(9)) == ({"default", "grid"}, set())


def test_a_schedd_that_keeps_no_history_is_no_failure(condor, monkeypatch):
    monkeypatch.setenv("_CONDOR_HISTORY", "")
    farm = collect(0)
    assert (farm.finished_jobs_failure, farm.finished_jobs_kept_seconds) == (None, 0)
    assert [one.job.name for one in farm.finished_jobs] == ["done-left-in-queue"]


def test_a_collector_that_does_not_answer_is_a_failure(condor, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("_CONDOR_COLLECTOR_HOST", f"127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(CollectionError, match=r"`condor_status.*exited with 1"):
            collect()


def test_doctor_tells_of_jobs_that_are_not_made_yet(condor):
    settings = JobManagerSettings()
    with closing(LiveRunner(settings)) as runner:
        findings = list(HtcondorProvider(runner, settings).checkup())
    assert findings[0].message.startswith("18 jobs that factories of ap.lab")


def test_a_job_knows_its_own_id(condor):
    files = wait_for(lambda: list(condor.folder.glob("execute/n2/*/.job.ad")))
    cluster = condor.ids["run-factory"].partition(".")[0]
    assert {own_job({"_CONDOR_JOB_AD": str(file)})[:3] for file in files} == {
        (condor.ids["run-multicore"], "ap", None),
        (f"{cluster}.0", "ap", "0"),
        (f"{cluster}.1", "ap", "1"),
    }
