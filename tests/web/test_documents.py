import calendar
import time
from urllib.parse import urlencode

import pytest

from tests.web.conftest import NOW, ODD_QUEUE


def ids(document):
    return [job["id"] for job in document["jobs"]]


def seconds(instant):
    return calendar.timegm(time.strptime(instant, "%Y-%m-%dT%H:%M:%SZ"))


def test_the_promised_documents(discreet):
    promised = ["queues", "queue", "jobs", "job", "history", "reports", "explorer"]
    assert discreet.json("")["documents"][: len(promised)] == promised


def test_the_overview_counts_shared_nodes_and_jobs_once(discreet):
    document = discreet.json("queues")
    (jobmanager,) = document["jobmanagers"]
    assert (jobmanager["total_cpus"], jobmanager["total_jobs"]) == (16, 120)
    assert (jobmanager["health"], jobmanager["expired"]) == ("ok", False)
    queues = {one["queue"]: (one["total_cpus"], one["total_jobs"]) for one in document["queues"]}
    assert queues == {"long": (16, 119), "short": (8, 1), ODD_QUEUE: (0, 1)}


def test_a_queue_has_limits_windows_and_reasons(discreet):
    document = discreet.json("queue?queue=long")
    assert document["queue"]["max_wall_seconds"] == 129600
    assert [one["open"] for one in document["queue"]["windows"]] == [False]
    reasons = [(one["state"], one["reason"], one["jobs"]) for one in document["pending_reasons"]]
    assert reasons == [("idle", "Priority", 116), ("idle", None, 1), ("held", "Dependency", 1)]
    assert seconds(document["pending_reasons"][0]["oldest_submit_time"]) == NOW - 900


@pytest.mark.parametrize(("span", "jobs"), [("day", 2), ("week", 3), ("month", 3)])
def test_the_trend_comes_from_the_history(discreet, span, jobs):
    periods = discreet.json(f"queue?queue=long&span={span}")["trend"]["periods"]
    sums = [sum(one[name] for one in periods) for name in ("jobs", "unsuccessful", "core_hours")]
    assert sums == pytest.approx([jobs, 1, 2 * jobs], abs=1e-4)
    assert {one["mean_wait_seconds"] for one in periods} == {None, 120}


def test_pages_of_jobs_hold_each_once_with_the_highest_id_first(discreet):
    pages = [discreet.json(f"jobs?offset={offset}") for offset in (0, 50, 100, 150)]
    expected = [*(f"20_{n}" for n in reversed(range(116))), "10[1].x", "9", "8", "7"]
    assert [one for page in pages for one in ids(page)] == expected
    assert {page["total"] for page in pages} == {120}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"state": "Running"}, ["8", "7"]),
        ({"q": " DEPEND "}, ["9"]),
        ({"q": "n1", "queue": "long"}, ["7"]),
        ({"q": "8", "limit": 2}, ["8", "20_108"]),
        ({"q": "*"}, []),
        ({"q": "[1]"}, ["10[1].x"]),
        ({"queue": ODD_QUEUE, "state": "", "q": ""}, ["10[1].x"]),
        ({"reason": "Dependency", "site": "SITE"}, ["9"]),
        ({"site": "elsewhere"}, []),
    ],
)
def test_filters_of_jobs(discreet, query, expected):
    assert ids(discreet.json(f"jobs?{urlencode(query)}")) == expected


def test_filters_of_the_history(discreet):
    assert ids(discreet.json("history")) == ["5", "6", "7"]
    assert ids(discreet.json("history?outcome=completed&offset=1")) == ["7"]
    assert ids(discreet.json("history?id=6&queue=long&cluster=lab")) == ["6"]


def test_a_reused_id_does_not_mix_two_jobs(discreet):
    running = discreet.json("job?id=7")
    assert (running["entry"]["state"], running["record"]) == ("running", None)
    points = running["reports"][0]["series"]["Memory"]["points"]
    assert [(seconds(at) - NOW, value) for at, value in points] == [
        (-590, 100),
        (-300, 150),
        (-10, 300),
    ]
    (earlier,) = running["namesakes"]
    ended = discreet.json(f"job?id=7&cluster=lab&submitted={seconds(earlier['submit_time'])}")
    assert (ended["entry"], ended["record"]["outcome"], ended["reports"]) == (None, "completed", [])


def test_a_report_leads_to_its_batch_job_if_it_has_one(discreet):
    numbers = {one["id"]: one["report"] for one in discreet.json("reports")["jobs"]}
    assert discreet.json(f"job?report={numbers['5']}")["record"]["outcome"] == "failed"
    alone = discreet.json(f"job?report={numbers[None]}")
    assert (alone["id"], alone["record"], alone["reports"][0]["state"]) == (None, None, "succeeded")


def test_the_explorer_groups_one_key_by_another(discreet):
    document = discreet.json("explorer?key=memorymax&by=WNHostName&bins=3")
    assert (document["key"], document["by"]) == ("MemoryMax", "WorkerNode")
    assert document["edges"] == [0, 100, 200, 300, 400]
    counts = {group["label"]: group["counts"] for group in document["groups"]}
    assert counts == {"n1": [0, 0, 0, 1], "n2": [2, 0, 0, 0]}


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("queue", 400, "name a queue"),
        ("queue?queue=none", 404, "no queue none"),
        ("queue?queue=long&span=eon", 400, "day, week, month"),
        ("jobs?state=asleep", 400, "running, idle"),
        ("jobs?limit=0", 400, "from 1 to 1000"),
        ("history?offset=-1", 400, "whole number"),
        (f"reports?offset={10**30}", 400, "whole number"),
        (f"jobs?q={'x' * 2000}", 400, "longer than"),
        ("job", 400, "name a job"),
        ("job?id=*", 404, "job * is known"),
        ("job?id=%00%ff)(", 404, "is known"),
        ("job?id=7&submitted=1", 404, "job 7 is known"),
        ("job?report=99", 404, "no report 99"),
        ("explorer?key=MACID", 404, "has reported the key MACID"),
        ("nowhere/at/all", 404, "not found"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_name_their_cause(discreet, path, status, cause):
    for answered, text in (discreet.get(path), discreet.get(f"api/{path}")):
        assert answered == status
        assert cause in text
