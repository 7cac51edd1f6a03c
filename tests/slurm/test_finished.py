import pytest

from gisfarm.providers.slurm import commands
from gisfarm.runner import Result
from tests.slurm.support import ACCOUNTING, TOKEN, accounted, collect_text, job

ENDED = 1700000900


def finished(since=ENDED, **answers):
    farm = collect_text(since, config=ACCOUNTING, **answers)
    assert farm.problems == ()
    return farm.finished_jobs


@pytest.mark.parametrize(("since", "count"), [(None, 0), (ENDED, 2), (ENDED + 1, 0)])
def test_only_jobs_that_ended_since(since, count):
    assert len(finished(since, squeue=job(State="TIMEOUT"), sacct=accounted("2"))) == count


def test_both_sources_make_one_record():
    sacct = (
        accounted(State="CANCELLED by 1001", TotalCPU="01:40.5", ReqTRES="mem=2G")
        + accounted("1.batch", MaxRSS="2048K")
        + accounted("1.0", MaxRSS="1.50G")
    )
    (run,) = finished(squeue=job(State="CANCELLED", exit_code="15"), sacct=sacct)
    assert run[1:] == ("cancelled", ENDED, 143, 100, 2048, 1536, None)
    assert (run.job.group, run.job.wall_seconds) == ("users", 900)


@pytest.mark.parametrize("name", ["\n", "a|b", "\n9|COMPLETED|x\n"])
def test_names_in_sacct(name):
    runs = finished(sacct=accounted("1", JobName=name, Account=name) + accounted("2"))
    assert [(run.job.local_id, run.job.name) for run in runs] == [("1", name), ("2", None)]


@pytest.mark.parametrize("sacct", [Result("", "refused", 1), "garbage", accounted("2")[:-40]])
def test_a_failing_sacct_leaves_what_squeue_knows(sacct):
    farm = collect_text(0, config=ACCOUNTING, squeue=job(State="FAILED"), sacct=sacct)
    assert [run.outcome for run in farm.finished_jobs] == ["failed"]
    assert "`sacct" in farm.finished_jobs_failure
    assert [p.public for p in farm.problems] == [
        "Slurm's accounting does not tell of finished jobs"
    ]


def test_a_long_gap_is_asked_for_step_by_step():
    day = 86400
    assert commands.sacct(TOKEN, 90 * day, 89 * day)[3:5] == (
        f"--starttime=now-{90 * day + 60}",
        f"--endtime=now-{89 * day - 60}",
    )
    assert f"--starttime=now-{90 * day + 60}" in commands.sacct(TOKEN, 90 * day)


def test_the_command_line_does_not_follow_the_clock():
    assert commands.sacct(TOKEN, 3600) == commands.sacct(TOKEN, 3700)
    assert "--starttime=now-4800" in commands.sacct(TOKEN, 3600)


@pytest.mark.parametrize(("text", "seconds"), [("00:00.035", 0), ("00:00:00", None), ("", None)])
def test_a_cpu_time_of_under_a_second_was_measured(text, seconds):
    (run,) = finished(sacct=accounted(TotalCPU=text))
    assert run.cpu_seconds == seconds


def test_the_bare_id_of_a_cancelled_array_is_no_job():
    tasks = job(JobArrayID="5_[1-2]", State="CANCELLED")
    runs = finished(squeue=tasks, sacct=accounted("5") + accounted("6"))
    assert sorted(run.job.local_id for run in runs) == ["5_1", "5_2", "6"]
