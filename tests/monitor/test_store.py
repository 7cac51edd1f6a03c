import itertools
import sqlite3
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config import load_settings
from gisfarm.errors import StateError
from gisfarm.monitor import database
from gisfarm.monitor.checkup import check_monitor
from gisfarm.monitor.distributions import distribution_of
from gisfarm.monitor.measurements import open_measurements
from gisfarm.monitor.queries import open_reports
from tests.support.reports import datagram, details_of, statistics, store_reports, values_of

T = 1_700_000_000
CANCELLED = "Terminated by the User"


def ask(question, now=T):
    with open_reports(load_settings(), now) as reports:
        return question(reports)


def measured(*record):
    with open_measurements(load_settings()) as jobs:
        return jobs.of(*record)


def summary(job, *, end, wall, memory, host="n1", cluster="lab"):
    values = {"LocalJobID": "7", "BatchCluster": cluster, "WorkerNode": host, "WallTime": wall}
    figures = {**statistics("Memory", *memory), **statistics("Network", 1, 2, 3)}
    return datagram(job, {**values, **figures}, at=end)


@pytest.mark.parametrize(
    ("statuses", "soon", "later"),
    [
        (["Submitted"], "submitted", "submitted"),
        (["Submitted", "FailedToSubmit"], "failed", "failed"),
        (["datasetnotavailable"], "failed", "failed"),
        (["Running"], "running", "lost"),
        (["Running", "Submitted"], "running", "lost"),
        (["Running", "Staging out"], "running", "lost"),
        (["Running", "Terminating"], "running", "killed"),
        (["Running", "Killed", "Running"], "running", "lost"),
        (["Running", CANCELLED, "Terminating", "Killed"], "cancelled", "cancelled"),
        (["Running", "Killed", CANCELLED], "cancelled", "cancelled"),
        (["Running", CANCELLED, "Succeeded"], "succeeded", "succeeded"),
    ],
)
def test_states(statuses, soon, later):
    store_reports(datagram("j", {"Status": status}, at=T) for status in statuses)
    assert [details_of("j", now=T + wait).job.state for wait in (600, 601)] == [soon, later]


def test_a_job_that_reports_rarely_is_not_lost_between_reports():
    store_reports([datagram("j", {"ReportInterval": 3600}, at=T)])
    assert [details_of("j", now=T + s).job.state for s in (10800, 10801)] == ["running", "lost"]


def test_any_order_of_arrival_gives_the_same_job():
    reports = [("Submitted", 1), ("Running", 2), ("Succeeded", 3)]
    for job, order in enumerate(itertools.permutations(reports)):
        store_reports(
            datagram(str(job), {"Status": status, "n": n}, at=T, instance=9, sequence=n)
            for status, n in order * 2
        )
        details = details_of(str(job))
        assert [one.status for one in details.statuses] == ["Submitted", "Running", "Succeeded"]
        assert (details.job.state, values_of(details)["n"]) == ("succeeded", 3)


def test_a_crab_job_with_cms_names_numbers_as_text_and_no_status():
    reports = [
        {"tool": "crab", "taskType": "analysis", "ApplicationVersion": "5.30"},
        {"WNHostName": " node1 ", "SyncSite": "", "rss": float("nan")},
        {"JobExitCode": "8001", "ExeTime": "12.5"},
    ]
    store_reports(datagram("j", values, at=T) for values in reports)
    details = details_of("j")
    assert [one.status for one in details.statuses] == ["Submitted", "Running", "Failed"]
    assert values_of(details) == {
        "Activity": "analysis",
        "ApplicationVersion": "5.30",
        "ExeTime": 12.5,
        "JobExitCode": 8001,
        "Status": "Failed",
        "SubmissionTool": "crab",
        "TaskID": "task",
        "WorkerNode": "node1",
    }


def test_a_long_series_is_thinned_evenly(configure):
    configure("monitor: {max_samples: 20}")
    store_reports(datagram("j", {"Memory": n}, at=T + 60 * n) for n in range(1000))
    series = details_of("j").series["Memory"]
    values = [value for _, value in series.points]
    assert (series.key.unit, values[-1]) == ("MB", 999)
    assert 8 <= len(values) <= 20
    assert max(b - a for a, b in zip([0, *values], values)) < 150
    assert all(time == T + 60 * value for time, value in series.points)


