import gzip
import json
import random

import pytest
from pytest import approx

from gisfarm.config import load_settings
from gisfarm.history.record import JobRecord
from gisfarm.history.store import open_history
from gisfarm.waits.scoring import forecasts
from tests.support.command import gisfarm, public
from tests.waits.workload import simulated_jobs, sized, swf_line, swf_text

JOBS = simulated_jobs()
ORIGIN = 1_200_000_000


def scored(*args):
    return json.loads(gisfarm("waits", "score", *args, "--json").stdout)


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.swf"
    path.write_text(swf_text(JOBS))
    return path


@pytest.mark.parametrize("seed", range(5))
def test_the_future_cannot_change_a_forecast(seed):
    chance = random.Random(seed)
    jobs = [job for job, _ in sized(JOBS[:700])]
    real = list(forecasts(jobs))
    cut = chance.choice([one for one in real if one.points["oldest_age"]]).time

    def in_another_future(job):
        wait = max(0, cut - job.submit_time) + chance.choice([0, 1, 10**5])
        ran = job.ran if job.submit_time >= cut else chance.random() < 0.5
        return job._replace(wait_seconds=wait, ran=ran)

    def agree(one, other):
        told = dict(other.told)
        return one[1:3] == other[1:3] and all(told.get(cpus, it) == it for cpus, it in one.told)

    changed = [job if job.leave_time < cut else in_another_future(job) for job in jobs]
    others = {one.time: one for one in forecasts(changed)}
    same = {one.time: agree(one, others[one.time]) for one in real if one.time in others}
    assert same[cut]
    assert all(is_same for time, is_same in same.items() if time <= cut)
    assert not all(same.values())


def test_the_method_on_a_trace_worked_by_hand(tmp_path):
    warm_up = [swf_line(n, n, 0) for n in range(100)]
    rest = [
        swf_line(100, 299, 0),  # before the first poll that has seen 100 starts
        swf_line(101, 300, 300),  # a hit for zero, just
        swf_line(102, 301, 900),
        swf_line(103, 302, 50, run=0, status=5),  # cancelled while waiting
        swf_line(104, 303, 50, processors=-1),
        swf_line(105, 304, -1),
        swf_line(106, 305, 0, partition=2),  # another queue
    ]
    (tmp_path / "t.swf").write_text("".join(warm_up + rest))
    result = scored(tmp_path / "t.swf")
    assert {key: result[key] for key in result if key not in ("baselines", "job", "published")} == {
        "jobs": 2,
        "hit": 0.5,
        "hit_long": 0,
        "coverage": 0,
        "pinball_minutes": approx(0.95 * (5 + 15) / 2),
    }


def test_a_public_trace_gives_the_known_baselines_and_beats_them():
    result = scored(public("traces/SDSC-Par-1996-3.1-cln.swf.gz"))
    baselines = result["baselines"]
    assert result["jobs"] == 29349
    hits = {name: round(100 * one["hit"], 1) for name, one in baselines.items() if one["hit"]}
    assert hits == {
        "zero": 76.6,
        "last_wait": 76.2,
        "median_of_20": 75.8,
        "oldest_age": 73.8,
        "lesser_of_both": 77.4,
    }
    assert baselines["rolling_quantile"]["pinball_minutes"] == approx(50.03, abs=0.01)
    assert result["coverage"] >= 0.93
    assert result["pinball_minutes"] < 45
    assert result["hit"] >= 0.764
    assert result["hit_long"] >= 0.25
    assert 0.94 <= result["job"]["coverage"] <= 0.98
    assert result["job"]["coverage_large"] >= 0.93
    assert result["job"]["pinball_minutes"] < 0.95 * result["pinball_minutes"]


def test_the_large_jobs_are_the_tenth_that_ask_for_the_most_cpus(tmp_path):
    # Of 40 jobs, the four largest are two that miss and two of eight, half of which miss.
    sizes = [(64, 900)] * 2 + [(8, 900), (8, 0)] * 4 + [(1, 0)] * 30
    lines = [swf_line(n, n, 0) for n in range(100)]
    lines += [swf_line(100 + n, 300, wait, processors=cpus) for n, (cpus, wait) in enumerate(sizes)]
    (tmp_path / "t.swf").write_text("".join(lines))
    job = scored(tmp_path / "t.swf")["job"]
    assert (job["coverage"], job["coverage_large"]) == approx((34 / 40, 1 / 4))


def test_the_table_shows_the_estimator_beside_the_baselines(trace):
    rows = {
        line.split()[0]: line
        for line in gisfarm("waits", "score", trace).stdout.splitlines()
        if line
    }
    assert f"{scored(trace)['coverage']:.1%}" in rows["gisfarm"]
    assert f"{scored(trace)['job']['coverage']:.1%}" in rows["by_job"]
    assert {"zero", "last_wait", "rolling_quantile"} < set(rows)


def test_a_trace_reads_the_same_however_it_was_saved(trace, tmp_path):
    lines = trace.read_text().splitlines()
    random.Random(1).shuffle(lines)
    saved = tmp_path / "saved.swf.gz"
    saved.write_bytes(gzip.compress("\r\n\r\n  ".join(lines).encode("utf-8-sig")))
    assert scored(saved) == scored(trace)


def test_the_history_scores_as_its_trace_does(trace):
    records = [
        JobRecord(
            "lab",
            str(number),
            "accounting",
            # Held for a day, which is no wait.
            submit_time=ORIGIN + job.submit_time - 86400 * (number % 2),
            eligible_time=ORIGIN + job.submit_time,
            start_time=ORIGIN + job.leave_time if job.ran else None,
            end_time=ORIGIN + job.leave_time + run,
            queue="short",
        )
        for number, (job, run) in enumerate(JOBS)
    ]
    with open_history(load_settings(None), create=True) as history:
        history.add(records)
    assert scored() == scored(trace)


def test_an_empty_history_says_what_to_do(state_dir):
    assert "history import" in gisfarm("waits", "score", expect=1).stderr
    assert not state_dir.exists()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "nothing to score"),
        (swf_line(1, 0, 0).encode() + b"2 5 nonsense\n", "bad.swf:2: not the Standard"),
        (gzip.compress(swf_text(JOBS).encode())[:500], "bad.swf"),
    ],
    ids=["empty", "line", "truncated"],
)
def test_a_bad_trace_is_named(tmp_path, content, complaint):
    (tmp_path / "bad.swf").write_bytes(content)
    assert complaint in gisfarm("waits", "score", tmp_path / "bad.swf", expect=1).stderr


def test_an_imported_trace_scores_as_the_file_does(trace):
    gisfarm("history", "import", trace)
    assert scored() == scored(trace)
