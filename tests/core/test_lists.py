"""A command's list of words may stand on both sides of its flags."""

from pathlib import Path

import pytest

from gisfarm.cli import build_parser
from tests.support.command import gisfarm


@pytest.mark.parametrize(
    "line",
    ["a=1 --status X b=2 c=3", "--status X a=1 b=2 c=3", "--job j a=1 --status X b=2 --new c=3"],
)
def test_pairs_of_a_report(line):
    args = build_parser().parse_args(["report", *line.split()])
    assert (args.values, args.status) == (["a=1", "b=2", "c=3"], "X")


@pytest.mark.parametrize("command", ["history import", "events read"])
def test_files(command):
    args = build_parser().parse_args(f"{command} a --cluster c - b -- -d".split())
    assert (args.files, args.cluster) == ([*map(Path, ["a", "-", "b", "-d"])], "c")


def test_an_unknown_flag_is_refused():
    done = gisfarm("report", "a=1", "--status", "X", "--colour", "b=2", expect=2)
    assert done.stderr.endswith("unrecognized arguments: --colour\n")
