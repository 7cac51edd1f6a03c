from datetime import datetime, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.model import AccessList, Job, JobCounts, Node, Queue, Window
from gisfarm.model.changes import JobChanges, compare_jobs
from tests.support.samples import sample_farm, sample_job


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=timezone.utc).timestamp()


def test_shared_nodes_and_jobs_count_in_each_queue_and_once_in_all():
    farm = sample_farm(jobs=(Job("1", "idle", ("short", "long")), Job("2", "unknown", ("long",))))
    short, long = farm.queues
    assert [farm.capacity(one)[:2] for one in (short, long, None)] == [(8, 6), (16, 14), (16, 14)]
    assert [farm.job_counts(one).total for one in (short, long, None)] == [1, 2, 2]
    assert farm.job_counts(short) == JobCounts(idle=1)


def test_only_usable_nodes_count_and_free_stays_within_total():
    nodes = (
        Node("a", False, 8, 8, gpus=2, free_gpus=2),
        Node("b", True, 4, -1),
        Node("c", True, 4, 9),
    )
    assert sample_farm(nodes=nodes).capacity()[:4] == (8, 4, 0, 0)


def test_node_memory_is_that_of_the_largest_node():
    nodes = (Node("a", True, 1, 1, 2000), Node("b", True, 1, 1, 8000), Node("c", True, 1, 1))
    assert sample_farm(nodes=nodes).capacity().node_memory_mb == 8000


def test_unknown_is_not_zero():
    assert sample_farm(nodes=(Node("a", True, None, None),)).capacity()[:4] == (None,) * 4
    assert sample_farm(sees_all_jobs=False).job_counts() is None


def test_queue_status():
    statuses = [Queue("q", a, d).status for a in (True, False) for d in (True, False)]
    assert statuses == ["production", "queueing", "draining", "closed"]


def test_the_first_matching_access_rule_decides():
    users = AccessList("user", ((False, "cms9"), (True, "cms*")))
    assert [users.admits([name]) for name in ("cms1", "cms9", "ann")] == [True, False, False]


@pytest.mark.parametrize(
    ("was", "now", "rewritten"),
    [
        (100, 160, False),
        (100, 161, True),
        (9500, 10000, False),
        (9499, 10000, True),
        (100, 90, True),
    ],
)
def test_the_wall_clock_may_lag_by_a_minute_or_five_percent(was, now, rewritten):
    old, new = sample_job(wall_seconds=was), sample_job(wall_seconds=now)
    jobs, changes = compare_jobs([old], [new])
    assert (jobs, changes.changed) == (((new,), [(old, new)]) if rewritten else ((old,), []))


def test_jobs_are_matched_by_id():
    before = [sample_job("1"), sample_job("2"), sample_job("3", wall_seconds=5)]
    now = [sample_job("4"), sample_job("3", "held", wall_seconds=6), sample_job("2")]
    assert compare_jobs(before, now)[1] == JobChanges([now[0]], [(before[2], now[1])], [before[0]])


@pytest.mark.parametrize(
    ("text", "open_at", "shut_at"),
    [
        ("20:00-6:00", "2026-12-25 05:59", "2026-12-25 06:00"),
        ("friday 19:00 - mon 8:30", "2026-12-27 12:00", "2026-12-25 18:59"),
        ("Fri 22:00-02:00", "2026-12-26 01:00", "2026-12-25 01:00"),
        ("2027-03-10 08:00-18:00", "2027-03-10 08:00", "2027-03-11 09:00"),
        # Rome moves its clocks on 28 March 2027.
        ("08:00-09:00 Europe/Rome", "2027-03-27 07:30", "2027-03-28 07:30"),
        ("08:00-09:00 UTC-05:00", "2027-03-27 13:30", "2027-03-27 08:30"),
    ],
)
def test_windows_open_and_shut(text, open_at, shut_at):
    window = Window.parse(text, "UTC")
    assert window.is_open(utc(open_at))
    assert not window.is_open(utc(shut_at))


@given(st.sampled_from([("daily", 1440), ("weekly", 10080)]), st.integers(0), st.integers(0))
def test_a_window_is_read_as_it_is_written(kind, start, end):
    window = Window(kind[0], start % kind[1], end % kind[1], "Europe/Rome")
    assert Window.parse(str(window), "UTC") == window
