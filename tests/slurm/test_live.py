"""Against a real Slurm."""

import os

import pytest

from gisfarm.errors import CollectionError
from gisfarm.model import JobCounts
from tests.slurm.support import collect_live, live_provider
from tests.support.command import wait_for
from tests.support.slurm import AWKWARD_SAMPLES, PENDING_SAMPLES, RUNNING_SAMPLES

# The array has 50 tasks.
SAMPLE_JOBS = len(RUNNING_SAMPLES) + len(PENDING_SAMPLES) + len(AWKWARD_SAMPLES) + 49
with_accounting = pytest.mark.parametrize("own_slurm", [{"accounting": True}], indirect=True)


def by_id(farm):
    return {job.local_id: job for job in farm.jobs}


def test_the_sample_farm(slurm):
    farm = collect_live()
    assert (farm.cluster_name, farm.problems) == ("lab", ())
    assert farm.lrms_version == slurm.run("sinfo", "-V").split()[-1]
    assert farm.job_counts() == JobCounts(running=5, idle=SAMPLE_JOBS - 14, held=9)
    assert farm.capacity()[:4] == (40, 25, 2, 1)
    assert {
        q.name: (q.status, q.max_wall_seconds, q.max_memory_mb, *farm.capacity(q)[:2])
        for q in farm.queues
    } == {
        "short": ("production", 3600, 64000, 32, 19),
        "long": ("production", 604800, 64000, 32, 19),
        "gpu": ("production", 129600, 32000, 8, 6),
        "maint": ("queueing", None, 128000, 0, 0),
        "draining": ("draining", 1800, 64000, 16, farm.nodes[2].free_cpus),
        "secret": ("production", 7200, 64000, 16, farm.nodes[1].free_cpus),
        "staffonly": ("production", 7200, 64000, 16, farm.nodes[2].free_cpus),
    }
    jobs = by_id(farm)
    wide = jobs[slurm.ids["run-two-nodes"]]
    assert (wide.user, wide.group, wide.hosts) == (slurm.user, slurm.group, ("n1", "n2"))
    assert wide.submit_time <= wide.start_time
    assert jobs[slurm.ids["two-partitions"]].queues == ("short", "long")
    assert jobs[f"{slurm.ids['array']}_99"].state == "idle"


def test_awkward_names(slurm):
    jobs = by_id(collect_live())
    for name in AWKWARD_SAMPLES:
        assert jobs[slurm.ids[name]].name == os.fsencode(name).decode(errors="replace")


def test_the_callers_environment_changes_nothing(slurm, monkeypatch):
    for name, value in {
        "SQUEUE_FORMAT": "%u",
        "SQUEUE_PARTITION": "gpu",
        "SQUEUE_USERS": "nobody",
        "SLURM_CLUSTERS": "other",
        "SLURM_TIME_FORMAT": "relative",
    }.items():
        monkeypatch.setenv(name, value)
    jobs = collect_live().jobs
    assert len(jobs) == SAMPLE_JOBS
    assert all(job.submit_time for job in jobs)


def test_through_a_prefix(slurm):
    assert len(collect_live(prefix="sh -c", prefix_uses_shell=True).jobs) == SAMPLE_JOBS


@pytest.mark.parametrize("own_slurm", [{"conf": "SchedulerType=sched/backfill"}], indirect=True)
def test_suspended_exclusive_and_heterogeneous_jobs(own_slurm):
    exclusive = own_slurm.submit("-p", "long", "-w", "n3", "--exclusive=user")
    paused = own_slurm.submit("-w", "n1")
    own_slurm.wait_for_state(paused, "RUNNING")
    own_slurm.wait_for_state(exclusive, "RUNNING")
    own_slurm.run("scontrol", "suspend", paused)
    mixed = own_slurm.submit("-H", "-n", "2", ":", "-n", "8")
    farm = collect_live()
    jobs = by_id(farm)
    assert (jobs[paused].state, jobs[paused].hosts) == ("suspended", ("n1",))
    assert (jobs[f"{mixed}+0"].cpus, jobs[f"{mixed}+1"].cpus) == (2, 8)
    assert farm.capacity()[:2] == (72, 40)


def test_a_dead_controller_fails_without_waiting_for_the_time_out(own_slurm):
    own_slurm.stop_controller()
    with pytest.raises(CollectionError, match="finds the Slurm controller down"):
        collect_live()
    own_slurm.start_controller()
    assert collect_live().job_counts() == JobCounts()


