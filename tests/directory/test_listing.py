"""gisfarm queues and gisfarm jobs."""

import csv
import io
import json
import re
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.cli._listing import warn_of_health
from gisfarm.formats import duration, shown
from gisfarm.tables import safe_cell
from tests.directory.farms import farm, job_entry, queue_entry, site_entries
from tests.support.command import free_port, gisfarm
from tests.support.directory import PrivateDirectory

ODD_NAMES = ["[red]x[/blue] :smile:", "\x1b]0;title\x07\x9b2J", "=1+1", "a\nb", "Åsa 名前\u202e"]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    top, jobmanager = site_entries("odd")
    big = {
        "farmTotalCPUs": 100_000,
        "farmFreeCPUs": 1,
        "farmUsedCPUs": 99_000,
        "farmTotalGPUs": 800,
        "farmFreeGPUs": 8,
    }
    queue = queue_entry(jobmanager, "[bold]a_rather_long_queue", farmEstimatedWait=5000, **big)
    jobs = [
        job_entry(queue, str(number), "idle", farmJobName=name, farmPendingReason=name)
        for number, name in enumerate(ODD_NAMES)
    ]
    with PrivateDirectory(tmp_path_factory.mktemp("listing") / "state", "") as directory:
        directory.add([*farm("north"), *farm("old", age=7200), top, jobmanager, queue, *jobs])
        yield directory


def rows(directory, *arguments):
    return json.loads(directory.gisfarm(*arguments, "--json").stdout)


def test_the_queue_table_shows_usage_and_age(filled):
    text = filled.gisfarm("queues", "--site", "north", env={"LC_ALL": "C.UTF-8"}).stdout
    assert re.search(r"ok, collected \w+ ago", text)
    assert re.search(r"short +production +█{9}░{3} +12 +4 +16 +1 +2 +- +1h\n", text)


def test_a_queue_in_json_and_csv(filled):
    (row,) = rows(filled, "queues", "--site", "north", "--queue", "long")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", row["collected_at"])
    assert (row["queue"], row["free_cpus"], row["max_wall_seconds"]) == ("long", 4, None)
    table = list(csv.DictReader(io.StringIO(filled.gisfarm("queues", "--csv").stdout)))
    assert list(table[0]) == list(row)
    assert (table[0]["authorized_vos"], table[0]["max_wall_seconds"]) == ("kelp", "")


def test_a_warning_keeps_its_causes_apart(capsys):
    causes = ("jobs are hidden", "a module tree cannot be read")
    unwell = Mock(site="north", id="ce", health="degraded", collected_at=None, health_info=causes)
    warn_of_health([unwell])
    assert capsys.readouterr().err.endswith(": jobs are hidden; a module tree cannot be read\n")


def test_stale_data_says_so_in_every_form(filled):
    assert {row["site"] for row in rows(filled, "queues", "--state", "Unknown")} == {"old"}
    assert "stale, collected 2h" in filled.gisfarm("queues", "--site", "old").stdout
    for command in (["queues", "--json"], ["queues", "--csv"], ["jobs"], ["jobs", "--json"]):
        assert "old ce/jobmanager-slurm is stale" in filled.gisfarm(*command).stderr


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ([], ["7_[1,3]", "9", "10", "11"]),
        (["--state", "idle,held", "--user", "alice"], ["10", "11"]),
        (["--queue", "long"], ["10", "11"]),
        (["--id", "7_[1,3]", "--id", "9", "--name", "fi"], ["9"]),
    ],
)
def test_jobs_are_filtered_and_in_the_order_of_their_numbers(filled, options, ids):
    assert [row["id"] for row in rows(filled, "jobs", "--site", "north", *options)] == ids


def test_the_list_ends_with_why_jobs_are_pending(filled):
    text = filled.gisfarm("jobs", "--site", "north").stdout
    assert re.search(r"9 +short +alice +running +12 +- +fit +n1,n2\n", text)
    assert "4 jobs (1 running, 2 idle, 1 held)" in text
    assert re.search(r"2 +idle +\w+ +Priority *\n +1 +held +\w+ +Dependency", text)
    summary = rows(filled, "jobs", "--site", "north", "--summary")
    assert [(row["jobs"], row["reason"]) for row in summary] == [(2, "Priority"), (1, "Dependency")]


