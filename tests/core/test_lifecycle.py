from dataclasses import replace

import pytest

from gisfarm.model import FinishedJob
from gisfarm.model.changes import compare_jobs
from gisfarm.model.lifecycle import Lifecycle, RunId, lifecycle_of
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot

IDLE = sample_job("5")
RUNNING = sample_job("5", "running", start_time=NOON - 480, wall_seconds=60, hosts=("n1",))
RESTARTED = RUNNING._replace(start_time=NOON - 30)


def renewed(job, **fields):
    return job._replace(submit_time=NOON - 40, **fields)


def life(before, now, collected=None, previous=None, **farm):
    snapshot = sample_snapshot(sample_farm(jobs=tuple(now), **farm))
    return lifecycle_of(snapshot, compare_jobs(before, now)[1], previous, collected)


@pytest.mark.parametrize(
    ("lrms_type", "old", "new", "expected"),
    [
        ("pbs", IDLE, RUNNING, "started"),
        ("pbs", IDLE._replace(state="held"), IDLE, "released"),
        ("pbs", RUNNING, RUNNING._replace(state="suspended"), ""),
        ("pbs", RUNNING, IDLE, "requeued vanished"),
        ("pbs", RUNNING, RESTARTED, "started requeued vanished"),
        ("pbs", IDLE, renewed(IDLE), "submitted vanished"),
        ("slurm", RUNNING, renewed(IDLE), "requeued vanished"),
        ("slurm", RUNNING, renewed(RESTARTED), "started requeued vanished"),
        ("slurm", IDLE, renewed(IDLE), "requeued"),
        ("slurm", RUNNING, renewed(IDLE, user="bob"), "submitted vanished"),
        # Its nodes have booted.
        ("slurm", RUNNING, RESTARTED, "started"),
    ],
)
def test_what_a_change_means(lrms_type, old, new, expected):
    found = life([old], [new], lrms_type=lrms_type)
    assert [name for name, jobs in found._asdict().items() if jobs] == expected.split()


def test_a_run_is_over_before_the_next_begins():
    assert life([RUNNING], [renewed(RESTARTED)]).vanished[0].end_time == NOON - 40
    assert life([RUNNING], [RESTARTED], lrms_type="pbs").vanished[0].end_time == NOON - 30


def test_nothing_ends_because_it_is_out_of_sight():
    assert life([RUNNING], [], sees_all_jobs=False) == Lifecycle()
    other = sample_snapshot(sample_farm(cluster_name="other"))
    assert life([RUNNING], [], previous=other).vanished == []
    whole = sample_farm(jobs=(), finished_jobs=(FinishedJob(RUNNING, "completed", NOON),))
    for collected in (whole, replace(whole, jobs=(RUNNING,)), replace(whole, finished_jobs=())):
        assert life([RUNNING], [], collected, queues=whole.queues[1:]).vanished == []


def test_a_run_listed_to_the_minute_is_the_one_in_the_log():
    listed = RunId("lab", "5", NOON, NOON + 60)
    assert listed.matches(RunId("lab", "5", NOON + 7, NOON + 119))
    assert not listed.matches(listed._replace(attempt=NOON + 120))
    assert not listed.matches(listed._replace(attempt=None))
