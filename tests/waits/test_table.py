"""The waits by the size of a job, and how they are scored."""

import json
import random
from dataclasses import replace

import pytest
from pytest import approx

from gisfarm.demo import RECORDING
from gisfarm.metrics import write_textfile
from gisfarm.model import Node, Window
from gisfarm.model.waits import DayScore, Span, WaitRow, achieved, row_for
from gisfarm.waits.estimator import Estimate
from gisfarm.waits.memory import load_memory, memory_files
from gisfarm.waits.replay import PastJob
from gisfarm.waits.scoring import forecasts, score
from gisfarm.waits.table import class_of, classes_around, look_up, rows_of
from tests.support.command import gisfarm
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot
from tests.waits.test_estimates import DAY, HOUR, QUEUE, Publisher, running

ROOMY = Node("n1", True, 64, 64, gpus=4, free_gpus=4)
SIZES = ([1, 2, 4, 5, 64, 65, 10**6], [0, 1, 2, 9], [1, 1800, 1801, DAY, 10**9, None])


@pytest.fixture
def publisher():
    return Publisher()


def told(publisher, cpus, gpus=0, seconds=None):
    return row_for(publisher.queue.wait_table, cpus, gpus, seconds)[3:]


@pytest.mark.parametrize("seed", range(20))
def test_every_job_is_in_one_row_which_has_the_wait_of_its_class(seed):
    chance = random.Random(seed)
    seen = [class_of(*map(chance.choice, SIZES)) for _ in range(2)]
    table = {one: Estimate(0, chance.choice([60] * 4 + [600])) for one in classes_around(*seen)}
    rows = [WaitRow.parse(str(row)) for row in rows_of(table)]
    for _ in range(50):
        size = list(map(chance.choice, SIZES))
        (row,) = (row for row in rows if row_for([row], *size))
        assert row[3:] == look_up(table, class_of(*size))


def test_the_form_of_a_row_and_of_a_score():
    text = "gpus=0- cpus=1-4 time=7201- median=480 bound=14400"
    row = WaitRow(Span(0, None), Span(1, 4), Span(7201, None), 480, 14400)
    assert (str(row), WaitRow.parse(f"{text} later=1")) == (text, row)
    assert WaitRow.parse(text.replace("480", "-1")) is None
    assert DayScore.parse("2027-03-10: 96 of 100") == ("2027-03-10", 96, 100)
    for bad in ("2027-13-10: 1 of 1", "2027-03-10: 2 of 1", "2027-03-10: 0 of 0"):
        assert DayScore.parse(bad) is None


@pytest.mark.parametrize("slow", [{"cpus": 32}, {"gpus": 2}, {"time_limit_seconds": DAY}], ids=str)
def test_jobs_that_wait_longer_are_told_so(publisher, slow):
    quick = {"cpus": 1, "gpus": 0, "time_limit_seconds": 600}
    slow = {**quick, **slow}
    for now in range(NOON, NOON + 60 * HOUR, HOUR):
        jobs = [
            running(f"q{now}", now - HOUR, now - HOUR + 5, **quick),
            running(f"s{now}", now - HOUR, now - 600, **slow),
        ]
        publisher.run(now, finished=jobs, node=ROOMY)
    assert told(publisher, *quick.values())[0] < 300
    assert told(publisher, *slow.values())[0] > 1500
    assert told(publisher, *slow.values())[1] > 2000
    # No job so large has been seen, so its neighbours speak for it.
    assert told(publisher, 64, 4, 2 * DAY) >= told(publisher, *slow.values())


@pytest.mark.parametrize("with_history", [False, True])
@pytest.mark.parametrize("free", [0, 2])
def test_a_narrow_job_passes_a_first_backlog_of_wide_ones(publisher, free, with_history):
    if with_history:
        publisher.import_waits(0)
    jobs = [sample_job(str(n), cpus=8, submit_time=NOON - 5) for n in range(3)]
    publisher.run(NOON, jobs, node=Node("n1", True, 8, free))
    assert told(publisher, 1)[0] < told(publisher, 8)[0]


