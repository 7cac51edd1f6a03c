"""The expected start of waiting jobs."""

from dataclasses import replace

import pytest

from gisfarm.config import load_settings
from gisfarm.model import Reservation
from gisfarm.model.changes import MOST_NEW_PLANS, compare_jobs
from gisfarm.model.lifecycle import lifecycle_of
from gisfarm.model.waits import ExpectedStart, brought_up_to_date, remaining_wait
from gisfarm.providers.lsf.jobs import parse_record
from gisfarm.providers.lsf.values import Calendar
from gisfarm.snapshots import decode_snapshot, encode_snapshot
from gisfarm.waits import WaitMemory, add_expected_starts, add_wait_estimates
from gisfarm.waits.starts import OVERDUE_JOBS, REVIEWED_JOBS
from tests.pbs.servers import job_record, listing_of
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot
from tests.waits.test_estimates import DAY, FULL, HOUR, QUEUE, Publisher, running, waiting


class Runs:
    """The steps of a run that touch expected starts."""

    def __init__(self):
        Publisher().import_waits(HOUR)
        self.jobs = ()

    def run(self, now, jobs, queue=QUEUE, **more):
        settings = load_settings(None)
        jobs, changes = compare_jobs(self.jobs, jobs)
        farm = sample_farm(queues=(queue,), nodes=(FULL,), jobs=jobs, **more)
        snapshot = sample_snapshot(farm, collected_at=now)
        memory = WaitMemory(settings.state_path, snapshot)
        farm = add_wait_estimates(settings, snapshot, lifecycle_of(snapshot, changes), memory).farm
        farm, changes = add_expected_starts(farm, changes, memory.learnt, now)
        memory.save()
        # The changes are all that the directory is told.
        told = {job.local_id: job for job in (*self.jobs, *changes.added)}
        told.update((new.local_id, new) for _, new in changes.changed)
        stored = decode_snapshot(encode_snapshot(replace(snapshot, farm=farm))).farm
        assert stored.jobs == tuple(told[job.local_id] for job in jobs)
        assert stored.queues[0].wait_table == farm.queues[0].wait_table
        self.jobs, self.rewritten = stored.jobs, len(changes.changed)
        return [job.expected_start for job in self.jobs]


@pytest.fixture
def runs():
    return Runs()


def planned(count, start):
    return [job._replace(planned_start=start) for job in waiting(count, NOON)]


def test_only_idle_jobs_have_one_and_a_plan_comes_first(runs):
    plans = [None, NOON + 5 * DAY, NOON - DAY, NOON + 365 * DAY]
    jobs = [sample_job(str(at), submit_time=NOON, planned_start=at) for at in plans]
    jobs += [sample_job("h", "held", planned_start=NOON + 60), running("r", NOON - 9, NOON - 9)]
    estimate, plan, passed, unknown, held, started = runs.run(NOON, jobs)
    assert estimate.source == "estimate"
    assert NOON + HOUR / 2 < estimate.likely < estimate.latest < NOON + 5 * HOUR
    assert plan == (NOON + 5 * DAY, NOON + 5 * DAY, "plan")
    assert passed == unknown == estimate
    assert held is started is None
    assert runs.run(NOON + 300, [jobs[0]._replace(state="held")]) == [None]


def test_the_time_waited_counts():
    assert remaining_wait(HOUR, 3 * HOUR, 0) == (HOUR, 3 * HOUR)
    assert 0 < remaining_wait(HOUR, 3 * HOUR, HOUR)[0] < 0.6 * HOUR
    assert HOUR < remaining_wait(HOUR, 3 * HOUR, DAY)[0] < DAY


def test_time_on_hold_is_not_time_waited(runs):
    runs.run(NOON, waiting(1, NOON - 30 * DAY, "held"))
    for now in (NOON + 300, NOON + 600):
        assert runs.run(now, waiting(1, NOON - 30 * DAY))[0].likely < NOON + 2 * HOUR


def test_a_steady_run_rewrites_no_job_and_a_late_one_few(runs):
    jobs = waiting(1000, NOON - 4 * HOUR)
    first = runs.run(NOON, jobs)
    for now in range(NOON + 300, NOON + 1800, 300):
        assert (runs.run(now, jobs), runs.rewritten) == (first, 0)
    starts = runs.run(NOON + DAY, jobs)
    assert sum(one.likely > NOON + DAY for one in starts) == runs.rewritten
    assert OVERDUE_JOBS < runs.rewritten <= OVERDUE_JOBS + 10 + REVIEWED_JOBS


