from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from gisfarm.waits.estimator import Estimator, Start

HOUR = 3600


def teach(estimator, waits):
    """Jobs that each meet an empty queue."""
    now = estimator.seen_until or 0
    for wait in waits:
        estimator.observe(now, [], [])
        estimator.observe(now + wait + 300, [Start(now, now + wait)], [])
        now += wait + 300
    return estimator


def test_the_median_and_the_bound_are_quantiles_of_the_waits():
    estimate = teach(Estimator(), ([600] * 9 + [5000]) * 30).estimate()
    assert estimate.median_seconds == approx(600, rel=0.1)
    assert 5000 <= estimate.bound_seconds < 6000


def test_old_waits_fade():
    estimator = teach(teach(Estimator(), [HOUR] * 5000), [0] * 1000)
    assert estimator.estimate().median_seconds == 0


def test_one_burst_does_not_swamp_a_hundred_single_jobs():
    estimator = teach(Estimator(), [0] * 100)
    now = estimator.seen_until
    estimator.observe(now + HOUR + 1, [Start(now, now + HOUR)] * 1000, [])
    assert estimator.estimate().median_seconds == 0


def test_a_backlog_never_seen_before_is_taken_at_its_age():
    estimator = teach(Estimator(), [0] * 100)
    now = estimator.seen_until
    estimator.observe(now + 5 * HOUR, [], [now])
    assert estimator.estimate().median_seconds == approx(5 * HOUR, rel=0.1)


def test_a_job_that_others_overtake_is_no_backlog():
    estimator = Estimator()
    estimator.observe(100 * HOUR, [Start(99 * HOUR, 99 * HOUR)], [0, 100 * HOUR - 50])
    assert estimator.backlog_seconds == 50


def test_the_rest_of_an_array_that_has_begun_is_a_backlog():
    estimator = Estimator()
    estimator.observe(HOUR, [Start(0, 1)], [0, 0, 0])
    assert estimator.backlog_seconds == HOUR


def test_jobs_that_arrived_while_nobody_looked_are_not_learnt():
    estimator = teach(Estimator(), [0] * 10)
    before, now = estimator.estimate(), estimator.seen_until + 100 * HOUR
    estimator.observe(now, [Start(now - hours * HOUR, now - 1) for hours in range(1, 50)], [])
    assert estimator.estimate() == before


@given(st.lists(st.integers(0, 10**6), max_size=20), st.lists(st.integers(0, 10**8), max_size=5))
def test_the_bound_is_never_below_the_median_or_twice_the_backlog(waits, ages):
    estimator = teach(Estimator(), waits)
    now = (estimator.seen_until or 0) + 10**8
    estimator.observe(now, [], sorted(now - age for age in ages))
    median, bound = estimator.estimate()
    assert bound >= max(median, 2 * max(ages, default=0))
    assert median > 0 or not ages
