import csv
import json
import sqlite3
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config import load_settings
from gisfarm.history import queries
from gisfarm.history.queries import Selection
from gisfarm.history.record import JobRecord
from gisfarm.history.recorder import apply_retention
from gisfarm.history.store import history_path, open_history
from gisfarm.history.usage import GROUPINGS, usage_of
from gisfarm.model import Node
from tests.history.helpers import SAMPLES, store
from tests.history.watched import DAY, HOUR, at, collect, fail, save, zone  # noqa: F401
from tests.support.command import gisfarm
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot

pytestmark = pytest.mark.usefixtures("zone")
IDLE = sample_farm(jobs=())


def ended(local_id, start, end, cpus=1, source="batch", **fields):
    fields = {"queue": "long", "user": "ann", **fields}
    return JobRecord("lab", str(local_id), source, start - 5, start, end, cpus=cpus, **fields)


def running(local_id, start, cpus=1, state="running", **fields):
    return sample_job(
        str(local_id), state, "long", submit_time=start - 5, start_time=start, cpus=cpus, **fields
    )


def usage(by="day", **selection):
    with open_history(load_settings()) as history:
        return usage_of(history, by, Selection(**selection))


def hours(by="day", **selection):
    return {one.name: one.core_hours for one in usage(by, **selection)}


def watch(farm, start, end, every=HOUR):
    for now in range(start, end + 1, every):
        snapshot = collect(farm, now, every)
    return snapshot


