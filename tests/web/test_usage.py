"""Who uses the farm, how full it was and what changed: by command, page, JSON and metrics."""

import json
import time
from dataclasses import replace

import pytest

from gisfarm.history.record import JobRecord
from gisfarm.model import Node, Queue
from gisfarm.model.reservations import Reservation
from tests.history.watched import DAY, HOUR, collect, save
from tests.support.command import gisfarm
from tests.support.directory import PrivateDirectory
from tests.support.samples import sample_farm, sample_job
from tests.web.conftest import SCRIPT, SECRET, _serving
from tests.web.support import entries_of, store_history
from tests.web.test_browser import follow
from tests.web.test_metrics import parsed

NOW = int(time.time())
ANN, BOB = f"{SECRET}-ann", f"{SECRET}-bob"
PAGES = (
    *("usage", "usage?span=day&by=queue", "usage?span=year&by=vo", "usage?queue=long"),
    *("changes", "changes?kind=node&since=1d", "queue?queue=long&span=week"),
)


def _farm(hours_ago):
    """Two nodes are down for the last five hours, and a reservation is made an hour ago."""

    def running(local_id, hours, queue="long", **fields):
        start = NOW - hours * HOUR
        return sample_job(local_id, "running", queue, start_time=start, **fields)

    nodes = [Node(f"n{n}", True, 8, 0, used_cpus=8) for n in range(1, 5)]
    nodes[0] = nodes[0]._replace(gpus=4, free_gpus=1)
    nodes[2:] = [node._replace(used_cpus=0, free_cpus=8) for node in nodes[2:]]
    if hours_ago <= 5:
        down = {"usable": False, "told_state": "down", "reason": f"{SECRET} {SCRIPT}"}
        nodes[2:] = [node._replace(**down) for node in nodes[2:]]
    jobs = (
        running("1", 8 * 24, cpus=8, user=ANN, vo="atlas"),
        running("2", 30, "short", cpus=4, gpus=3, user=BOB, vo="atlas"),
        running("3", 3, "short", cpus=3, user=BOB),
        running("4", 2, "short", cpus=1, user=BOB, vo=SCRIPT),
    )
    jobs = tuple(job for job in jobs if job.start_time <= NOW - hours_ago * HOUR)
    waiting = [sample_job(f"9_{n}", cpus=2, user=ANN, vo="cms") for n in range(hours_ago % 24 + 5)]
    names = tuple(node.name for node in nodes)
    limit = DAY if hours_ago > 50 else 10 * DAY
    course = Reservation(
        f"{ANN}_1", "reserved", NOW + DAY, NOW + 2 * DAY, reserved_for=(ANN,), alias="r1"
    )
    return sample_farm(
        queues=(Queue("short", node_names=names), Queue("long", True, True, names, None, limit)),
        nodes=tuple(nodes),
        jobs=(*jobs, *waiting),
        reservations=(course,) if hours_ago <= 1 else (),
    )


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """Published each hour for four days, but for a gap of ten hours."""
    state = tmp_path_factory.mktemp("usage") / "state"
    with PrivateDirectory(state, "") as directory, pytest.MonkeyPatch.context() as patch:
        for name, value in directory.env.items():
            patch.setenv(name, value)
        for hours_ago in (*range(96, 70, -1), *range(60, -1, -1)):
            snapshot = collect(_farm(hours_ago), NOW - hours_ago * HOUR, validity=HOUR)
        save(snapshot)
        directory.add(entries_of(snapshot))
        times = NOW - 9 * DAY, NOW - 8 * DAY, NOW - 7 * DAY
        store_history([JobRecord("lab", "0", "batch", *times, "completed", "short", ANN, cpus=1)])
        yield directory


@pytest.fixture(scope="module")
def public(watched):
    with _serving(watched, "public", "{}") as served:
        yield served


@pytest.fixture(scope="module")
def private(watched):
    with _serving(watched, "private", "{personal_data: true}") as served:
        yield served


def test_the_command_tells_who_uses_the_farm_now(watched):
    assert watched.gisfarm("usage").stdout.splitlines() == [
        "VO                         CPUS  OF FARM  GPUS  RUNNING  IDLE  IDLE CPUS  IDLE GPUS  HELD",
        "atlas                        12      75%     3        2     0          0          0     0",
        "(none)                        3      19%     0        1     0          0          0     0",
        f"{SCRIPT}     1       6%     0        1     0          0          0     0",
        "cms                           0       0%     0        0     5         10          0     0",
    ]
    rows = json.loads(watched.gisfarm("usage", "--by=user", "--queue=short", "--json").stdout)
    assert [(row["user"], row["cpus"], row["gpu_share"]) for row in rows] == [
        (BOB, 8, 0.75),
        (ANN, 0, 0),
    ]
    assert watched.gisfarm("usage", "--csv").stdout.splitlines()[1].startswith("SITE,atlas,12,3,2,")


