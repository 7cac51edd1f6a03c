"""The jobs of a silent server stand in for a while."""

from dataclasses import replace

import pytest

from gisfarm.model import Farm, Job, Problem, Queue, Server
from gisfarm.model.servers import SILENCE_SECONDS

OWN, OTHER = Job("1.0", "idle", ("q",)), Job("1.0@b@x", "idle", ("rare",))
EARLIER = Farm(
    "toy",
    queues=(Queue("q"), Queue("rare")),
    jobs=(OWN, OTHER),
    servers=(Server("a", "", 1000), Server("b@x", "@b@x", 1000)),
)


def later(seconds, *others, **fields):
    servers = (Server("a", "", 1000 + seconds), *others)
    return Farm("toy", queues=(Queue("q"),), servers=servers, **fields)


def silent(seconds):
    return later(
        seconds, Server("b@x", "@b@x", None), sees_all_jobs=False, problems=(Problem("!"),)
    )


def test_only_the_silent_servers_jobs_are_kept_and_their_queue_with_them():
    farm = silent(60).with_silent_servers_of(EARLIER)
    assert (farm.jobs, farm.queues, len(farm.problems)) == ((OTHER,), EARLIER.queues, 1)
    assert farm.job_counts().idle == 1
    assert silent(120).with_silent_servers_of(farm).jobs == (OTHER,)


def test_after_a_day_jobs_are_not_counted_at_all():
    farm = silent(SILENCE_SECONDS).with_silent_servers_of(EARLIER)
    farm = silent(SILENCE_SECONDS + 1).with_silent_servers_of(farm)
    assert (farm.jobs, farm.job_counts()) == ((), None)


def test_a_server_that_vanishes_with_jobs_is_a_problem():
    farm = later(60, discovers_servers=True).with_silent_servers_of(EARLIER)
    assert farm.jobs == (OTHER,) and "no longer listed: 1" in farm.problems[0].public
    assert farm.finished_jobs_failure


@pytest.mark.parametrize(
    ("now", "earlier"),
    [
        (later(60), EARLIER),
        (later(60, discovers_servers=True), replace(EARLIER, jobs=(OWN,))),
        (later(SILENCE_SECONDS + 1, discovers_servers=True), EARLIER),
        (later(60, Server("b@x", "@b@x", 1060)), EARLIER),
    ],
    ids=["no longer wanted", "had no jobs", "long gone", "answers"],
)
def test_otherwise_nothing_is_kept(now, earlier):
    assert now.with_silent_servers_of(earlier) == now
