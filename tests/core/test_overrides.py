from pathlib import Path

import pytest

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.config.yaml_reader import read_section
from gisfarm.cycle.overrides import apply_overrides
from gisfarm.model import Job, Node, Queue
from tests.support.samples import NOON, sample_farm, sample_job


def overridden(overrides, zone="UTC", **farm):
    settings = read_section(JobManagerSettings, f"queues: {overrides}", Path("site.yaml"))
    return apply_overrides(sample_farm(**farm), settings, NOON, zone)


def test_later_matches_win_and_zero_is_a_value():
    farm = overridden(
        "{'*': {priority: 5, architecture: arm64}, long: {priority: 0, max_cpu_time: 2h}}"
    )
    assert [(q.priority, q.max_cpu_seconds, q.max_wall_seconds) for q in farm.queues] == [
        (5, None, 3600),
        (0, 7200, None),
    ]
    assert farm.capacity(farm.queues[0]).architectures == ("arm64",)


@pytest.mark.parametrize("status", ["production", "queueing", "draining", "closed"])
def test_any_status_can_be_set(status):
    assert overridden(f"{{short: {{status: {status}}}}}").queues[0].status == status


@pytest.mark.parametrize(("zone", "status"), [("UTC", "queueing"), ("Asia/Tokyo", "production")])
def test_a_shut_window_stops_dispatch(zone, status):
    short = overridden("{short: {run_windows: '20:00-6:00'}}", zone).queues[0]
    assert (short.status, str(short.run_windows[0])) == (status, f"20:00-06:00 {zone}")


def test_an_open_window_does_not_start_a_stopped_queue():
    queues = (Queue("short", dispatches=False), Queue("long"))
    assert (
        overridden("{short: {run_windows: '0:00-24:00'}}", queues=queues).queues[0].status
        == "queueing"
    )


def test_a_hidden_queue_takes_its_jobs_and_its_own_nodes_with_it():
    jobs = (sample_job("1", queue="long"), Job("2", "idle", ("long", "short")))
    farm = overridden("{long: {hide: true}}", jobs=jobs)
    assert [queue.name for queue in farm.queues] == ["short"]
    assert farm.jobs == (Job("2", "idle", ("short",)),)
    assert (farm.capacity().total_cpus, farm.problems) == (8, ())


def test_a_job_in_an_unlisted_queue_is_reported_and_spares_the_rest():
    farm = overridden("{}", jobs=(sample_job("1", queue="gone"), sample_job("2")))
    assert [job.local_id for job in farm.jobs] == ["2"]
    assert farm.problems[0].public.startswith("1 job(s) are left out")


def test_a_later_match_can_show_a_queue_again():
    farm = overridden("{'*': {hide: true}, short: {hide: false}}")
    assert [queue.name for queue in farm.queues] == ["short"]


def test_what_is_listed_twice_is_published_once_and_reported():
    farm = overridden("{}", queues=(Queue("short"),) * 2, jobs=(sample_job(),) * 2)
    assert (len(farm.queues), len(farm.jobs)) == (1, 1)
    assert "listed twice" in farm.problems[0].public


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("status: closed", "the site's settings say so"),
        ("run_windows: 20:00-06:00", "it is outside its run windows"),
    ],
)
def test_a_queue_that_the_settings_stop_says_why(setting, reason):
    assert overridden(f"{{short: {{{setting}}}}}").queues[0].status_info == reason


def test_a_status_that_is_set_holds_without_a_usable_node():
    fields = {"queues": (Queue("short", node_names=("n1",)),), "nodes": (Node("n1", False, 8, 0),)}
    assert overridden("{}", **fields).queues[0].status == "queueing"
    assert overridden("{short: {status: production}}", **fields).queues[0].status == "production"
