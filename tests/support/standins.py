"""Stand-in batch commands that answer from a recording."""

import os
import shlex

import pytest

from gisfarm.runner.replay import Answer, ReplayRunner, parse_exit_code
from tests.support.command import CHECKOUT

RECORDINGS = CHECKOUT / "tests/recordings"


def answers_of(folder, overlay=None):
    """A recording's answers. `overlay` maps command lines to an Answer or another row's file."""
    answers = ReplayRunner(folder).answers
    header, *rows = (
        line.split("\t") for line in (folder / "commands.tsv").read_text().splitlines()
    )
    by_file = {row[0]: dict(zip(header, row)) for row in rows}
    for command, answer in (overlay or {}).items():
        if isinstance(answer, str):
            row = by_file[answer]
            stderr = None if row["stderr_file"] == "-" else folder / row["stderr_file"]
            answer = Answer(folder / answer, stderr, parse_exit_code(row["exit_code"]))
        answers[tuple(shlex.split(command))] = answer
    return answers


def write_standins(folder, answers):
    """Write one script for each program. Each logs its command line to `calls` in the folder."""
    folder.mkdir(exist_ok=True)
    for program in {argv[0] for argv in answers}:
        cases = "".join(
            f"{shlex.quote(' '.join(argv[1:]))}) cat {shlex.quote(str(answer.stdout_file))}; "
            f"cat {shlex.quote(str(answer.stderr_file or os.devnull))} >&2; "
            f"{'exec sleep 600' if answer.exit_code is None else f'exit {answer.exit_code}'};;\n"
            for argv, answer in answers.items()
            if argv[0] == program
        )
        (folder / program).write_text(
            f'#!/bin/sh\necho "{program} $*" >> {shlex.quote(str(folder / "calls"))}\n'
            f'case "$*" in\n{cases}*) echo "not recorded: $*" >&2; exit 127;;\nesac\n'
        )
        (folder / program).chmod(0o755)
    return folder


@pytest.fixture
def standins(tmp_path, monkeypatch):
    """`standins(recording, overlay)` puts a recording's commands on PATH; returns the folder."""

    def install(recording, overlay=None):
        answers = answers_of(RECORDINGS / recording, overlay)
        programs = {argv: answer for argv, answer in answers.items() if argv[0].isalnum()}
        programs = {argv: a for argv, a in programs.items() if argv[0] not in ("cat", "ls")}
        folder = write_standins(tmp_path / "standins", programs)
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        return folder

    return install
