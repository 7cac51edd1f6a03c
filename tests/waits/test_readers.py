"""What `match`, `jobs`, the pages and /metrics make of published waits."""

import json
import time

import pytest

from gisfarm.model import Queue
from gisfarm.model.waits import DayScore, ExpectedStart, WaitRow
from tests.support.command import gisfarm, wait_for
from tests.support.samples import sample_farm, sample_job
from tests.web.support import Served, entries_of, fresh_snapshot

HOUR = 3600
ROWS = (
    "gpus=0-0 cpus=1-4 time=0-7200 median=0 bound=600",
    "gpus=0-0 cpus=1-4 time=7201- median=480 bound=14400",
    "gpus=0-0 cpus=5- time=0- median=10800 bound=86400",
    "gpus=1- cpus=1- time=0- median=20000 bound=90000",
)
SHARED = {"node_names": ("n1", "n2"), "estimated_wait_seconds": 900, "worst_wait_seconds": 1800}
SIZED = Queue(
    "short",
    **SHARED,
    default_wall_seconds=HOUR,
    wait_table=tuple(map(WaitRow.parse, ROWS)),
    wait_scores=(DayScore("2026-12-24", 9, 10), DayScore("2026-12-25", 87, 90)),
)


@pytest.fixture
def site(directory):
    now = int(time.time())
    starts = {
        "planned": ExpectedStart(now + 2 * HOUR, now + 5 * HOUR, "plan"),
        "late": ExpectedStart(now - HOUR, now, "plan"),
    }
    jobs = [
        sample_job(name, submit_time=now - 3 * HOUR, expected_start=at)
        for name, at in starts.items()
    ]
    farm = sample_farm(
        queues=(SIZED, Queue("plain", **SHARED)), jobs=(*jobs, sample_job("held", "held"))
    )
    directory.add(entries_of(fresh_snapshot(farm)))
    return directory


def waits(*options):
    found = json.loads(gisfarm("match", "--json", *options).stdout)
    keys = ("queue", "estimated_wait_seconds", "worst_wait_seconds", "waits_of")
    return [tuple(map(one.get, keys)) for one in found]


def test_match_ranks_by_the_wait_of_this_job_and_says_where_it_is_the_queues(site):
    plain = ("plain", 900, 1800, "queue")
    assert waits() == [("short", 0, 600, "job"), plain]
    assert waits("--walltime", "3h") == [("short", 480, 14400, "job"), plain]
    assert waits("--cpus", "5") == [plain, ("short", 10800, 86400, "job")]
    done = gisfarm("match")
    assert "15m (queue)" in done.stdout
    assert "the waits of 1 of the matches are the queue's" in done.stderr


def test_an_index_has_the_table(site, directories):
    name = fresh_snapshot(sample_farm()).site
    replicas = [{"site": name, "url": site.url}]
    index = directories("index", json.dumps({"directory": {"replicate": replicas}}))
    wait_for(lambda: len(list(index.search("(objectClass=farmQueue)", anonymous=True))) == 2)
    assert waits("--ldap", index.url, "--cpus", "5")[1] == ("short", 10800, 86400, "job")


def test_jobs_shows_the_range_and_its_source(site):
    lines = {line.split()[0]: line for line in gisfarm("jobs").stdout.splitlines() if line}
    assert " 2h-5h plan" in lines["planned"]
    assert " est." in lines["late"]
    assert not {"plan", "est."} & set(lines["held"].split())


def test_the_pages_and_the_metrics(site, configure):
    configure("monitor: {receive: false}")
    with Served() as served:
        page = served.get("queue?queue=short")[1]
        assert "96.0% of 100 jobs started within" in page
        assert all(text in page for text in ("<polyline", "up to 2h", "over 2h", "5 or more"))
        assert "How well that held" not in served.get("queue?queue=plain")[1]
        assert "s plan" in served.get("job?id=planned")[1]
        assert "estimated from past waits" in served.get("job?id=late")[1]
        assert "Expected start" not in served.get("job?id=held")[1]
        lines = served.get("metrics")[1].splitlines()
    (ratio,) = (line for line in lines if line.startswith("gisfarm_queue_wait_coverage_ratio"))
    assert ratio.endswith('queue="short"} 0.96')
