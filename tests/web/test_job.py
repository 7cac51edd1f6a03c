"""A job's page shows one run, with nothing of the others that have had its id."""

import pytest

from gisfarm.history.record import JobRecord
from tests.support.directory import PrivateDirectory
from tests.support.reports import datagram, store_reports
from tests.support.samples import NOON, sample_farm, sample_job
from tests.web.support import Served, entries_of, fresh_snapshot, store_history

T = NOON + 1
# By id, how far the receiver's clock is ahead of the batch system's.
SKEWS = {str(100 + skew): skew for skew in (-60, -25, -7, 7, 25, 60)}


def ended(local_id, submit, start, end, exit_code):
    outcome = "failed" if exit_code else "completed"
    times = T + submit, T + start, T + end
    return JobRecord("lab", local_id, "batch", *times, outcome, exit_code=exit_code)


def command(local_id, start, end, exit_code=None, skew=0):
    values = {"LocalJobID": local_id, "WallTime": end - start, "LoadAvg": 1, "NetworkIN": 9}
    values.update({"Status": "Running"} if exit_code is None else {"JobExitCode": exit_code})
    return datagram(local_id, values, at=T + end + skew, instance=start, sequence=1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """1 was requeued and has ended, 2 was requeued and runs, and the ids 3 and 4 were reused."""
    jobs = [
        sample_job(local_id, "running", submit_time=T + submit, start_time=T + 21)
        for local_id, submit in (("2", 0), ("4", 20))
    ]
    with PrivateDirectory(tmp_path_factory.mktemp("job") / "state", "") as directory:
        directory.add(entries_of(fresh_snapshot(sample_farm(jobs=tuple(jobs)))))
        with pytest.MonkeyPatch.context() as patch:
            for name, value in directory.env.items():
                patch.setenv(name, value)
            first_runs = [ended(local_id, 0, 5, 20, 3) for local_id in "123"]
            store_history([*first_runs, ended("1", 0, 21, 30, 0), ended("3", 20, 21, 30, 0)])
            store_reports(
                [command(local_id, 5, 20, 3) for local_id in "1234"]
                + [command(local_id, 21, 30, 0) for local_id in "13"]
                + [command(local_id, 21, 30) for local_id in "24"]
            )
            for local_id, skew in SKEWS.items():
                store_history([ended(local_id, 0, 5, 20, 3), ended(local_id, 20, 21, 30, 0)])
                store_reports(
                    [command(local_id, 5, 20, 3, skew), command(local_id, 21, 30, 0, skew)]
                )
                store_history([ended(f"{local_id}0", 0, 1, 10, 0)])
                store_reports([command(f"{local_id}0", 4, 9, 0, skew)])
            store_history([ended("9", 0, 1, 10, 0)])
            store_reports([command("9", 1, 10, 3, skew=-90)])
        config = directory.state_dir.with_name("gisfarm.yaml")
        config.write_text("monitor: {receive: false}")
        with Served(env={**directory.env, "GISFARM_CONFIG": str(config)}) as served:
            yield served


def exit_codes(job):
    reported = [one["values"].get("JobExitCode", {}).get("value") for one in job["reports"]]
    return job["record"] and job["record"]["exit_code"], reported


@pytest.mark.parametrize("local_id", ["1", "3"], ids=["requeued", "reused within a minute"])
def test_each_run_has_its_own_exit_code_and_reports(site, local_id):
    last = site.json(f"job?id={local_id}")
    assert exit_codes(last) == (0, [0])
    link = f"submitted={T}&amp;started={T + 5}"
    assert link in site.get(f"job?id={local_id}")[1]
    assert link in site.get("history")[1]
    first = site.json(f"job?id={local_id}&submitted={T}&started={T + 5}")
    assert exit_codes(first) == (3, [3])
    assert exit_codes(site.json(f"job?report={first['reports'][0]['report']}")) == (3, [3])


@pytest.mark.parametrize("local_id", ["2", "4"], ids=["requeued", "the earlier job was not seen"])
def test_a_running_job_has_no_exit_code_of_an_earlier_run(site, local_id):
    job = site.json(f"job?id={local_id}")
    assert (job["entry"]["state"], exit_codes(job)) == ("running", (None, [None]))


@pytest.mark.parametrize("local_id", SKEWS)
def test_clocks_may_differ_by_a_minute(site, local_id):
    assert exit_codes(site.json(f"job?id={local_id}0")) == (0, [0])
    assert exit_codes(site.json(f"job?id={local_id}")) == (0, [0])
    assert exit_codes(site.json(f"job?id={local_id}&submitted={T}")) == (3, [3])


def test_a_report_of_minutes_before_is_another_jobs(site):
    assert exit_codes(site.json("job?id=9")) == (0, [])


def test_traffic_is_said_to_be_the_nodes(site):
    assert "NetworkIN</a> of the whole node" in site.get("job?id=1")[1]
    assert "whole node" in site.get("explorer?key=NetworkIN")[1]
