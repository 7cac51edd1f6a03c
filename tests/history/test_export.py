"""CCJL, JSON, CSV and SWF, and the summary."""

import csv
import io
import json
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config.history import CcjlSettings
from gisfarm.history.formats import ccjl
from gisfarm.history.record import JobRecord
from tests.history.helpers import SAMPLES, export, has, miller, read, read_clean, store
from tests.support.command import gisfarm

JOB = JobRecord(
    *("redfin", "12_3", "batch", 1000, 1060, 4660, "completed", "long", "ann", "staff", "physics"),
    cpus=24,
    hosts=("n1", "n2"),
    requested_memory_mb=2048,
)
OTHER = JobRecord("redfin", "13", "batch", 2000, None, 2030, "cancelled", "long", "bob", cpus=1)


def test_ccjl_comes_back_byte_for_byte(tmp_path):
    gisfarm("history", "import", SAMPLES / "four.ccjl")
    export("ccjl", "-o", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == (SAMPLES / "four.ccjl").read_bytes()


def test_ccjl_values():
    job = read_clean(SAMPLES / "four.ccjl")[3]
    has(job, local_id="79069223", outcome="completed", core_seconds=264, job_type="mpi", queue=None)
    has(job, user="shr-354-01", project="bcd-234-aa", cluster="sharcnet.redfin")


def test_null_markers_and_unknown_keys_survive_a_merge():
    line = r"job_id:12_3|resource_id:redfin|submit_time:1000|rapi:\N|ccri:x-1|state:lost|url:a:b"
    gisfarm("history", "import", "-", input=line)
    assert export("ccjl") == f"{line}\n"
    assert json.loads(export("json"))[0]["ccjl"] == {"state": "lost", "url": "a:b"}
    store(JOB)
    (merged,) = miller(export("ccjl"))
    assert [merged[key] for key in ("rapi", "ccri", "url", "state")] == [
        r"\N",
        "x-1",
        "a:b",
        "done",
    ]


def test_ccjl_takes_names_from_the_site(configure):
    configure(
        "history: {ccjl: {rapi: {physics: abc-123-aa}, ccri: {ann: haz-605-01},"
        " resource_id: {redfin: sharcnet.redfin}}}"
    )
    store(JOB, OTHER)
    text = export("ccjl")
    assert text.splitlines()[0] == (
        "job_id:12_3|rapi:abc-123-aa|start_time:1060|submit_time:1000|state:done|ccri:haz-605-01|"
        "resource_id:sharcnet.redfin|memory_requested:2048|end_time:4660|job_type:mpi|"
        "scheduling_class:long|suspension_history:<NULL>|ncores:24"
    )
    assert [miller(text)[1][key] for key in ("rapi", "ccri", "start_time")] == ["<NULL>"] * 3
    assert "2 merged" in gisfarm("history", "import", "-", input=text).stdout
    assert export("ccjl") == text


@given(st.text(min_size=1) | st.sampled_from([r"\N", "<NULL>", "%7C", "a|ncores:9\n", " "]))
def test_no_value_breaks_a_ccjl_line(text):
    line = ccjl.format_line(JOB._replace(queue=text), CcjlSettings())
    assert line.splitlines() == [line]
    assert tuple(field.partition(":")[0] for field in line.split("|")) == ccjl.KEYS
    assert ccjl.known_values(line)["scheduling_class"] == text


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("end_time:9|end_time:8", "comes twice"),
        ("end_time:1367383362000", "seconds since 1970"),
        ("start_time:9|end_time:8", "before it starts"),
        ("end_time:9|ncores:-1", "a whole number"),
        ("ncores:1", "there is no submit_time"),
    ],
)
def test_bad_ccjl(tmp_path, fields, message):
    (tmp_path / "log").write_text(f"job_id:1|{fields}")
    jobs, (complaint,) = read(tmp_path / "log")
    assert (jobs, message in complaint) == ([], True)


def test_a_plain_ccjl_line_reads_as_an_untidy_one(tmp_path):
    """Each value is swapped for odd ones. A bar at its end sends a line the long way."""
    odd = ("<NULL>", r"\N", "<null>", "", "0", "07", "1" * 12, "1" * 13, "Done", "canceled")
    odd += ("a%7Cb", "a:b", "a\tb", "a ", "e\u0301", "\u0663")
    plain = ccjl.known_values(ccjl.format_line(JOB, CcjlSettings()))
    plain = {key: plain.get(key, key) for key in ccjl.KEYS}
    lines = [
        "|".join(map(":".join, {**plain, nulled: "<NULL>", key: value}.items()))
        for nulled in ("suspension_history", "start_time", "end_time")
        for key in ccjl.KEYS
        for value in odd
    ]
    results = []
    for end in ("\n", "|\n"):
        (tmp_path / "log").write_text(end.join([*lines, ""]), encoding="utf-8")
        jobs, complaints = read(tmp_path / "log")
        results.append(([job._replace(ccjl=job.ccjl.rstrip("| ")) for job in jobs], complaints))
    assert all(results[0]) and results[0] == results[1]