def test_an_anonymous_reader_gets_the_vos_and_no_user(watched):
    rows = json.loads(gisfarm("usage", "--json", "--ldap", watched.url).stdout)
    assert [row["cpus"] for row in rows] == [12, 3, 1, 0]
    refused = gisfarm("usage", "--by", "user", "--ldap", watched.url, expect=1)
    assert "does not show this reader the owners" in refused.stderr
    assert SECRET not in refused.stdout + refused.stderr


@pytest.mark.parametrize("path", [*PAGES, *(f"api/{path}" for path in PAGES), "metrics"])
def test_no_user_reason_or_reservations_name_is_shown_by_default(public, path):
    status, text = public.get(path)
    assert status == 200
    assert SECRET not in text


def test_the_setting_shows_them(public, private):
    assert public.get("usage?by=user")[0] == 403
    assert [row["user"] for row in private.json("usage")["present"]["users"]] == [ANN, BOB]
    assert [row["user"] for row in private.json("usage?by=user")["past"]["rows"]] == [ANN, BOB]
    assert [(one["subject"], one["note"]) for one in private.json("changes")["changes"]] == [
        (f"reservation {ANN}_1", f"for {ANN}"),
        ("2 nodes n[3-4]", f"{SECRET} {SCRIPT}"),
        ("queue long", None),
    ]


def test_the_samples_have_a_gap_and_the_lost_capacity(public):
    samples = public.json("usage")["past"]["samples"]
    assert [one["cpus"] for one in samples if one["cpus"] not in (32, None)][-4:] == [16] * 4
    known = "".join("-" if one["cpus"] is None else "x" for one in samples).strip("-")
    assert known.count("-") in (9, 10)


def test_a_week_long_job_is_a_level_in_its_queues_plot(public):
    periods = public.json("queue?queue=long&span=week")["trend"]["periods"]
    assert {one["core_hours"] for one in periods[:-2]} == {8 * 6}


@pytest.mark.parametrize(
    "path",
    [
        "usage?since=soon",
        "usage?since=1900-01-01",
        "usage?since=9999-12-29&until=9999-12-31",
        "usage?by=x",
        "changes?kind=job",
    ],
)
def test_bad_parameters_are_refused(public, path):
    assert public.get(path)[0] == 400


def test_metrics(public, private):
    metrics = parsed(public.get("metrics")[1])
    expected = {
        ("vo_cpus", "atlas", "running"): 12,
        ("vo_gpus", "atlas", "running"): 3,
        ("vo_cpus", "", "running"): 3,
        ("vo_jobs", "cms", "idle"): 5,
        ("last_day_changes", "lab", "node"): 1,
        ("last_day_changes", "lab", "limit"): 0,
    }
    assert {key: metrics[key] for key in expected} == expected
    # The 24 hours have moved on since the last sample.
    missed = DAY - metrics["last_day_sampled_seconds", "lab"]
    capacity = metrics["last_day_cpu_seconds", "lab", "capacity"]
    assert capacity + 32 * missed == pytest.approx((19 * 32 + 5 * 16) * HOUR, abs=32)
    assert parsed(private.get("metrics")[1])["user_cpus", BOB, "running"] == 8


def test_the_past_is_shown_while_the_directory_is_down(serve):
    snapshot = collect(_farm(0), NOW - 60)
    save(replace(snapshot, collected_at=NOW))
    document = serve().json("usage?by=vo")
    assert document["present"] is None and document["warnings"]
    assert document["past"]["rows"][0]["vo"] == "atlas"


@pytest.mark.parametrize("width", [1280, 360])
def test_a_walk_through_the_pages(private, open_page, width):
    page = open_page(private.url, viewport={"width": width, "height": 800})
    follow(page, "Usage")
    assert page.locator("#by-vo tbody th").all_inner_texts() == ["atlas", "no VO", SCRIPT, "cms"]
    plot = page.get_by_role("img", name="CPUs: at most 16 of 32 CPUs")
    assert plot.locator(".limit").get_attribute("d").count("M") == 2
    assert plot.locator("path.layer0").bounding_box()["width"] > width / 4
    page.get_by_role("link", name="by queue").click()
    page.locator("#booked").get_by_role("link", name="long").click()
    page.get_by_role("heading", name="How full queue long was").wait_for()
    follow(page, "day")
    assert page.get_by_role("img", name="CPUs: at most 8 of 32 CPUs").is_visible()
    follow(page, "Changes")
    follow(page, "24 hours")
    assert page.locator("tbody th").all_inner_texts() == [f"reservation {ANN}_1", "2 nodes n[3-4]"]
    follow(page, "nodes 1")
    assert SCRIPT in page.locator("tbody tr").inner_text()
    for path in PAGES:
        page.goto(private.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == width, path
