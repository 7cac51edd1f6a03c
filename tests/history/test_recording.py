import time
from dataclasses import replace

import pytest

from gisfarm.config import load_settings
from gisfarm.demo import RECORDING
from gisfarm.errors import StateError
from gisfarm.history.checkup import check_history
from gisfarm.history.queries import all_jobs, published_clusters
from gisfarm.history.record import JobRecord
from gisfarm.history.recorder import record_ended_jobs
from gisfarm.history.store import History, history_path, open_history
from gisfarm.model import FinishedJob, GridIdentity, Problem
from gisfarm.model.changes import JobChanges
from gisfarm.model.lifecycle import lifecycle_of
from tests.history.helpers import export, has, read_clean, store, stored
from tests.support.command import gisfarm
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot

DAY = 86400
RUNNING = sample_job("5", "running", cpus=2, start_time=NOON - 500, wall_seconds=400, hosts=("n1",))
DONE = FinishedJob(RUNNING._replace(wall_seconds=450), "completed", NOON - 50, 0)
REMOVED = JobChanges(removed=[RUNNING])


def record(changes=REMOVED, finished=(), now=NOON, failure=None, **farm):
    farm = sample_farm(finished_jobs=tuple(finished), **farm)
    snapshot = replace(sample_snapshot(farm), collected_at=now, failure=failure)
    record_ended_jobs(load_settings(None), snapshot, lifecycle_of(snapshot, changes))
    return stored()


def test_a_finished_job_has_its_outcome_and_keeps_its_grid_identity():
    seen = RUNNING._replace(grid=GridIdentity("https://ce/1", "/CN=Ann", "cms"))
    record(JobChanges(removed=[seen]), [DONE])
    (job,) = record(JobChanges(), [DONE])
    has(job, cluster="lab", local_id="5", outcome="completed", end_time=NOON - 50, exit_code=0)
    has(job, core_seconds=900, queue="short", user="ann", grid_user="/CN=Ann", vo="cms")


def test_an_identity_that_comes_a_run_later_replaces_the_vo_of_the_account():
    record(JobChanges(), [DONE._replace(job=DONE.job._replace(vo="atlas"))])
    grid = GridIdentity("https://ce/1", "/CN=Ann", "cms", fqan="/cms/Role=pilot")
    (job,) = record(JobChanges(), [DONE._replace(job=DONE.job._replace(grid=grid, vo="cms"))])
    has(job, grid_job_id="https://ce/1", grid_user="/CN=Ann", vo="cms", fqan="/cms/Role=pilot")


def test_a_vanished_job_is_unknown_and_is_charged_only_what_was_seen():
    (job,) = record()
    has(job, outcome="unknown", source="vanished", end_time=NOON, core_seconds=800)
    assert record(now=NOON + 60) == [job]


def test_after_a_long_gap_a_vanished_job_ends_at_its_limit():
    (job,) = record(JobChanges(removed=[RUNNING._replace(time_limit_seconds=600)]), now=NOON + 9999)
    assert job.end_time == NOON + 100


def test_a_late_report_corrects_a_vanished_job():
    record()
    (job,) = record(JobChanges(), [DONE])
    has(job, outcome="completed", source="batch", end_time=NOON - 50, wall_seconds=450)


def test_its_own_export_does_not_confirm_a_vanished_job():
    (before,) = record()
    store(JobRecord("lab", "5", "ccjl", *before[3:6]))
    assert stored() == [before]


def test_a_log_that_knows_only_the_exit_status_does_not_hide_the_cause():
    store(JobRecord("lab", "5", "accounting", RUNNING.submit_time, outcome="failed"))
    assert record(finished=[DONE._replace(outcome="timeout")])[0].outcome == "timeout"


def test_a_failed_or_partial_collection_ends_no_job():
    assert record(finished=[DONE], failure=Problem("squeue failed")) == []
    assert record(finished=[DONE], sees_all_jobs=False) == []


def again(lrms_type, job):
    """The job as its batch system lists it after a requeue at NOON - 40."""
    return job._replace(submit_time=NOON - 40) if lrms_type == "slurm" else job


@pytest.mark.parametrize("lrms_type", ["slurm", "pbs"])
@pytest.mark.parametrize("seen_as", ["idle", "running", "finished"])
def test_a_requeue_without_accounting_keeps_the_first_run(lrms_type, seen_as):
    second = again(lrms_type, RUNNING._replace(start_time=NOON - 30, wall_seconds=20))
    done = FinishedJob(second, "failed", NOON - 10, 3)
    if seen_as != "finished":
        listed = second if seen_as == "running" else again(lrms_type, sample_job("5"))
        (first,) = record(JobChanges(changed=[(RUNNING, listed)]), lrms_type=lrms_type)
        has(first, start_time=NOON - 500, outcome="unknown")
    changes = REMOVED if seen_as == "finished" else JobChanges(removed=[listed])
    record(changes, [done], lrms_type=lrms_type)
    store(JobRecord("lab", "5", "accounting", second.submit_time, NOON - 29, NOON - 10))
    first, last = sorted(stored(), key=lambda job: job.start_time)
    has(first, start_time=NOON - 500, outcome="unknown", exit_code=None, core_seconds=800)
    has(last, start_time=NOON - 29, outcome="failed", exit_code=3, core_seconds=40)