def test_own_keys_are_limited_and_standard_ones_still_get_in(configure):
    configure("monitor: {max_job_keys: 2, max_keys: 3}")
    reports = [("a", "k1 k2 k3"), ("a", "k1 Memory"), ("b", "k4 k5 k1 CPU")]
    counters = store_reports(datagram(job, dict.fromkeys(keys.split(), 1)) for job, keys in reports)
    assert set(details_of("a").values) == {"TaskID", "k1", "k2", "Memory"}
    assert set(details_of("b").values) == {"TaskID", "k1", "k4", "CPU"}
    assert counters.refused_values == 2


@pytest.mark.parametrize("task", ["task", "other"])
@pytest.mark.parametrize(("jobs", "keys"), [(10, 200), (2000, 1)])
def test_jobs_with_many_keys_do_not_push_out_others(task, jobs, keys):
    store_reports([datagram("early", {"Mine": 1}, task="early")])
    floods = [datagram(f"j{j}", {f"k{j}.{k}": 1 for k in range(keys)}) for j in range(jobs)]
    refused = store_reports(floods).refused_values
    wanted = {f"New{n}": n for n in range(1 if (task, keys) == ("task", 1) else 30)}
    refused += store_reports([datagram("late", wanted, task=task)]).refused_values
    assert wanted.items() <= values_of(details_of("late", task)).items()
    assert values_of(details_of("early", "early"))["Mine"] == 1
    limited = [job for job in ask(lambda r: r.jobs(limit=9999)).jobs if job.refused_values]
    assert {job.job[0] for job in limited} == {"j"}
    assert sum(job.refused_values for job in limited) == refused == 1 + len(wanted)
    assert len(details_of(limited[0].job).series) < keys
    assert len(ask(lambda r: r.keys())) == 2000 + len(["TaskID"])


@pytest.mark.parametrize("limit", ["max_jobs: 300", "max_size: 1MB"])
def test_a_task_that_floods_the_store_makes_room_itself(configure, limit):
    configure(f"monitor: {{{limit}}}")
    flood = (datagram(f"j{n}", {"Note": "x" * 1500}, task="flood", at=T + 1) for n in range(1000))
    assert store_reports([datagram("j", {"a": 1}, at=T), *flood], prune_at=T).evicted_jobs
    assert details_of("j")


def test_thinning_keeps_a_peak_of_memory(configure):
    configure("monitor: {max_samples: 8}")
    store_reports(datagram("j", {"Memory": 600 if n == 5 else 61}, at=T + n) for n in range(99))
    assert {value for _, value in details_of("j").series["Memory"].points} == {61, 600}


def command(job, instance, at, status, **values):
    """A report as `gisfarm run` sends it."""
    values = {"Status": status, "LoadAvg": 1, **values}
    return datagram(job, values, at=at, instance=instance, sequence=at - T)


def listed():
    return ask(lambda r: [r.numbered(job.number) for job in reversed(r.jobs().jobs)])


def test_commands_under_one_id_keep_their_own_figures():
    store_reports(
        [
            datagram("j", {"Status": "Submitted", "Activity": "Fit"}, at=T),
            command("j", 1, T + 1, "Running"),
            command("j", 2, T + 9, "Running", MemoryMax=5),
            command("j", 1, T + 8, "Failed", MemoryMax=600, JobExitCode=3, Events=7),
        ]
    )
    first, second = listed()
    assert (first.job.state, values_of(first)["MemoryMax"]) == ("failed", 600)
    expected = {"Activity": "Fit", "MemoryMax": 5, "LoadAvg": 1, "Status": "Running"}
    assert values_of(second) == {**expected, "TaskID": "task"}


@pytest.mark.parametrize("place", [0, 1, 2], ids=["first", "in between", "last"])
def test_an_arrays_submission_belongs_to_its_tasks(place):
    reports = [
        command("j_1", 1, T + 5, "Succeeded", ParentJobID="j"),
        command("j_2", 2, T + 5, "Running", ParentJobID="j"),
    ]
    reports.insert(place, datagram("j", {"Status": "Submitted", "Activity": "Scan"}, at=T))
    store_reports([*reports, datagram("j", {"Status": CANCELLED}, at=T + 6)])
    assert [(one.job.job, one.job.state, one.statuses[0].status) for one in listed()] == [
        ("j_1", "succeeded", "Submitted"),
        ("j_2", "cancelled", "Submitted"),
    ]
    (group,) = ask(lambda r: r.distribution("Activity")).groups
    assert (group.jobs, sum(ask(lambda r: r.state_counts()).values())) == (2, 2)


