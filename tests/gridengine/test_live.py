"""The provider against a real cluster."""

import json
import shlex
import time
from contextlib import closing, contextmanager

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.model import GPUModel
from gisfarm.providers.gridengine import listing
from gisfarm.providers.gridengine.provider import GridEngineProvider
from gisfarm.runner.live import LiveRunner
from tests.support.command import GISFARM, gisfarm, wait_for
from tests.support.gridengine import AWKWARD_NAMES, with_lines
from tests.support.published import history, jobmanager, published_states
from tests.support.reports import wait_for_state

OUTCOMES = {
    "done-ok": ("completed", 0),
    "done-exit-3": ("failed", 3),
    "done-odd-request": ("completed", 0),
    "over-h_rt": ("timeout", 137),
    "deleted-running": ("cancelled", 137),
}


def collect(since=None):
    settings = JobManagerSettings()
    with closing(LiveRunner(settings)) as runner:
        return GridEngineProvider(runner, settings).collect(since)


def by_name(things):
    return {one.name: one for one in things}


def free_cpus(farm, *queues):
    own = [by_name(farm.queues)[name] for name in queues]
    return [farm.capacity(queue).free_cpus for queue in (None, *own)]


@contextmanager
def changed(lab, kind, attribute, value, name, afterwards="NONE"):
    lab.run("qconf", "-rattr", kind, attribute, value, name)
    try:
        yield
    finally:
        lab.run("qconf", "-rattr", kind, attribute, afterwards, name)


@contextmanager
def running(lab, name, *options, **script):
    number = lab.submit(name, *options, **script)
    try:
        wait_for(lambda: f" {name} " in lab.run("qstat", "-s", "r"))
        yield number
    finally:
        lab.run("qdel", number)
        wait_for(lambda: f" {name} " not in lab.run("qstat"))


def test_with_no_settings_the_truth_is_published_until_the_qmaster_dies(
    gridengine, directory, tmp_path
):
    schemas = ("--schema", "farm", "--schema", "glue2", "--schema", "glue1")
    assert gisfarm("publish", *schemas).stderr == ""
    total, free, states = gridengine.truth()
    manager = jobmanager(directory)
    assert (manager["farmLRMSType"], manager["farmHealth"]) == ("gridengine", "ok")
    assert (int(manager["farmTotalCPUs"]), int(manager["farmFreeCPUs"])) == (total, free)
    assert (total, free, manager["farmUsedCPUs"]) == (20, 7, "14")
    assert published_states(directory) == states
    assert set(states.values()) == {"running", "idle", "held", "suspended"}
    names = {job["name"] for job in json.loads(gisfarm("jobs", "--json").stdout)}
    assert names.issuperset(AWKWARD_NAMES)

    recorded = history()
    for name, expected in OUTCOMES.items():
        row = recorded[gridengine.ids[name]]
        assert (row["state"], row["exit_code"]) == expected, name
    assert f"{gridengine.ids['done-array']}.2" in recorded and "999" not in recorded
    gisfarm("history", "import", gridengine.common / "accounting")
    assert history().keys() == recorded.keys()

    def offered(needs):
        (tmp_path / "job.jdl").write_text(f'Executable = "a"; {needs}')
        answer = gisfarm("match", tmp_path / "job.jdl", "--json", expect=None).stdout
        return {row["queue"] for row in json.loads(answer)}

    assert offered("CpuNumber = 8;") == {"short.q", "long.q"}
    assert (offered("CpuNumber = 16;"), offered("CpuNumber = 17;")) == ({"long.q"}, set())

    with gridengine.without_qmaster():
        assert "`qconf" in gisfarm("publish", expect=3).stderr
    assert jobmanager(directory)["farmHealth"] == "stale"
    assert published_states(directory) == states


def test_jobs_nodes_and_queues(gridengine, monkeypatch):
    # As on a large farm, all jobs' details are asked for at once.
    monkeypatch.setattr(listing, "_MOST_IDS", 1)
    farm = collect()
    jobs, queues = by_name(farm.jobs), by_name(farm.queues)
    assert (jobs["run-mpi"].cpus, jobs["run-mpi"].hosts) == (4, ("n1", "n2"))
    assert (jobs["run-gpu"].gpus, jobs["needs-gpus"].gpus) == (1, 2)
    assert (jobs["run-short"].time_limit_seconds, jobs["array"].cpus) == (11 * 3600, 1)
    assert abs(jobs["run-odd-context"].submit_time - time.time()) < 7200
    waiting = {
        "held": tuple(queues),
        "two-queues": ("short.q", "long.q"),
        "no-queue-named": ("short.q", "long.q"),
        "wildcard-queue": ("long.q",),
        "over-time-limit": ("short.q",),
        "needs-gpus": ("gpu.q",),
        "needs-a-day": ("long.q", "maint.q"),
    }
    assert {name: jobs[name].queues for name in waiting} == waiting
    assert jobs["over-time-limit"].pending_reason == "no queue offers what it asks for"
    assert {one.name: (one.state, one.cpus, one.used_cpus, one.reason) for one in farm.nodes} == {
        "n1": ("busy", 8, 6, None),
        "n2": ("busy", 8, 6, None),
        "n3": ("draining", 4, 1, "disabled"),
        "n4": ("down", 4, 0, "unreachable"),
        "gpu1": ("busy", 4, 1, None),
    }
    assert by_name(farm.nodes)["gpu1"].gpu_models == (GPUModel("a100", 2, 1),)
    del queues["night.q"]
    assert {
        name: (one.status, *farm.capacity(one)[:2], farm.capacity(one).max_job_cpus)
        for name, one in queues.items()
    } == {
        "short.q": ("production", 16, 4, 8),
        "long.q": ("production", 16, 4, 16),
        "gpu.q": ("production", 4, 3, 4),
        "shut.q": ("queueing", 2, 0, 1),
        "maint.q": ("queueing", 0, 0, 0),
    }
    short = queues["short.q"]
    assert (short.max_wall_seconds, short.max_memory_mb) == (11 * 3600 + 55 * 60, 4096)
    (course,) = farm.reservations
    assert (course.name, course.node_shares) == ("1-course", (("gpu1", 2),))
    assert course.end - course.start == 3600 and abs(course.start - time.time() - 86400) < 7200


