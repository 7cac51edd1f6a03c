"""`history import` of a real schedd's history file, as it is and as people save it."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gisfarm.config import Settings
from gisfarm.history.formats.reader import Origin
from gisfarm.history.importer import Finder
from gisfarm.providers.htcondor.history_file import parse_value
from gisfarm.providers.registry import log_readers
from tests.support.standins import RECORDINGS

TEXT = (RECORDINGS / "htcondor/history").read_text()
BANNER = re.compile(r"^\*\*\*.*\n", re.MULTILINE)


def read(folder, text, published=()):
    """The jobs by name, and the complaints."""
    file, complaints = Path(folder, "history"), []
    file.write_text(text)
    origin = Origin(Settings(), dict(published), lambda _: None, print)
    jobs = Finder(origin, log_readers(), complaints.append, print).jobs_in(file)
    return {job.name: job for job in jobs}, complaints


def test_outcomes_and_fields(tmp_path):
    jobs, complaints = read(tmp_path, TEXT)
    assert not complaints
    assert {name: (job.outcome, job.exit_code, job.hosts) for name, job in jobs.items()} == {
        "done-ok": ("completed", 0, ("n1.lab",)),
        "done-exit-3": ("failed", 3, ("n1.lab",)),
        "done-signal": ("failed", 137, ("n2.lab",)),
        "removed-running": ("cancelled", None, ("n2.lab",)),
        "removed-idle": ("cancelled", None, ()),
    }
    job = jobs["done-ok"]
    assert (job.cluster, job.local_id, job.queue, job.user) == ("ap", "1.0", "default", "nobody")
    assert (job.cpus, job.requested_memory_mb) == (1, 128) and job.wall_seconds >= 1


@pytest.mark.parametrize(
    "saved",
    [
        BANNER.sub("\n", TEXT),
        TEXT.replace("\n", "\r\n\r\n"),
        f"Jobs of December\n\n{TEXT}",
        re.sub(r"(?m)^\w+", lambda name: f"  {name[0].upper()}", TEXT),
        TEXT.replace(" = ", "="),
    ],
    ids=["condor_history -long", "empty rows", "a title", "upper case", "no blanks"],
)
def test_other_forms_read_the_same(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, TEXT)


def test_another_schedds_jobs_join_the_published_cluster(tmp_path):
    job = read(tmp_path, TEXT, {"front": "htcondor"})[0]["done-ok"]
    assert (job.cluster, job.local_id) == ("front", "1.0@ap.lab")


@pytest.mark.parametrize(
    ("damaged", "message"),
    [
        (TEXT.rpartition("***")[0], "cut off"),
        (re.sub(r"QDate = \d+", "QDate = 1.8E+12", TEXT, count=1), "QDate is '1.8E+12'"),
        (re.sub(r"(?m)^ProcId.*\n", "", TEXT, count=1), "has no ProcId"),
    ],
    ids=["cut off", "a bad time", "no id"],
)
def test_a_damaged_ad_is_named_and_costs_only_itself(tmp_path, damaged, message):
    jobs, (complaint,) = read(tmp_path, damaged)
    assert len(jobs) == 4 and message in complaint and re.search(r"history:\d+: HTC", complaint)


@given(st.text())
def test_a_string_is_read_as_it_was_written(text):
    assert parse_value('"{}"'.format(text.replace('"', '\\"'))) == text


@given(st.integers(0, len(TEXT)), st.integers(0, 3000), st.text(max_size=5))
def test_damage_never_crashes_nor_invents_a_job(tmp_path, start, length, junk):
    jobs, _ = read(tmp_path, TEXT[:start] + junk + TEXT[start + length :])
    assert 2 <= len(jobs) <= 5
