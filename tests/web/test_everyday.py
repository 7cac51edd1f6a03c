"""What an admin does every day, in a browser, on an index that follows a second site."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import pytest

from gisfarm.history.record import JobRecord
from tests.support.command import GISFARM, free_port, wait_for
from tests.support.directory import PrivateDirectory
from tests.support.reports import datagram, store_reports
from tests.support.samples import NOON, sample_farm, sample_job
from tests.web.conftest import NOW
from tests.web.support import Served, entries_of, figures, fresh_snapshot, store_history
from tests.web.test_browser import first_column, follow

DAY = 86400
WHOLE_REASON = "ReqNodeNotAvail, UnavailableNodes:n3"
LONG_ID = "77." + "a-server-with-a-very-long-name." * 5 + "org"
IDS = ("15995.srv", "159950.srv", "23_1", "23_2", "230", "29_1", "29_10", "29_11", LONG_ID)
IDS += ("12[1].srv", "12[2].srv", "120[1].srv")


def followed_site(*jobs):
    return entries_of(fresh_snapshot(sample_farm(cluster_name="far", jobs=jobs), site="FAR"))


def _jobs():
    yield from (sample_job(one, "idle", submit_time=NOW - 60) for one in IDS)
    yield sample_job("40", "held", submit_time=NOW - 900, pending_reason="JobHeldUser")
    yield sample_job("42", pending_reason="ReqNodeNotAvail", pending_detail=WHOLE_REASON)


def _records():
    for local_id, days, outcome, queue in (
        *(("50_1", 1, "failed", "short"), ("50_2", 2, "timeout", "short")),
        *(("51.srv", 3, "completed", "short"), ("52", 3, "failed", "long")),
        *(
            ("53", 9, "failed", "short"),
            ("54", 1, "unknown", "short"),
            (LONG_ID, 20, "failed", "x"),
        ),
    ):
        end = NOW - days * DAY
        yield JobRecord("lab", local_id, "batch", end - 200, end - 100, end, outcome, queue)


def _reports():
    yield datagram("held", {"LocalJobID": "40", "Status": "Running"}, at=NOW - 30)
    yield datagram("long", {"LocalJobID": LONG_ID, "WorkerNode": LONG_ID, "Status": "Running"})
    for n in range(60):
        values = {"SiteName": f"site{n % 10}", "ExeExitCode": n % 30 * 4, "Tiny": (n + 1) * 1e-15}
        values.update(Fit=124.5 + n * 1.2 / 59, WorkerNode=f"wn{n % 30}")
        yield datagram(f"job{n}", {**values, "Status": "Failed" if n % 30 else "Succeeded"})


@contextlib.contextmanager
def stores_of(directory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in directory.env.items():
            patch.setenv(name, value)
        yield


def fill(directory):
    directory.add(entries_of(fresh_snapshot(sample_farm(jobs=tuple(_jobs())))))
    directory.add(followed_site())
    with stores_of(directory):
        store_history(_records())
        store_reports(_reports())


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    port = free_port(socket.SOCK_DGRAM)
    config = f"""