def test_a_store_of_format_1_is_migrated_whole(state_dir):
    old = replace(database._FORMAT, migrations=database._FORMAT.migrations[:1])
    with old.open(state_dir / "reports.sqlite") as file:
        file.executescript(f"""
            INSERT INTO jobs (id, task, job, first_seen, last_seen, local_id)
                VALUES (4, 'task', 'j', {T}, {T + 100}, '7'), (9, 'task', 'gone', 0, 0, NULL);
            DELETE FROM jobs WHERE id = 9;
            INSERT INTO keys VALUES (1, 'LoadAvg', 1, 0), (2, 'WallTime', 1, 0), (3, 'Own', 1, 0);
            INSERT INTO latest SELECT 4, id, 100, {T + 100}, 77, 1 FROM keys;
        """)
    store_reports([command("j", 77, T + 101, "Succeeded"), command("j", 78, T + 102, "Running")])
    first, second = listed()
    assert (first.job.number, first.job.state, first.job.ran_at) == (4, "succeeded", T + 50)
    assert (values_of(first)["Own"], second.job.number) == (100, 10)


def test_statuses_are_limited():
    store_reports(datagram("j", {"Status": f"step {n}"}, at=T + n) for n in range(150))
    statuses = [one.status for one in details_of("j").statuses]
    assert (len(statuses), statuses[0], statuses[-1]) == (100, "step 0", "step 149")


@pytest.mark.parametrize(("limit", "evicted"), [("max_jobs: 2", 3), ("keep: 2s", 0)])
def test_the_longest_silent_jobs_go_with_their_keys(configure, limit, evicted):
    configure(f"monitor: {{{limit}}}")
    reports = [datagram(f"j{n}", {f"k{n}": 1}, at=T + n) for n in range(5)]
    assert store_reports(reports, prune_at=T + 5).evicted_jobs == evicted
    assert [job.job for job in ask(lambda r: r.jobs()).jobs] == ["j4", "j3"]
    keys = ask(lambda r: r.keys())
    assert {key.name: key.jobs for key in keys} == {"k3": 1, "k4": 1, "TaskID": 2}


def test_the_size_is_limited(configure):
    configure("monitor: {max_size: 1MB}")
    reports = (datagram(f"j{n}", {"Note": "x" * 500}, at=T + n) for n in range(4000))
    store_reports(reports, prune_at=T)
    page = ask(lambda r: r.jobs())
    assert 1000 < page.total < 2000
    assert page.jobs[0].job == "j3999"


def test_paging_searching_and_counting():
    store_reports(
        datagram(f"job{n}", {"Status": "Failed" if n % 2 else "Running"}, at=T) for n in range(10)
    )
    page = ask(lambda r: r.jobs(state="lost", offset=1, limit=2), T + 999)
    assert ([job.job for job in page.jobs], page.total) == (["job6", "job4"], 5)
    assert ask(lambda r: r.jobs(search="JOB3", task="task")).total == 1
    assert ask(lambda r: r.jobs(search="job3", search_ids=False)).total == 0
    assert ask(lambda r: r.jobs(search="%", offset=10**30)).total == 0
    counts = ask(lambda r: r.state_counts())
    assert (counts["running"], counts["failed"], counts["lost"]) == (5, 5, 0)


def test_a_job_is_found_by_its_number():
    store_reports(datagram(job, {"a": 1}, at=T) for job in "ab")
    newest = ask(lambda r: r.jobs()).jobs[0]
    assert ask(lambda r: r.numbered(newest.number)).job == newest
    assert ask(lambda r: (r.numbered(99), r.numbered(10**30))) == (None, None)


def test_one_key_grouped_by_another():
    sites = [{"SiteName": "A"}, {"SiteName": "A"}, {"SiteName": "B"}, {}]
    loads = [0.1, 0.3, 0.9, 0.5]
    store_reports(datagram(str(load), {"Load": load, **site}) for load, site in zip(loads, sites))
    found = ask(lambda r: r.distribution("Load", "SyncSite", bins=2))
    assert (found.labels, found.edges) == (["0 to 0.5", "0.5 to 1"], [0, 0.5, 1])
    counts = {group.label: group.counts for group in found.groups}
    assert counts == {"A": [2, 0], "B": [0, 1], "(not reported)": [0, 1]}
    assert found.groups[0].summary == (0.1, 0.2, 0.2, 0.3)
    sites = ask(lambda r: r.distribution("SiteName", bins=1))
    assert (sites.labels, sites.groups[0].counts) == (["A", "(other)"], [2, 1])
    assert ask(lambda r: r.distribution("nothing")).groups == []