def test_json():
    assert json.loads(export("json")) == []
    store(JOB, OTHER)
    other, job = json.loads(export("json"))
    assert (job["job_id"], job["wall_seconds"], job["hosts"]) == ("12_3", 3600, ["n1", "n2"])
    assert (other["state"], other["start_time"], other["wait_seconds"]) == ("cancelled", None, None)


def test_csv_runs_no_formula():
    store(JOB._replace(name='=1+1,"é"\nx', user="@ann", exit_code=-11))
    (row,) = csv.DictReader(io.StringIO(export("csv")))
    assert (row["name"], row["user"], row["exit_code"]) == ('\'=1+1,"é"\nx', "'@ann", "-11")
    assert "'@ann" in gisfarm("history", "summary", "--by", "user", "--csv").stdout


def test_swf(tmp_path):
    store(OTHER, JOB, JOB._replace(local_id="9", submit_time=None))
    done = gisfarm("history", "export", "--format", "swf", "-o", tmp_path / "out.swf")
    assert done.stderr == "gisfarm: left out 1 job: submit time not known\n"
    assert (tmp_path / "out.swf").read_text().splitlines()[-2:] == [
        "1 0 60 3600 24 -1 -1 24 -1 87381 1 1 1 -1 1 -1 -1 -1",
        "2 1000 30 -1 -1 -1 -1 1 -1 -1 5 2 -1 -1 1 -1 -1 -1",
    ]
    for again, job in zip(read_clean(tmp_path / "out.swf"), (JOB, OTHER)):
        assert again[3:8] == job[3:8]


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        (["--user", "bob"], ["13"]),
        (["--state", "Completed"], ["12_3"]),
        (["--since", "1970-01-01T01:00Z"], ["12_3"]),
        (["--until", "1970-01-01T01:00Z"], ["13"]),
        (["--since", "7d"], []),
    ],
)
def test_selection(options, ids):
    store(JOB, OTHER)
    assert [job["job_id"] for job in json.loads(export("json", *options))] == ids


def test_a_failed_export_spoils_no_file(tmp_path, state_dir):
    store(JOB)
    file, history = tmp_path / "out", state_dir / "history.sqlite3"
    gisfarm("history", "export", "--format", "csv", "-o", history, expect=2)
    file.touch(0o600)
    export("csv", "-o", file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    before = file.read_bytes()
    history.write_bytes(history.read_bytes()[:4096].ljust(history.stat().st_size, b"\xff"))
    done = gisfarm("history", "export", "--format", "csv", "-o", file, expect=1)
    assert ("damaged" in done.stderr, file.read_bytes()) == (True, before)


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        ("queue", [["long", 2, 24, 60, 60]]),
        ("user", [["ann", 1, 24, 60, 60], ["bob", 1, None, None, None]]),
        ("project", [[None, 1, None, None, None], ["physics", 1, 24, 60, 60]]),
        ("state", [["cancelled", 1, None, None, None], ["completed", 1, 24, 60, 60]]),
        ("job-type", [["mpi", 1, 24, 60, 60], ["serial", 1, None, None, None]]),
    ],
)
def test_summary(by, groups):
    store(JOB, OTHER)
    printed = json.loads(gisfarm("history", "summary", "--by", by, "--json").stdout)
    assert [list(group.values()) for group in printed] == groups


def test_names_that_the_locale_lacks_are_spelled_out(tmp_path):
    env = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    (tmp_path / "log").write_text("job_id:1|end_time:9|resource_id:zoë\n", encoding="utf-8")
    assert r"zo\xeb" in gisfarm("history", "import", tmp_path / "log", env=env).stdout
    assert r"zo\xeb" in gisfarm("history", "summary", "--by", "cluster", env=env).stdout


def test_the_summary_table_shows_control_characters_as_text():
    store(JOB._replace(queue="\x1b[2Jq"))
    assert gisfarm("history", "summary").stdout.splitlines() == [
        "Queue     Jobs  Core-hours  Mean wait  Longest wait",
        r"\x1b[2Jq     1       24.00         1m            1m",
    ]
