"""Programs written for release 1.0 keep working, and what it stored still opens.

The data beside this file was written by that release, from a live Slurm 22.05 and slapd 2.5.
A later release adds samples of its own, and changes none of these.
"""

import json
import subprocess
from pathlib import Path

import pytest

import gisfarm as api
from tests.release.answers import CSV_COMMANDS, answers
from tests.release.surface import facts
from tests.support.command import free_port, gisfarm
from tests.web.support import Served

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "answers.json").read_text(encoding="utf-8"))
# These answers show what was stored. The others also depend on the time or on a judgement.
STORED = (
    "queues --json",
    "jobs --json",
    "history export --format json",
    "history summary --json",
    "job?id=1&cluster=lab",
    "job?report=1",
)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    subprocess.run(
        ["tar", "--no-same-owner", "-xf", HERE / "stored.tar.xz"], cwd=tmp_path, check=True
    )
    monkeypatch.setenv("GISFARM_CONFIG", str(HERE / "settings.yaml"))
    return tmp_path


def names_in(value, path=""):
    if isinstance(value, dict):
        return {name for key in value for name in names_in(value[key], f"{path}/{key}")} | {path}
    if isinstance(value, list):
        return {name for item in value for name in names_in(item, path)} | {path}
    return {path}


def without_additions(now, released):
    if isinstance(now, dict) and isinstance(released, dict):
        return {key: without_additions(now[key], released[key]) for key in released if key in now}
    if isinstance(now, list) and isinstance(released, list) and len(now) == len(released):
        return list(map(without_additions, now, released))
    return now


def lines_of(ldif):
    entries = [entry.splitlines() for entry in ldif.replace("\n ", "").split("\n\n")]
    return {(entry[0], line) for entry in entries for line in entry}


def test_names_signatures_flags_and_attributes_remain():
    released = (HERE / "surface.txt").read_text(encoding="utf-8").splitlines()
    assert set(released) - set(facts()) == set()


def test_every_setting_is_still_taken():
    assert api.load_settings(HERE / "all-settings.yaml").site == "INFN-PADOVA"


def test_the_directory_the_history_and_the_reports_answer_as_before(stored):
    gisfarm("directory", "start", "--port", free_port())
    try:
        with Served() as served:
            now = answers(gisfarm, served)
        queues, jobs = api.read_queues(), api.read_jobs(state="running")
    finally:
        gisfarm("directory", "stop")
    assert names_in(RELEASED) - names_in(now) == set()
    assert set(RELEASED["metrics"]) - set(now["metrics"]) == set()
    for command in CSV_COMMANDS:
        assert now[command][: len(RELEASED[command])] == RELEASED[command]
    for question in STORED:
        assert without_additions(now[question], RELEASED[question]) == RELEASED[question]
    assert ("SAMPLE", "short", "production") in [(q.site, q.name, q.status) for q in queues]
    assert len(jobs) == 4


def test_the_last_good_snapshot_is_published_when_slurm_fails(stored):
    now = gisfarm("ldif", "--schema", "farm", expect=3).stdout
    lost = lines_of((stored / "last-good.ldif").read_text(encoding="utf-8")) - lines_of(now)
    assert {line for _, line in lost if not line.startswith("farmHealthInfo")} == set()


def test_a_recording_replays(stored):
    now = gisfarm("ldif", "--schema", "farm", "--replay", stored / "recording").stdout
    lost = lines_of((stored / "replayed.ldif").read_text(encoding="utf-8")) - lines_of(now)
    assert {line for dn, line in lost if line == dn or dn.startswith("dn: farmLocalJobID")} == set()


def test_pending_events_are_completed(stored):
    assert "1 job stored" in gisfarm("events", "read", stored / "last.event").stdout
    export = gisfarm("history", "export", "--format", "json", "--cluster", "galileo").stdout
    (job,) = [job for job in json.loads(export) if job["job_id"] == "2913848.io01"]
    assert job["hosts"] == ["node239", "node240"]


def test_unsent_events_are_still_held(stored):
    assert "3 not sent yet" in gisfarm("doctor", expect=None).stdout