@pytest.mark.parametrize("own_slurm", [{}, {"accounting": True}], indirect=True)
def test_jobs_are_followed_to_their_end(own_slurm):
    commands = {"completed": "true", "failed": "exit 3", "killed": "kill -9 $$"}
    ids = {name: own_slurm.submit("-H", command=command) for name, command in commands.items()}
    ids["cancelled"] = own_slurm.submit("-H", "-p", "gpu", "--gres=gpu:2", "--mem=1G")
    array = own_slurm.submit("-H", "-a", "1-5:2%1")
    before = by_id(collect_live())
    own_slurm.run("scontrol", "release", ",".join(ids.values()))
    own_slurm.wait_for_state(ids["cancelled"], "RUNNING")
    own_slurm.run("scancel", ids["cancelled"], array)
    wait_for(lambda: not own_slurm.run("squeue", "-h"))

    runs = collect_live(0).finished_jobs
    assert {run.job.local_id: run.job.submit_time for run in runs} == {
        local_id: job.submit_time for local_id, job in before.items()
    }
    ended = {run.job.local_id: run for run in runs}
    assert len(ended) == len(runs)
    assert [(ended[ids[name]].outcome, ended[ids[name]].exit_code) for name in commands] == [
        ("completed", 0),
        ("failed", 3),
        ("failed", 137),
    ]
    cancelled, task = ended[ids["cancelled"]], ended[f"{array}_3"]
    assert (cancelled.outcome, cancelled.job.hosts) == ("cancelled", ("gpu1",))
    assert (task.outcome, task.job.start_time, task.exit_code) == ("cancelled", None, None)


@with_accounting
def test_accounting_tells_of_the_run_before_a_requeue(own_slurm):
    job_id = own_slurm.submit("-p", "gpu", "--gres=gpu:1", "--mem=1G", "-t", "9", "-J", "a|b\nc")
    own_slurm.wait_for_state(job_id, "RUNNING")
    (first,) = wait_for(lambda: [job for job in collect_live().jobs if job.wall_seconds])
    own_slurm.run("scontrol", "requeue", job_id)
    own_slurm.wait_for_state(job_id, "PENDING")
    (run,) = wait_for(lambda: collect_live(0).finished_jobs)
    assert (run.outcome, run.gpus, run.requested_memory_mb) == ("preempted", 1, 1024)
    assert run.job == first._replace(state="unknown", wall_seconds=run.job.wall_seconds)
    assert collect_live().jobs[0].submit_time > first.submit_time


@with_accounting
def test_a_qos_that_is_not_enforced_limits_nothing(own_slurm):
    limits = "GrpSubmitJobs=0 MaxWall=5 MaxTRES=cpu=1 Flags=DenyOnLimit"
    own_slurm.run("sacctmgr", "-i", "add", "qos", "tight", "set", *limits.split())
    wait_for(lambda: "QOS=tight" in own_slurm.run("scontrol", "show", "assoc_mgr"))
    before = collect_live().queues[0]
    own_slurm.run("scontrol", "update", "PartitionName=short", "QOS=tight")
    assert collect_live().queues[0] == before
    own_slurm.run("sbatch", "--test-only", "-p", "short", "-n2", "-t10", "--wrap=true")
    assert [finding.level for finding in live_provider().checkup()] == ["ok", "warning"]


@pytest.mark.parametrize(
    "own_slurm", [{"accounting": True, "conf": "AccountingStorageEnforce=limits"}], indirect=True
)
def test_limits_of_the_qos_and_users_of_accounts(own_slurm):
    limits = "GrpJobs=5 GrpSubmitJobs=50 MaxWall=30 MaxTRESMins=cpu=100 MaxTRES=mem=10G"
    own_slurm.run("sacctmgr", "-i", "add", "qos", "tight", "set", *limits.split())
    wait_for(lambda: "QOS=tight" in own_slurm.run("scontrol", "show", "assoc_mgr"))
    own_slurm.run("scontrol", "update", "PartitionName=short", "QOS=tight", "AllowAccounts=root")
    farm = collect_live()
    short, long = farm.queues[:2]
    assert (short.max_running_jobs, short.max_total_jobs, long.max_total_jobs) == (5, 50, None)
    assert (short.max_wall_seconds, short.max_cpu_seconds) == (1800, 6000)
    assert (short.max_memory_mb, farm.account_users) == (10240, (("root", ("root",)),))
    assert [finding.level for finding in live_provider().checkup()] == ["ok"]

    own_slurm.stop_daemon("slurmdbd", kill=True)
    farm = collect_live(0)
    assert [p.public for p in farm.problems] == [
        "the limits of the partitions' QOS are missing",
        "who may submit cannot be read from slurmdbd",
        "Slurm's accounting does not tell of finished jobs",
    ]
    assert any("`sacct" in finding.message for finding in live_provider().checkup())


@pytest.mark.parametrize("own_slurm", [{"conf": "PrivateData=jobs"}], indirect=True)
def test_private_jobs(own_slurm):
    own_slurm.submit("-H")
    assert collect_live().job_counts() == JobCounts(held=1)
    if os.getuid() == 0:
        farm = collect_live(prefix="setpriv --reuid=nobody --regid=nogroup --clear-groups")
        assert (farm.jobs, farm.job_counts(), len(farm.queues)) == ((), None, 7)
        assert "PrivateData" in farm.problems[0].public