def test_the_table_stands_while_a_backlog_only_creeps(publisher):
    publisher.import_waits(HOUR)
    jobs, tables = [sample_job("1", submit_time=NOON - DAY)], []
    for now in (*range(NOON, NOON + 2 * HOUR, 300), NOON + 2 * DAY):
        publisher.run(now, jobs)
        tables.append(publisher.queue.wait_table)
    assert set(tables[:-1]) == {tables[0]} != {tables[-1]}


def test_known_facts_override_every_row(publisher):
    publisher.import_waits(0)
    shut = replace(QUEUE, dispatches=False, run_windows=(Window.parse("20:00-06:00 UTC", "UTC"),))
    for queue, least in [(QUEUE, 0), (shut, 8 * HOUR), (replace(shut, run_windows=()), DAY)] * 2:
        publisher.run(NOON, queue=queue)
        assert least <= told(publisher, 1)[0] <= 1.25 * least
        assert all(row.median_seconds >= least for row in publisher.queue.wait_table)


def test_what_was_published_is_scored_and_shown(publisher, tmp_path):
    publisher.run(NOON)
    assert told(publisher, 1) == (0, 300)
    jobs = [running(n, NOON + 10, NOON + 10 + wait) for n, wait in enumerate([0, 200, 300, 301])]
    # Nothing had been published when this one came.
    jobs.append(running("old", NOON - DAY, NOON + 10))
    publisher.run(NOON + 600, jobs, times=2)
    assert publisher.queue.wait_scores == (("2026-12-25", 3, 4),)

    result = json.loads(gisfarm("waits", "score", "--json").stdout)
    assert result["published"] == [{"queue": "short", "jobs": 4, "coverage": 0.75}]
    assert gisfarm("waits", "score").stdout.split()[-3:] == ["short", "4", "75.0%"]
    write_textfile(tmp_path / "m", [sample_snapshot(sample_farm(queues=(publisher.queue,)))], 0)
    lines = (tmp_path / "m").read_text().splitlines()
    assert [one.split()[-1] for one in lines if one.startswith("gisfarm_queue_wait_")] == [
        "0.75",
        "4",
    ]

    publisher.run(NOON + 31 * DAY)
    assert achieved(publisher.queue.wait_scores) == (0, None)


def test_a_replayed_history_is_not_counted_as_published(publisher):
    publisher.import_waits(HOUR, days_ago=20)
    publisher.run(NOON)
    assert told(publisher, 1)[0] == approx(HOUR, rel=0.2)
    assert publisher.queue.wait_scores == ()


def test_jobs_that_waited_before_the_first_run_are_not_scored(publisher):
    old = running("old", NOON - HOUR, NOON - HOUR)
    publisher.run(NOON, [old, sample_job("1", submit_time=NOON - HOUR + 60)])
    started = [running(1, NOON - HOUR + 60, NOON + 9), running(2, NOON + 9, NOON + 9)]
    publisher.run(NOON + 300, [old, *started])
    assert publisher.queue.wait_scores == (("2026-12-25", 1, 1),)


def test_a_bound_that_keeps_missing_is_corrected(monkeypatch):
    """Waits that keep growing are always longer than those learnt."""
    chance = random.Random(1)
    waits = (round(100 * 1.004**n * chance.uniform(0.7, 1.3)) for n in range(1500))
    jobs = [PastJob(DAY * n, wait, True) for n, wait in enumerate(waits)]
    corrected = score(forecasts(jobs)).job_figures()["coverage"]
    monkeypatch.setattr("gisfarm.waits.job_estimator._CORRECTION_STEP", 0)
    uncorrected = score(forecasts(jobs)).job_figures()["coverage"]
    assert uncorrected < 0.88 < 0.92 < corrected


def test_a_replay_learns_apart_from_the_live_farm(directory, state_dir):
    gisfarm("publish", "--replay", RECORDING)
    (file,) = memory_files(state_dir / "replay")
    assert load_memory(file)["long"].by_job.starts > 0
    assert memory_files(state_dir) == []
