import json
import shlex

import pytest

from gisfarm.config import load_settings
from gisfarm.monitor.queries import open_reports
from tests.monitor.test_run import BURN
from tests.support.command import GISFARM, gisfarm, wait_for
from tests.support.reports import values_of, wait_for_state

CANCELLED = "Terminated by the User"


@pytest.fixture
def submit(own_slurm, receiver, configure):
    """Submit a command under `gisfarm run`, as the job "j"."""
    file = configure(f"monitor: {{to: '{receiver.address}', interval: 1s}}")

    def submit(command, *options):
        script = shlex.join([*GISFARM, "-c", str(file), "run", "--", *command])
        variables = "--export=GISFARM_TASK_ID=task,GISFARM_JOB_ID=j"
        return own_slurm.submit(variables, *options, command=script)

    return submit


def test_failure(own_slurm, submit):
    local_id = submit(["sh", "-c", "exit 3"])
    own_slurm.wait_for_state(local_id, "FAILED")
    assert "ExitCode=3:0" in own_slurm.run("scontrol", "show", "job", local_id)
    details = wait_for_state("j", "failed")
    assert (details.job.cluster, details.job.local_id) == ("lab", local_id)
    assert values_of(details)["JobExitCode"] == 3


def test_cancellation(own_slurm, submit):
    local_id = submit(["sleep", "600"])
    wait_for_state("j", "running")
    gisfarm("report", "--task", "task", "--job", "j", "--status", CANCELLED)
    own_slurm.run("scancel", local_id)
    own_slurm.wait_for_state(local_id, "CANCELLED")
    wait_for(lambda: "JobExitCode" in wait_for_state("j", "cancelled").values)


@pytest.mark.parametrize(
    "flags", [["--signal=KILL"], []], ids=["at once", "after ignoring SIGTERM"]
)
def test_being_killed(own_slurm, submit, flags):
    script = "trap '' TERM; echo Status=Deaf >>$GISFARM_REPORT_FILE; exec sleep 600"
    local_id = submit(["sh", "-c", script])
    wait_for(lambda: wait_for_state("j", "running").job.status == "Deaf")
    own_slurm.run("scancel", *flags, local_id)
    assert values_of(wait_for_state("j", "killed"))["JobExitReason"] == "killed by SIGKILL"


def test_each_array_task_is_a_job(submit):
    local_id = submit(["true"], "--array=0,3")
    for index in (0, 3):
        wait_for_state(f"j_{index}", "succeeded")
        with open_reports(load_settings()) as reports:
            (job,) = reports.of_batch_job("lab", f"{local_id}_{index}")
        assert job.job == f"j_{index}"


def test_known_cpu_and_memory_reach_the_exported_archive(own_slurm, submit, directory, tmp_path):
    gisfarm("publish")
    local_id = submit([*BURN, "200", "1", "3"], "--cpus-per-task=2")
    own_slurm.wait_for_state(local_id, "COMPLETED")
    details = wait_for_state("j", "succeeded")
    values = values_of(details)
    assert 1.9 <= values["CPUTime"] - values["Setup"] <= 2.8
    assert 200 <= values["MemoryMax"] <= 230
    assert 200 <= max(value for _, value in details.series["Memory"].points) <= 230

    # Reports can neither change what the batch system said nor make up a job.
    gisfarm("report", "--task=task", "--job=j", "--status=Failed", "User=impostor")
    gisfarm("report", "--task=task", "--job=forged", "--status=Succeeded", "LocalJobID=999")
    wait_for_state("forged", "succeeded")
    gisfarm("publish")
    gisfarm("history", "export", "--format=clustercockpit", "-o", tmp_path / "archive")
    (file,) = (tmp_path / "archive").glob("**/meta.json")
    meta = json.loads(file.read_text())
    assert (meta["jobId"], meta["jobState"]) == (int(local_id), "completed")
    assert meta["user"] == own_slurm.user
    statistics = meta["statistics"]
    assert statistics["mem_used"]["unit"] == {"base": "B", "prefix": "G"}
    assert 200 <= statistics["mem_used"]["max"] * 1e9 / 2**20 <= 230
    exported_cpu_seconds = statistics["cpu_load"]["avg"] * values["WallTime"]
    assert exported_cpu_seconds == pytest.approx(values["CPUTime"], rel=0.05)
    assert meta["metaData"]["unmeasured"] == "flops_any,mem_bw,net_bw,file_bw"