def test_starts_that_have_long_passed_do_not_wait_for_their_turn(runs):
    jobs = planned(1000, NOON + 5 * DAY)
    jobs[::20] = [job._replace(planned_start=NOON + 60) for job in jobs[::20]]
    runs.run(NOON, jobs)
    assert min(runs.run(NOON + 2 * HOUR, jobs)).likely > NOON + 2 * HOUR
    assert runs.rewritten == 50


def test_a_plan_is_followed_when_it_moves_far_and_for_few_jobs_at_a_time(runs):
    runs.run(NOON, planned(300, NOON + DAY))
    runs.run(NOON + 300, planned(300, NOON + DAY + 300))
    assert runs.rewritten == 0
    for rewritten in (MOST_NEW_PLANS, 300 - MOST_NEW_PLANS):
        starts = runs.run(NOON + 600, planned(300, NOON + HOUR))
        assert runs.rewritten == rewritten
    assert {one.likely for one in starts} == {NOON + HOUR}


def test_it_follows_a_queue_that_stops_and_goes_on(runs):
    jobs = waiting(1, NOON - 60)
    runs.run(NOON, jobs)
    assert runs.run(NOON + 60, jobs, replace(QUEUE, dispatches=False))[0].likely > NOON + DAY
    assert runs.run(NOON + 120, jobs)[0].likely < NOON + 3 * HOUR


def test_a_job_that_would_run_into_a_downtime_starts_after_it(runs):
    stop = Reservation("m", "maintenance", NOON + DAY, NOON + 2 * DAY, stopped_queues=("short",))
    jobs = [sample_job(str(s), submit_time=NOON, time_limit_seconds=s) for s in (HOUR, 2 * DAY)]
    short, long = runs.run(NOON, jobs, reservations=(stop,))
    assert short.latest < stop.start
    assert long.likely == stop.end


@pytest.mark.parametrize(
    ("default", "is_declared", "is_delayed"),
    [(None, False, True), (2 * DAY, False, True), (HOUR, False, False), (None, True, False)],
)
def test_a_job_with_no_time_limit_before_a_downtime(runs, default, is_declared, is_delayed):
    stop = Reservation("m", "maintenance", NOON + DAY, NOON + 2 * DAY, stopped_queues=("short",))
    queue = replace(QUEUE, default_wall_seconds=default, max_wall_seconds=None)
    jobs = [sample_job("1", submit_time=NOON, time_limit_seconds=None)]
    (start,) = runs.run(NOON, jobs, queue, reservations=(stop._replace(is_declared=is_declared),))
    assert start.likely == stop.end if is_delayed else start.latest < stop.start


@pytest.mark.parametrize(
    ("spans", "hours"),
    [([(-1, 2)], 2), ([(-1, 2), (2, 7), (30, 90)], 7), ([(-1, 200)], 200), ([(-1, None)], 24)],
)
def test_a_declared_downtime_lasts_until_its_end(spans, hours):
    downtimes = tuple(
        Reservation(
            *("m", "maintenance", NOON + start * HOUR, end and NOON + end * HOUR),
            stopped_queues=("short",),
            is_declared=True,
        )
        for start, end in spans
    )
    publisher, queue = Publisher(), replace(QUEUE, dispatches=False, resumes_after_downtime=True)
    assert publisher.run(NOON, queue=queue, reservations=downtimes)[0] == hours * HOUR
    assert min(row.median_seconds for row in publisher.queue.wait_table) >= hours * HOUR


def test_a_start_that_has_passed_is_shown_as_a_new_estimate():
    start = ExpectedStart(NOON + HOUR, NOON + 2 * HOUR, "plan")
    assert brought_up_to_date(start, NOON, NOON + HOUR) == start
    likely, latest, source = brought_up_to_date(start, NOON, NOON + DAY)
    assert (NOON + DAY < likely < latest, source) == (True, "estimate")


@pytest.mark.parametrize(
    ("status", "text", "plan"),
    [
        ("PEND", "Jan  4 12:00", NOON + 10 * DAY),
        ("PEND", "soon", None),
        ("PSUSP", "Jan  4 12:00", None),
    ],
)
def test_the_plan_of_lsf_lies_ahead_though_it_has_no_year(status, text, plan):
    record = {"JOBID": "1", "STAT": status, "QUEUE": "short", "START_TIME": text}
    job = parse_record(record, Calendar(NOON, "UTC"))
    assert (job.planned_start, job.start_time) == (plan, None)


@pytest.mark.parametrize(("state", "plan"), [("Q", NOON + DAY), ("H", None), ("R", None)])
def test_the_plan_of_pbs(state, plan):
    record = job_record("1.hub", state, **{"estimated.start_time": "Sat Dec 26 12:00:00 2026"})
    assert listing_of(record).jobs["1.hub"].planned_start == plan
