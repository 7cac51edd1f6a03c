"""The estimates that `publish` gives for a real Slurm."""

import json
import re
import time
from datetime import datetime

import pytest
from pytest import approx

from tests.support.command import gisfarm, wait_for
from tests.support.published import by_name, printed
from tests.waits.workload import swf_line

BACKFILL = "SchedulerType=sched/backfill\nSchedulerParameters=bf_interval=1,batch_sched_delay=1\n"


def waits_of(entries):
    return {
        name: int(queue["farmEstimatedWait"][0])
        for name, queue in by_name(entries, "farmQueueName").items()
    }


def test_only_a_queue_that_is_backed_up_or_down_has_a_wait(own_slurm, directory):
    own_slurm.wait_for_state(own_slurm.submit("-p", "gpu", "-n", "8"), "RUNNING")
    own_slurm.submit("-p", "gpu", "-n", "8")
    own_slurm.submit("-p", "short", "--hold")
    gisfarm("publish", "--provider", "slurm")
    for waits in (waits_of(directory.search()), waits_of(printed("--provider", "slurm"))):
        assert waits["short"] == 0
        assert waits["gpu"] >= 300
        assert waits["maint"] >= 86400


def test_an_imported_log_gives_estimates_on_the_first_day(own_slurm, directory, tmp_path):
    header = f"; UnixStartTime: {int(time.time()) - 30 * 86400}\n; Queue: 1 long\n"
    lines = [swf_line(number, 7200 * number, 1800) for number in range(1, 200)]
    (tmp_path / "old.swf").write_text(header + "".join(lines))
    gisfarm("history", "import", tmp_path / "old.swf", "--cluster", "lab")
    gisfarm("publish", "--provider", "slurm")
    assert waits_of(directory.search())["long"] == approx(1800, rel=0.1)


def answer(*args):
    return json.loads(gisfarm(*args, "--json").stdout)


@pytest.mark.parametrize("own_slurm", [{"conf": BACKFILL}], indirect=True)
def test_a_narrow_job_is_told_that_it_will_pass_wide_ones_and_does(own_slurm, directory):
    wide, narrow = ("-p", "short", "-n", "28", "-t", "50"), ("-p", "short", "-n", "1", "-t", "5")
    own_slurm.wait_for_state(own_slurm.submit(*wide), "RUNNING")
    backlog = [str(own_slurm.submit(*wide)) for _ in range(3)]
    held = str(own_slurm.submit(*narrow, "--hold"))
    wait_for(lambda: "N/A" not in own_slurm.run("squeue", "-hj", ",".join(backlog), "-o", "%S"))
    gisfarm("publish", "--provider", "slurm")

    def told(cpus, walltime):
        matches = answer("match", "--cpus", cpus, "--walltime", walltime)
        (short,) = (one for one in matches if one["queue"] == "short")
        assert (short["waits_of"], short["rank"]) == ("job", -short["estimated_wait_seconds"])
        return short["estimated_wait_seconds"]

    assert told("1", "5m") <= 60 < 1800 < told("28", "50m")
    jobs = {job["id"]: job for job in answer("jobs")}
    assert jobs[held]["expected_start"] is None
    assert {jobs[one]["expected_start_source"] for one in backlog} == {"plan"}
    plan = datetime.fromisoformat(jobs[backlog[0]]["expected_start"].replace("Z", "+00:00"))
    assert plan.timestamp() == approx(time.time() + 50 * 60, abs=180)
    assert re.search(r" (4\d|5\d)m-\w+ plan ", gisfarm("jobs", "--id", backlog[0]).stdout)
    assert "farmExpectedStart" not in gisfarm("publish", "--provider", "slurm", "--dry-run").stdout

    first, second = own_slurm.submit(*wide), own_slurm.submit(*narrow)
    own_slurm.wait_for_state(second, "RUNNING")
    assert own_slurm.state_of(first) == "PENDING"
    # A run learns of the starts before its own second.
    time.sleep(1)
    gisfarm("publish", "--provider", "slurm")
    assert [(one["queue"], one["jobs"]) for one in answer("waits", "score")["published"]] == [
        ("short", 1)
    ]