site: SITE
web: {{personal_data: true}}
monitor: {{port: {port}, to: '127.0.0.1:{port}', interval: 1h}}
"""
    with PrivateDirectory(tmp_path_factory.mktemp("everyday") / "state", config) as directory:
        fill(directory)
        yield directory


@pytest.fixture(scope="module")
def served(index):
    with Served(env=index.env) as running:
        yield running


@pytest.fixture(params=[1280, 360], ids=["desk", "phone"])
def page(request, open_page):
    page = open_page(viewport={"width": request.param, "height": 700})
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") == request.param


def gisfarm(index, *words, **variables):
    env = {**os.environ, **index.env, **variables}
    return subprocess.run([*GISFARM, *words], env=env, capture_output=True, text=True).stdout


def search(page, text):
    page.get_by_role("searchbox").first.fill(text)
    follow(page, "Search", "button")
    return first_column(page)


def test_a_followed_sites_job_never_turns_into_the_local_one(index, served, page):
    def entry(site):
        return index.search(f"(&(farmLocalJobID={number})(farmJobName={site}))")[0]

    def renewed():
        page.evaluate("document.querySelector('main').dataset.old = 1")
        page.clock.fast_forward(31_000)
        return page.locator("main:not([data-old])").inner_text()

    number = str(page.viewport_size["width"])
    far, near = (sample_job(number, "running", name=name) for name in ("far", "near"))
    index.add([list(followed_site(far))[-1]])
    page.clock.install()
    page.goto(f"{served.url}job?id={number}")
    index.add([list(entries_of(fresh_snapshot(sample_farm(jobs=(near,)))))[-1]])
    with stores_of(index):
        store_history([JobRecord("lab", number, "batch", NOON, NOON, NOON + 9, "failed", "x")])
        store_reports([datagram(number, {"LocalJobID": number, "BatchCluster": "lab"})])
    text = renewed()
    assert "FAR · " in text and "near" not in text and "No report from this job" in text
    index.modify(f"dn: {entry('far').dn}\nchangetype: delete\n")
    assert f"FAR lists no job {number}" in renewed()
    assert served.json(f"job?id={number}")["entry"]["name"] == "near"


def test_an_id_is_found_as_people_type_it(served, page):
    page.goto(f"{served.url}jobs")
    assert search(page, "15995")[0] == "15995.srv"
    assert search(page, "23") == ["23_2", "23_1", "230"]
    assert search(page, "29_[1-10%2]") == ["29_10", "29_1"]
    assert search(page, "12[].srv") == ["12[2].srv", "12[1].srv"]
    page.goto(f"{served.url}history")
    assert search(page, "50") == search(page, "50_[1-9]") == ["50_1", "50_2"]
    assert search(page, "51") == ["51.srv"]
    assert [one["id"] for one in served.json("reports?q=77.a-server*")["jobs"]] == [LONG_ID]
    page.goto(f"{served.url}job?id=15995")
    assert page.locator("h1").inner_text() == "Job 15995.srv"
    assert served.json("job?id=51")["id"] == "51.srv"
    assert "not one job but 2" in served.json("job?id=23")["error"]


def test_the_command_finds_those_ids_too(index):
    typed = ("15995", "23", "29_[1-10%2]", "12[].srv", "40")
    jobs = json.loads(gisfarm(index, "jobs", "--json", *(f"--id={one}" for one in typed)))
    assert {job["id"] for job in jobs} == {
        *("15995.srv", "23_1", "23_2", "29_1", "29_10", "12[1].srv", "12[2].srv", "40")
    }


def test_last_weeks_unsuccessful_jobs_of_a_queue(served, page):
    def date(days_ago):
        return time.strftime("%Y-%m-%d", time.localtime(NOW - days_ago * DAY))

    page.goto(f"{served.url}history")
    page.get_by_label("Queue").fill("short")
    page.get_by_label("Outcome").select_option(label="not successful")
    page.get_by_label("Ended from").fill(date(7))
    assert search(page, "") == ["50_1", "50_2"]
    page.get_by_label("before").fill(date(1))
    assert search(page, "") == ["50_2"]
    page.goto(f"{served.url}history?since=10d&until=8d")
    assert search(page, "") == ["53"]
    assert served.json("history?since=7d&outcome=unsuccessful&queue=long")["total"] == 1
    assert served.json("history?since=soon")["error"].startswith("since: expected a time")


def test_the_explorer_shows_every_group_and_tells_values_apart(served, page):
    page.goto(f"{served.url}explorer?key=Fit&by=SiteName")
    assert page.locator(".legend li").all_inner_texts() == [f"site{n}" for n in range(10)]
    summary = page.get_by_role("region", name="Summary of each group").locator("tbody tr").first
    assert summary.locator("td").all_inner_texts() == ["6", "124.5", "125.01", "125.01", "125.52"]
    page.goto(f"{served.url}explorer?key=Fit&by=WorkerNode")
    assert (
        len(first_column(page))
        == len(served.json("explorer?key=Fit&by=WorkerNode")["groups"])
        == 30
    )
    assert page.locator(".legend li").last.inner_text() == "19 more"
    page.goto(f"{served.url}explorer?key=Tiny")
    assert page.locator(".plot rect").count() > 10
    page.goto(f"{served.url}explorer?key=ExeExitCode")
    assert first_column(page) == [str(4 * n) for n in range(30)]
    assert served.json("explorer?key=Fit&by=ExeExitCode")["groups"][1]["label"] == "4"


def test_the_tabs_count_what_the_filter_leaves(served, page):
    page.goto(f"{served.url}reports")
    search(page, "wn7")
    assert page.locator(".tabs a").all_inner_texts() == ["all 2", "failed 2"]
    assert search(page, "nowhere") == []
    assert page.get_by_text("No job matches").is_visible()


def test_a_long_id_leaves_its_row_readable(served, page):
    for path in ("jobs?q=77", "history?id=77", "reports?q=77.a"):
        page.goto(served.url + path)
        row = page.locator("tbody tr")
        assert row.bounding_box()["height"] < 70
        assert row.locator(".badge").bounding_box()["x"] < page.viewport_size["width"] * 0.6
        assert row.get_by_title(LONG_ID).count()
    page.goto(f"{served.url}job?id=77")


def test_a_held_job_that_once_reported_has_one_state(served, page):
    page.goto(f"{served.url}job?id=40")
    assert page.locator(".badge").all_inner_texts() == ["held"]
    assert "Running" not in page.locator("main").inner_text()
    job = served.json("job?id=40")
    assert (job["state"], job["reports"][0]["outdated"]) == ("held", True)


def test_the_whole_reason_is_shown_to_those_who_may_see_it(served, page):
    page.goto(f"{served.url}jobs")
    assert search(page, "UnavailableNodes") == ["42"]
    assert page.get_by_role("cell", name=WHOLE_REASON).is_visible()
    follow(page, "42")
    assert WHOLE_REASON in page.locator(".timeline").inner_text()


@pytest.fixture(scope="module")
def array_tasks(index, served):
    """Two real tasks of one submission: one peaks between its reports, and one is killed."""
    ids = ("--task", "fit", "--job", "90")
    gisfarm(index, "report", *ids, "Status=Submitted", "DataSet=/muons")
    peak = "import time; time.sleep(.3); held = b'x' * (300 << 20); del held; time.sleep(.3)"
    commands = [sys.executable, "-c", peak], ["sh", "-c", "(sleep .5; kill $$) & exec sleep 9"]
    for task, command in enumerate(commands):
        job = {"SLURM_JOB_ID": f"9{task}", "SLURM_ARRAY_JOB_ID": "90"}
        gisfarm(index, "run", *ids, "--", *command, SLURM_ARRAY_TASK_ID=str(task), **job)
    wait_for(lambda: served.json("reports?q=90_1&state=killed")["total"])


def test_an_arrays_tasks_have_their_own_peaks_and_the_submitted_values(array_tasks, served, page):
    for task, least, most in ((0, 300, 350), (1, 0, 8)):
        page.goto(f"{served.url}job?id=90_{task}")
        assert least < float(figures(page)["Peak memory"].split()[0]) < most
        (report,) = served.json(f"job?id=90_{task}")["reports"]
        assert least < max(value for _, value in report["series"]["Memory"]["points"]) < most
        page.locator(".report details").evaluate("one => one.open = true")
        text = page.locator(".facts.many").inner_text()
        assert "/muons" in text and "NetworkIN of the whole node" in text