def test_what_is_reserved_held_exclusively_or_without_memory_is_not_free(gridengine):
    lab, on_gpu1 = gridengine, ("-q", "gpu.q")
    reservation = lab.run("qrsub", "-d", "900", *on_gpu1, "-pe", "smp", "2").split()[3]
    try:
        wait_for(lambda: free_cpus(collect(), "gpu.q") == [5, 1])
        with running(lab, "inside", "-ar", reservation, "-l", "h_rt=300"):
            node = by_name(collect().nodes)["gpu1"]
            assert (node.free_cpus, node.used_cpus, node.reserved_cpus) == (1, 2, 2)
    finally:
        lab.run("qrdel", reservation)
        wait_for(lambda: len(collect().reservations) == 1)

    resources = lab.run("qconf", "-sc")
    lab.load("-Mc", with_lines(resources, "mem_free mf MEMORY <= YES YES 0 0"))
    with (
        changed(lab, "queue", "complex_values", "mem_free=4M", "gpu.q"),
        running(lab, "greedy", *on_gpu1, "-l", "mem_free=4M"),
    ):
        assert free_cpus(collect(), "gpu.q") == [4, 0]
    lab.load("-Mc", resources)
    with (
        changed(lab, "queue", "complex_values", "excl=true", "night.q"),
        changed(lab, "queue", "calendar", "NONE", "night.q", "night"),
        running(lab, "alone", "-q", "night.q", "-l", "excl=true"),
    ):
        assert free_cpus(collect(), "night.q", "short.q") == [6, 0, 3]


def test_quotas_projects_and_hidden_jobs(gridengine, tmp_path):
    lab = gridengine
    rules = [
        "users alice to slots=1",
        "name small users {*} queues gpu.q to slots=3",
        "queues long.q to slots=10",
        "queues short.q hosts {@big} to slots=$num_proc*0.5",
    ]
    limits = "".join(f"limit {rule}\n" for rule in rules)
    lab.load("-Arqs", f"{{\nname caps\nenabled TRUE\n{limits}}}\n")
    lab.load("-Aprj", "name physics\noticket 0\nfshare 0\nacl gpuusers\nxacl NONE\n")
    try:
        with changed(lab, "queue", "projects", "physics", "maint.q"):
            farm = collect()
            gisfarm("capture", "--anonymize", tmp_path / "recording")
    finally:
        lab.run("qconf", "-drqs", "caps")
    queues = by_name(farm.queues)
    assert free_cpus(farm, "long.q", "short.q") == [7, 1, 3]
    largest = [farm.capacity(queues[name]).max_job_cpus for name in ("gpu.q", "long.q", "short.q")]
    assert largest == [3, 10, 4]
    assert queues["short.q"].admits_everyone and not queues["maint.q"].admits_everyone
    assert "maint.q" not in by_name(farm.jobs)["held"].queues
    written = "".join(file.read_text() for file in (tmp_path / "recording").iterdir())
    for name in (
        "alice",
        "physics",
        "gpuusers",
        "staff",
        "@big",
        "gpu1",
        "run-mpi",
        str(lab.folder),
    ):
        assert name not in written

    defaults = lab.common / "sge_qstat"
    try:
        defaults.write_text("-u nobody -s r\n")
        assert collect().job_counts() == farm.job_counts()
        defaults.write_text("-q gpu.q\n")
        assert "sge_qstat" in gisfarm("ldif", "--provider", "gridengine", expect=None).stderr
    finally:
        defaults.unlink()


def test_a_task_reports_and_its_end_is_found_and_sent_after_rotation(
    gridengine, directory, receiver, broker, configure, tmp_path
):
    lab, end = gridengine, tmp_path / "end"
    file = configure(f"monitor: {{to: '{receiver.address}'}}\nevents: {{broker: '{broker.url}'}}")
    work = ["sh", "-c", f"until [ -e {end} ]; do sleep 0.1; done; exit 3"]
    script = shlex.join([*GISFARM, "-c", str(file), "run", "--", *work])
    ids = ("-v", "GISFARM_TASK_ID=task,GISFARM_JOB_ID=j")
    broker.start_recording()
    try:
        local_id = lab.submit("task", "-q", "gpu.q", "-t", "7", "-V", *ids, script=script) + ".7"
        reported = wait_for_state("j_7", "running").job
        gisfarm("publish")
    finally:
        end.touch()
        lab.wait_for_accounting("task")
    assert (reported.cluster, reported.local_id) == ("lab", local_id)
    current, rotated = lab.common / "accounting", lab.common / "accounting.0"
    current.rename(rotated)
    try:
        gisfarm("publish")
    finally:
        rotated.rename(current)
    assert (history()[local_id]["state"], history()[local_id]["exit_code"]) == ("failed", 3)
    assert any(f'"{local_id}' in line for line in broker.recorded())


def test_its_qstat_is_not_taken_for_that_of_pbs(gridengine, standins):
    assert "is not the qstat of" in gisfarm("ldif", "--provider", "pbs", expect=None).stderr
    standins("openpbs")
    assert "farmLRMSType: pbs\n" in gisfarm("ldif").stdout
    refusal = gisfarm("ldif", "--provider", "gridengine", expect=None).stderr
    assert "is not the qstat of Grid Engine" in refusal