@pytest.mark.parametrize("command", [["queues"], ["jobs", "--site", "odd"]])
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_tables_fit_80_columns_and_keep_text_as_text(filled, command, locale):
    text = filled.gisfarm(*command, env={"COLUMNS": "80", "LC_ALL": locale}).stdout
    assert all(len(line) <= 80 and line.isprintable() for line in text.split("\n"))
    assert text.isascii() == (locale == "C")
    assert "[bold]a_r" in text
    expected = ["99000    1 100000", "8/800", "1h23m"] if command == ["queues"] else [ODD_NAMES[0]]
    assert all(part in text for part in expected)


def test_names_are_exact_in_json_and_harmless_in_csv(filled):
    assert [row["name"] for row in rows(filled, "jobs", "--site", "odd")] == ODD_NAMES
    text = filled.gisfarm("jobs", "--site", "odd", "--csv", env={"LC_ALL": "C"}).stdout
    names = [row["name"] for row in csv.DictReader(io.StringIO(text))]
    assert names[1:] == ["\\x1b]0;title\\x07\\x9b2J", "'=1+1", *ODD_NAMES[3:]]


def test_an_anonymous_reader_gets_no_owners_and_cannot_ask_for_one(filled):
    assert "USER" not in gisfarm("jobs", "--ldap", filled.url).stdout
    done = gisfarm("jobs", "--ldap", filled.url, "--user", "alice", expect=1)
    assert "does not show this reader the owners" in done.stderr


def test_failover_names_the_server_that_failed(filled):
    closed = f"ldap://127.0.0.1:{free_port()}"
    done = gisfarm("queues", "--json", "--ldap", closed, "--ldap", filled.url)
    assert (len(json.loads(done.stdout)), closed in done.stderr) == (5, True)
    assert not gisfarm("queues", "--json", "--ldap", closed, expect=1).stdout


@pytest.mark.parametrize("command", ["queues", "jobs"])
def test_a_misspelt_name_gets_a_suggestion(filled, command):
    assert "did you mean short?" in filled.gisfarm(command, "--queue", "shrot").stderr
    assert "did you mean north?" in filled.gisfarm(command, "--site", "NORTH").stderr


@pytest.mark.parametrize("command", ["queues", "jobs"])
def test_an_empty_directory_says_so(directory, command):
    done = gisfarm(command, "--json")
    assert (json.loads(done.stdout), "nothing is published" in done.stderr) == ([], True)


def test_jobs_that_are_counted_but_not_listed_are_not_passed_off_as_none(directory):
    top, jobmanager = site_entries("north")
    jobmanager.attributes["farmTotalJobs"] = ["7"]
    directory.add([top, jobmanager])
    warning = "count 7 jobs that this directory does not list"
    assert warning in gisfarm("jobs").stderr
    assert warning in gisfarm("jobs", "--state", "idle").stderr
    directory.add(farm("south"))
    assert warning in gisfarm("jobs").stderr
    assert warning not in gisfarm("jobs", "--site", "south").stderr


def test_durations_show_their_two_largest_units():
    texts = [duration(seconds) for seconds in (None, -5, 59, 61, 3600, 11_100, 216_000)]
    assert texts == ["-", "0s", "59s", "1m01s", "1h", "3h05m", "2d12h"]


@given(st.text(st.sampled_from("=+-@ \t\r\n\0\x1ba＝") | st.characters()))
def test_no_text_becomes_a_formula_or_an_escape(text):
    assert shown(text).isprintable()
    assert not safe_cell(text).lstrip().startswith(tuple("=+-@＝"))
    assert not set(safe_cell(text)) & {"\0", "\x1b"}


def test_jobmanagers_are_listed_with_the_columns_asked_for(filled):
    text = filled.gisfarm("jobmanagers", "--columns", "site,HEALTH", "--csv").stdout
    assert text.split() == ["site,health", "north,ok", "odd,ok", "old,stale"]
    done = gisfarm("jobs", "--ldap", filled.url, "--columns", "usr", expect=2)
    assert "a job has no usr; did you mean user?" in done.stderr
