"""From a real Slurm, through `publish`, to the real Miller and ClusterCockpit's schemas."""

import json

import pytest

from tests.history.helpers import export, has, miller, schema_errors, stored
from tests.support.command import gisfarm, wait_for

WITH_ACCOUNTING = {"accounting": True}
SACCT_COLUMNS = "JobID,User,Account,Partition,State,Submit,Start,End,Elapsed,AllocCPUS,NodeList"


def publish(directory):
    directory.gisfarm("publish", "--provider", "slurm")


def end_four_jobs(slurm, directory):
    """Return the outcome that each job must have, by id."""
    killed, withdrawn = slurm.submit("-n2", "-N2"), slurm.submit("--hold")
    slurm.wait_for_state(killed, "RUNNING")
    publish(directory)
    assert stored() == []
    done, failed = slurm.submit(command="/bin/sleep 1"), slurm.submit(command="exit 3")
    slurm.run("scancel", killed, withdrawn)
    outcomes = {done: "completed", failed: "failed", killed: "cancelled", withdrawn: "cancelled"}
    for job_id, outcome in outcomes.items():
        slurm.wait_for_state(job_id, outcome.upper())
    publish(directory)
    publish(directory)
    return outcomes


@pytest.mark.parametrize("own_slurm", [{}, WITH_ACCOUNTING], indirect=True, ids=["plain", "dbd"])
def test_each_job_ends_as_one_right_record(own_slurm, directory, tmp_path):
    outcomes = end_four_jobs(own_slurm, directory)
    jobs = {job.local_id: job for job in stored()}
    assert sorted((job.local_id, job.outcome) for job in stored()) == sorted(outcomes.items())
    done, failed, killed, withdrawn = (jobs[job_id] for job_id in outcomes)
    assert done.submit_time <= done.start_time < done.end_time
    has(failed, exit_code=3, job_type="serial")
    has(killed, node_count=2, job_type="mpi")
    has(withdrawn, start_time=None, hosts=())

    lines = {str(line["job_id"]): line for line in miller(export("ccjl"))}
    assert [lines[job_id]["state"] for job_id in outcomes] == ["done", "failed", *["cancelled"] * 2]
    assert lines[done.local_id]["end_time"] == done.end_time

    export("clustercockpit", "-o", tmp_path / "archive")
    documents = [json.loads(file.read_text()) for file in tmp_path.glob("archive/**/meta.json")]
    assert {str(one["jobId"]): one["jobState"] for one in documents} == {
        job.local_id: job.outcome for job in (done, failed, killed)
    }
    assert [schema_errors(document) for document in documents] == [[]] * 3


@pytest.mark.parametrize("own_slurm", [WITH_ACCOUNTING], indirect=True)
def test_sacct_imported_before_and_after_publish_merges_with_it(own_slurm, directory):
    def sacct():
        return own_slurm.run("sacct", "-aDP", "-S", "now-1hour", "-o", SACCT_COLUMNS)

    def finish(command, state):
        own_slurm.wait_for_state(own_slurm.submit(command=command), state)
        wait_for(lambda: f"|{state}|" in sacct() and "|RUNNING|" not in sacct())

    finish("exit 0", "COMPLETED")
    assert "1 new" in gisfarm("history", "import", "-", input=sacct()).stdout
    finish("exit 1", "FAILED")
    publish(directory)
    assert "new" not in gisfarm("history", "import", "-", input=sacct()).stdout
    assert [job.outcome for job in stored()] == ["completed", "failed"]


def test_a_requeue_ends_one_run_and_an_outage_ends_none(own_slurm, directory):
    job_id = own_slurm.submit("--requeue")
    own_slurm.wait_for_state(job_id, "RUNNING")
    publish(directory)
    own_slurm.run("scontrol", "requeuehold", job_id)
    wait_for(lambda: own_slurm.state_of(job_id) in ("PENDING", "REQUEUE_HOLD"))
    publish(directory)
    own_slurm.stop_controller()
    directory.gisfarm("publish", "--provider", "slurm", expect=3)
    (first,) = stored()
    assert (first.outcome, bool(first.start_time)) == ("unknown", True)
    own_slurm.start_controller()
    own_slurm.run("scancel", job_id)
    own_slurm.wait_for_state(job_id, "CANCELLED")
    publish(directory)
    assert [(job.local_id, job.outcome) for job in stored()] == [
        (job_id, "unknown"),
        (job_id, "cancelled"),
    ]