def test_a_job_that_is_withdrawn_after_a_requeue_does_not_prolong_its_run():
    waiting = sample_job("5")
    record(JobChanges(changed=[(RUNNING, waiting)]), lrms_type="pbs")
    withdrawn = FinishedJob(waiting, "cancelled", NOON + DAY)
    jobs = record(JobChanges(removed=[waiting]), [withdrawn], NOON + DAY, lrms_type="pbs")
    assert [(job.outcome, job.core_seconds) for job in jobs] == [
        ("unknown", 800),
        ("cancelled", None),
    ]


def test_an_earlier_run_does_not_explain_a_later_one():
    earlier = FinishedJob(RUNNING._replace(submit_time=NOON - 900), "preempted", NOON - 600)
    assert {job.outcome for job in record(finished=[earlier])} == {"preempted", "unknown"}


def test_a_vanished_job_that_is_seen_again_has_no_record_until_it_ends():
    record()
    assert record(JobChanges(added=[RUNNING]), now=NOON + 60) == []
    (job,) = record(now=NOON + 120)
    assert job.end_time == NOON + 120


def test_neither_a_reused_id_nor_a_requeue_takes_a_record_back():
    before = record()
    assert record(JobChanges(added=[RUNNING._replace(submit_time=NOON + 1)])) == before
    before = record(finished=[DONE])
    assert record(JobChanges(added=[RUNNING])) == before


def test_an_end_that_is_reported_again_is_merged_only_if_it_says_more(monkeypatch):
    record(finished=[DONE])
    measured = DONE._replace(cpu_seconds=7)
    assert record(JobChanges(), [measured])[0].cpu_seconds == 7
    offered = []
    monkeypatch.setattr(History, "add", lambda _, records: offered.extend(records))
    record(JobChanges(), [measured])
    assert offered == []


@pytest.mark.parametrize("wall_seconds", [0, 400])
def test_a_vanished_job_stays_a_guess_through_an_archive(tmp_path, wall_seconds):
    record(JobChanges(removed=[RUNNING._replace(wall_seconds=wall_seconds)]))
    export("clustercockpit", "-o", tmp_path / "archive")
    store(*read_clean(tmp_path / "archive"))
    (job,) = stored()
    has(job, source="vanished", outcome="unknown", end_time=NOON, wall_seconds=wall_seconds)
    store(JobRecord("lab", "5", "events", RUNNING.submit_time, RUNNING.start_time, NOON - 50))
    (job,) = stored()
    has(job, source="events", end_time=NOON - 50, run_seconds=450)


def kept_at(*instants):
    """The ids in the history after a run at each of these times."""
    for now in instants:
        jobs = record(JobChanges(), now=now)
    return [job.local_id for job in jobs]


def store_of_ages(*ages, now=NOON):
    store(*(JobRecord("lab", str(age), "ccjl", end_time=now - age) for age in ages))


def test_nothing_is_dropped_unless_retention_is_set(configure):
    store_of_ages(30 * DAY, 30 * DAY + 1)
    assert len(kept_at(NOON - DAY - 1, NOON)) == 2
    configure("history: {retention: 30d}")
    assert kept_at(NOON) == [str(30 * DAY)]


@pytest.mark.parametrize("runs_before", [0, 1])
def test_a_clock_that_leaps_drops_only_what_was_old_anyway(configure, runs_before):
    configure("history: {retention: 30d}")
    now = int(time.time())
    store_of_ages(27 * DAY, 31 * DAY, now=now)
    wrong = now + 3650 * DAY
    assert kept_at(*[now] * runs_before, wrong, wrong + 60, wrong + DAY) == [str(27 * DAY)]
    assert kept_at(now + 60, wrong + 2 * DAY, now + 120) == [str(27 * DAY)]


def test_retention_follows_runs_that_are_far_apart(configure):
    configure("history: {retention: 30d}")
    store_of_ages(0, 20 * DAY)
    assert kept_at(NOON, NOON + 14 * DAY, NOON + 28 * DAY) == ["0"]


def publish_demo():
    config = RECORDING.parent / "gisfarm.yaml"
    gisfarm("-c", config, "publish", "--replay", RECORDING)


def test_the_demo_is_no_default_cluster_and_goes_when_a_farm_is_published(directory):
    def clusters():
        with open_history(load_settings(None)) as history:
            return published_clusters(history), {job.cluster for job in all_jobs(history)}

    publish_demo()
    assert clusters() == ({}, {"demo"})
    record()
    assert clusters() == ({"lab": "slurm"}, {"lab"})
    publish_demo()
    assert clusters() == ({"lab": "slurm"}, {"lab"})


def test_a_damaged_history_fails_the_hook_and_the_checkup():
    record()
    settings = load_settings(None)
    path = history_path(settings)
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))
    with pytest.raises(StateError, match="damaged"):
        record()
    assert [finding.level for finding in check_history(settings)] == ["critical"]


def test_the_checkup_warns_when_most_outcomes_are_unknown(state_dir):
    settings = load_settings(None)
    assert [finding.level for finding in check_history(settings)] == ["ok"]
    assert not state_dir.exists()
    record(JobChanges(removed=[sample_job(str(number)) for number in range(20)]))
    count, warning = check_history(settings)
    assert "20 finished jobs" in count.message
    assert (warning.level, "20 of the last 20" in warning.message) == ("warning", True)