def test_a_range_holds_its_lower_edge_and_text_goes_last():
    pairs = [(value, None) for value in (0.5, 1, 1, 1.5, 2, "n/a")]
    found = distribution_of(pairs, is_grouped=False, bins=2, groups=1)
    assert found.labels == ["0 to 1", "1 to 2", "2 to 3", "(other)"]
    assert found.groups[0].counts == [1, 3, 1, 1]


values = st.floats(-1e100, 1e100) | st.integers(-50, 50) | st.sampled_from("abc")


@given(st.lists(st.tuples(values, st.none() | values)), st.integers(0, 30))
def test_a_distribution_counts_every_job_once(pairs, bins):
    found = distribution_of(pairs, is_grouped=True, bins=bins, groups=3)
    assert sum(sum(group.counts) for group in found.groups) == len(pairs)
    assert found.edges == sorted(set(found.edges))


def test_measurements_match_by_cluster_id_and_time():
    store_reports([summary("j", end=T + 100, wall=100, memory=(10, 20, 30))])
    assert measured("lab", "7", T, T + 100) == ((10, 20, 30), None, None)
    assert measured("LAB.example.org", "7", T, T + 100)
    assert measured("lab", "7", T + 58, T + 158) and measured("lab", "7", T - 58, T + 42)
    assert not measured("lab", "7", T + 58, T + 158, [(T, T + 100)])
    assert not measured("lab2", "7", T, T + 100)
    assert not measured("lab", "8", T, T + 100)
    assert not measured("lab", "7", T + 200, T + 300)
    assert not measured("lab", "7", T - 300, T - 200)
    assert not measured("lab", "7", None, T + 100)
    assert not measured("lab", "7", T + 101, T + 130)
    assert len(ask(lambda r: r.of_batch_job("lab", "7"))) == 1
    assert ask(lambda r: r.of_batch_job("other", "7")) == []


def test_a_renamed_cluster_still_matches(configure):
    configure("jobmanagers: [{cluster: redfin}]")
    store_reports([summary("j", end=T + 100, wall=100, memory=(10, 20, 30))])
    assert measured("redfin", "7", T, T + 100).memory_mb == (10, 20, 30)


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ({"end": T + 400, "wall": 300}, (10, 50, 70)),
        ({"end": T + 100, "wall": 100}, (60, 80, 100)),
        ({"end": T + 100, "wall": 100, "host": "n2"}, (10, 40, 70)),
    ],
    ids=["one after the other", "side by side", "on two nodes"],
)
def test_several_commands_of_one_batch_job(second, expected):
    first = summary("a", end=T + 100, wall=100, memory=(10, 20, 30))
    store_reports([first, summary("b", memory=(50, 60, 70), **second)])
    found = measured("lab", "7", T, T + 400)
    assert found.memory_mb == expected


@pytest.mark.parametrize("memory", [(-1, 2, 3), (3, 2, 1), (1, "much", 3), (1, 2, float("inf"))])
def test_impossible_figures_are_not_measurements(memory):
    store_reports([summary("j", end=T + 100, wall=100, memory=memory)])
    assert measured("lab", "7", T, T + 100) is None


def test_reading_makes_no_store(state_dir):
    assert measured("lab", "7", T, T) is None
    assert ask(lambda r: r.jobs()) == ([], 0)
    assert not state_dir.exists()


def test_a_newer_or_damaged_store_is_refused_and_left_alone(state_dir):
    store_reports([])
    file = state_dir / "reports.sqlite"
    assert file.stat().st_mode & 0o077 == 0
    newer = sqlite3.connect(file)
    newer.execute("PRAGMA user_version = 99")
    newer.close()
    for content, complaint in [(file.read_bytes(), "format 99"), (b"x" * 999, "not a database")]:
        file.write_bytes(content)
        for use in (lambda: store_reports([]), lambda: details_of("j")):
            with pytest.raises(StateError, match=complaint):
                use()
        assert file.read_bytes() == content


def test_the_checkup(configure):
    assert not list(check_monitor(load_settings()))
    store_reports([datagram("j", {"Status": "Running"}, at=T)])
    configure("monitor: {listen: 0.0.0.0}")
    counted, warning = check_monitor(load_settings())
    assert ("1 lost" in counted.message, warning.level) == (True, "warning")
    configure("monitor: {password_file: /missing}")
    assert [finding.level for finding in check_monitor(load_settings())] == ["critical"]
