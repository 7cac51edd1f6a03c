"""What is unknown never reaches a reader as an empty list."""

import json

import pytest

from gisfarm.cli import main
from tests.nodes.farm import troubled_snapshot
from tests.support.standins import RECORDINGS
from tests.web.conftest import serve  # noqa: F401
from tests.web.support import entries_of

QUESTIONS = ("reservations", "nodes --state offline wn*", "nodes --gpus")


@pytest.fixture
def assert_unknown(capsys):
    def check(*questions):
        capsys.readouterr()
        for question in questions:
            for form in ("", "--json", "--csv"):
                exit_code = main(f"{question} {form}".split())
                out, err = capsys.readouterr()
                assert (question, form, exit_code, out) == (question, form, 1, "")
                assert "unknown for" in err or "nothing is published" in err

    return check


def assert_the_dashboard_says_so(served):
    for page in ("nodes?state=offline", "reservations"):
        assert " are unknown" in served.get(page)[1]
        assert len(json.loads(served.get(f"api/{page}")[1])["unknown_for"]) == 1


def test_a_farm_that_has_never_answered(directory, configure, assert_unknown, serve):  # noqa: F811
    assert_unknown("nodes", *QUESTIONS)
    configure("jobmanagers: [{provider: slurm, prefix: 'false'}]")
    assert main(["publish"]) == 1
    assert_unknown("nodes", *QUESTIONS)
    assert_the_dashboard_says_so(serve())


def test_a_farm_whose_data_has_expired(directory, assert_unknown, serve):  # noqa: F811
    directory.add(entries_of(troubled_snapshot(age=7200)))
    assert_unknown(*QUESTIONS)
    assert_the_dashboard_says_so(serve())


def test_none_is_told_from_unknown(directory, assert_unknown, capsys):
    assert main(["publish", "--replay", str(RECORDINGS / "htcondor")]) == 0
    assert main(["reservations", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == []
    # This recording lacks pbs_rstat.
    assert main(["publish", "--replay", str(RECORDINGS / "openpbs")]) == 0
    assert_unknown("reservations")