@pytest.mark.parametrize(
    ("name", "first", "lengths"),
    [
        ("Europe/Rome", "2026-03-28", [24, 23, 24]),
        ("Europe/Rome", "2026-10-24", [24, 25, 24]),
        # Here the clock changes at midnight, and there by half an hour.
        ("America/Santiago", "2026-09-05", [24, 23, 24]),
        ("America/Havana", "2026-10-31", [24, 25, 24]),
        ("Australia/Lord_Howe", "2026-10-03", [24, 23.5, 24]),
    ],
)
def test_a_day_has_the_hours_of_the_local_clock(zone, name, first, lengths):  # noqa: F811
    zone(name)
    start = at(first)
    end = start + int(sum(lengths) * HOUR)
    store(ended(1, start, end, cpus=4, gpus=1))
    watch(IDLE, start, end, HOUR // 2)
    days = usage()
    assert days[0].name == first
    assert [(one.core_hours, one.gpu_hours, one.capacity_core_hours) for one in days] == [
        (4 * length, length, 16 * length) for length in lengths
    ]
    assert {(one.cpu_utilization, one.sampled) for one in days} == {(0.25, 1)}


_RUNS = st.tuples(
    *(st.integers(0, 4 * DAY), st.integers(0, 3 * DAY), st.none() | st.integers(0, 3 * DAY)),
    *(st.none() | st.integers(1, 64), st.none() | st.integers(0, 4)),
    st.sampled_from(["whole", "no start", "no end", "vanished"]),
    st.sampled_from([None, "a", "b"]),
    st.sampled_from(["lab", "lab", "other"]),
)


@given(
    st.sampled_from(["Europe/Rome", "America/Santiago", "Asia/Kathmandu"]),
    st.sampled_from(["2026-03-27", "2026-04-03", "2026-09-04", "2026-10-23"]),
    st.lists(_RUNS, max_size=8),
    st.integers(1, 7 * DAY),
)
def test_any_grouping_and_any_cut_add_up_to_the_jobs_own_totals(zone, name, day, runs, cut):  # noqa: F811
    zone(name)
    jobs = []
    for number, (offset, length, wall, cpus, gpus, kind, owner, cluster) in enumerate(runs):
        start = at(day) + offset
        job = ended(number, start, start + length, cpus, wall_seconds=wall, gpus=gpus, vo=owner)
        odd = {"no start": {"start_time": None}, "no end": {"end_time": None}}.get(kind, {})
        source = "vanished" if kind == "vanished" else "batch"
        jobs.append(job._replace(**odd, source=source, user=owner, queue=owner, cluster=cluster))
    core = pytest.approx(sum(job.core_seconds or 0 for job in jobs) / HOUR, abs=1e-4)
    gpu = pytest.approx(sum((j.run_seconds or 0) * (j.gpus or 0) for j in jobs) / HOUR, abs=1e-4)
    # Not created, so it is in memory.
    with open_history(load_settings()) as history:
        history.add(jobs)
        halves = [Selection(until=at(day) + cut), Selection(since=at(day) + cut)]
        for by in GROUPINGS:
            for parts in ([Selection()], halves):
                rows = [row for part in parts for row in usage_of(history, by, part)]
                assert sum(row.core_hours for row in rows) == core
                assert sum(row.gpu_hours for row in rows) == gpu


def test_a_week_long_job_gives_its_last_day_one_day():
    store(ended(1, NOON - 7 * DAY, NOON, cpus=16))
    watch(IDLE, NOON - DAY, NOON)
    (row,) = usage("user", since=NOON - DAY)
    assert row[:6] == ("ann", 384, 0, 384, None, 1)
    assert list(hours().values()) == [11 * 16, *[384] * 6, 13 * 16]


def test_running_jobs_count_as_far_as_they_were_seen_and_never_twice():
    jobs = (
        running(1, NOON - 2 * HOUR, 4, wall_seconds=2 * HOUR - 300, vo="atlas", gpus=2),
        running(2, NOON - 5 * HOUR, 2, "suspended", wall_seconds=HOUR, user="bob"),
        running(3, NOON - 5 * HOUR, 1, wall_seconds=3 * HOUR, user="resumed"),
        sample_job("4", cpus=100),
    )
    save(sample_snapshot(sample_farm(jobs=jobs)))
    assert hours("user") == {"ann": 8, "resumed": 3, "bob": 2}
    assert [one[:3] for one in usage("vo")] == [("atlas", 8, 4), (None, 5, 0)]
    assert hours("queue", user="ann", since=NOON - HOUR) == {"long": 4}
    assert hours(queue="short") == hours(cluster="other") == hours(since=NOON) == {}
    # An earlier run of job 1 adds to it, and so would nothing else with that id.
    store(ended(1, NOON - 4 * HOUR, NOON - 3 * HOUR, 4))
    assert hours("user")["ann"] == 12
    # A run was killed after it had recorded the end, and before it stored its snapshot.
    store(ended(1, NOON - 2 * HOUR, NOON + HOUR, 4))
    assert hours("user")["ann"] == 16
    # The front end has been renamed, and its old snapshot lies about.
    save(sample_snapshot(sample_farm(jobs=jobs), host="new"))
    assert hours("user") == {"ann": 16, "resumed": 3, "bob": 2}


def test_capacity_is_what_the_farm_had_then():
    start = at("2026-12-01")
    draining = Node("n2", False, 8, 0, used_cpus=3)
    first = Node("n1", True, 8, 8, used_cpus=0, gpus=2, free_gpus=2)
    watch(replace(IDLE, nodes=(first, IDLE.nodes[1])), start, start + DAY - HOUR)
    watch(replace(IDLE, nodes=(first, draining)), start + DAY, start + 2 * DAY)
    assert [(one.capacity_core_hours, one.capacity_gpu_hours) for one in usage()] == [
        (16 * 24, 48),
        (11 * 24, 48),
    ]
    capacities = {one.name: one.capacity_core_hours for one in usage("queue")}
    assert capacities == {"short": 8 * 48, "long": 27 * 24}
    assert [one.capacity_core_hours for one in usage(queue="short")] == [8 * 24] * 2


@pytest.mark.parametrize(("period", "capacity"), [(900, 384), (HOUR, 384), (2 * HOUR, None)])
def test_a_cron_period_beyond_the_validity_leaves_no_gaps(period, capacity):
    start = at("2026-12-01")
    for now in range(start, start + DAY + 1, period):
        collect(IDLE, now, validity=600)
    assert [one.capacity_core_hours for one in usage()] == [capacity]


def test_the_time_after_a_failure_has_no_sample_however_short():
    collect(IDLE, NOON)
    fail(IDLE, NOON + 300)
    collect(IDLE, NOON + 1200)
    assert [one.sampled for one in usage()] == [0.25]


def test_runs_over_one_midnight_are_cut_there_in_each_kind():
    midnight = at("2026-12-02")
    start, end = midnight - HOUR, midnight + 3 * HOUR
    store(
        ended(1, start, end, 2, gpus=1),
        ended(2, start - HOUR, end, 1, wall_seconds=5 * HOUR),
        ended(3, start, end, 4, wall_seconds=2 * HOUR),
        ended(4, start, end, 8, "vanished", wall_seconds=HOUR // 2),
        ended(5, midnight, end, 1),
    )
    assert [one[:3] for one in usage()] == [
        ("2026-12-01", 2 + 2 + 2 + 4, 1),
        ("2026-12-02", 6 + 3 + 6 + 3, 3),
    ]
    assert hours(since=midnight - HOUR // 2) == {"2026-12-01": 1 + 0.5 + 1, "2026-12-02": 18}


def test_capacity_is_unknown_where_no_sample_says_it():
    start = at("2026-12-01")
    store(ended(1, start, start + 4 * DAY, cpus=2))
    watch(sample_farm(), start + DAY + 18 * HOUR, start + 3 * DAY - HOUR)
    collect(sample_farm(), start + 3 * DAY, validity=DAY)
    fail(IDLE, start + 3 * DAY + 6 * HOUR)
    fail(IDLE, start + 3 * DAY + 7 * HOUR)
    collect(sample_farm(), start + 4 * DAY)
    assert [(one.capacity_core_hours, one.cpu_utilization, one.sampled) for one in usage()] == [
        (None, None, 0),
        (None, 0.125, 0.25),
        (384, 0.125, 1),
        (None, 0.125, 0.25),
    ]
    assert [one.cpu_utilization for one in usage("user")] == [None]
    # The farm's capacity says nothing about another cluster's jobs.
    store(ended(2, start, start + 4 * DAY)._replace(cluster="imported"))
    assert usage()[2].capacity_core_hours is None
    assert usage(cluster="lab")[2].capacity_core_hours == 384


def test_a_farm_whose_nodes_or_jobs_are_hidden_is_not_taken_for_an_empty_one():
    watch(sample_farm(jobs=(), sees_all_jobs=False), NOON, NOON + HOUR)
    assert [one.cpu_utilization for one in usage()] == [0.125]
    watch(sample_farm(nodes=()), NOON + DAY, NOON + DAY + HOUR)
    assert usage(since=NOON + DAY)[0][3:8] == (None, None, None, None, 0)


def test_no_time_is_sampled_twice():
    for now in (NOON, NOON + 600, NOON + 600, NOON + 1200, NOON + 300, NOON + 900, NOON + 1500):
        collect(IDLE, now)
        collect(IDLE, now, name="jobmanager-again")
    assert [(one.capacity_core_hours, one.sampled) for one in usage()] == [(6.666667, 1)]


def test_samples_thin_out_with_age_and_keep_their_sums():
    start = at("2026-09-20")
    watch(IDLE, start, start + 60 * DAY, every=DAY)
    watch(IDLE, start + 60 * DAY, start + 60 * DAY + 2 * HOUR, every=120)
    assert sum(one.capacity_core_hours for one in usage()) == 16 * (60 * 24 + 2)
    with open_history(load_settings(), create=True) as history:
        count = "SELECT tier, count(*) FROM samples WHERE queue = '' GROUP BY 1"
        rows = dict(history.connection.execute(count))
        assert rows[0] <= 40 and rows[1] <= 4 * 48 and rows[2] <= 24 * 34 and rows[3] == 25
        for now in (start + 60 * DAY, start + 61 * DAY):
            apply_retention(history, 10 * DAY, now)
    assert [one.sampled for one in usage()] == [1] * 11


def test_a_history_of_release_1_opens_whole_and_has_usage(state_dir):
    state_dir.mkdir()
    with sqlite3.connect(history_path(load_settings())) as old:
        old.executescript((SAMPLES / "history-1.sql").read_text())
        count, seconds = old.execute("SELECT count(*), total(core_seconds) FROM jobs").fetchone()
    old.close()
    assert sum(hours().values()) == pytest.approx(seconds / HOUR, abs=1e-5) != 0
    assert {one.capacity_core_hours for one in usage()} == {None}
    with open_history(load_settings()) as history:
        assert queries.count_jobs(history) == count


def test_the_command(state_dir):
    assert "No usage" in gisfarm("history", "usage").stdout
    assert not state_dir.exists()
    start = at("2026-12-01")
    store(
        ended(1, start + 12 * HOUR, start + 36 * HOUR, 8, vo="=1+1"), ended(2, start, start + HOUR)
    )
    watch(IDLE, start, start + DAY)
    assert gisfarm("history", "usage").stdout.splitlines()[:5] == [
        "Day         Core-hours  Capacity  Used  Sampled",
        "2026-12-01       97.00    384.00   25%     100%",
        "2026-12-02       96.00         -     -       0%",
        "",
        "193.00 core-hours from 2026-12-01 00:00 CET to 2026-12-02 12:00 CET.",
    ]
    (row,) = json.loads(gisfarm("history", "usage", "--json", "--since", "2026-12-02").stdout)
    assert (row["day"], row["core_hours"], row["since"]) == (
        "2026-12-02",
        96,
        "2026-12-01T23:00:00Z",
    )
    rows = csv.DictReader(gisfarm("history", "usage", "--by", "VO", "--csv").stdout.splitlines())
    assert [(row["vo"], row["core_hours"]) for row in rows] == [("'=1+1", "192.0"), ("", "1.0")]
    wrong = gisfarm("history", "usage", "--since", "today", "--until", "yesterday", expect=2)
    assert "--since must be earlier" in wrong.stderr
