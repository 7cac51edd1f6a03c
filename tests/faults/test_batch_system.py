"""Batch commands that misbehave."""

import os
import shutil
import subprocess

import psutil
import pytest

from tests.support.command import GISFARM, gisfarm, wait_for
from tests.support.published import comparable

# By what the admin must be told, a script that stands before the real command, "$real".
MISBEHAVIOURS = {
    "hangs": ("sleep 600", "no full answer within 3 s"),
    "dies half way": ('"$real" "$@" | head -c 700; kill -9 $$', "killed by signal 9"),
    "stops half way": ('"$real" "$@" | head -c 700', ""),
    "floods": ("exec yes", ""),
    "prints an error and exits 0": ("echo 'error: Socket timed out' >&2", "Socket timed out"),
    "complains and exits 0": ("echo 'Protocol version does not match' >&2", ""),
    "prints garbage": ("echo '<html>Maintenance</html>'", ""),
}


@pytest.mark.parametrize("program", ["squeue", "scontrol"])
def test_the_last_good_entries_stay(farm, program, tmp_path):
    def entries():
        return comparable(farm.server.search("(!(objectClass=farmJobManager))"))

    before = entries()
    farm.churn()
    farm.configure("jobmanagers: [{timeout: 3, max_output: 5}]")
    with farm.watched():
        for name, (script, message) in MISBEHAVIOURS.items():
            (tmp_path / program).write_text(f"#!/bin/sh\nreal={shutil.which(program)}\n{script}\n")
            (tmp_path / program).chmod(0o755)
            done = gisfarm("publish", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, expect=None)
            assert (name, done.returncode, farm.health()) == (name, 3, "stale")
            assert f"`{program}" in done.stderr
            assert message in done.stderr
            assert entries() == before
    assert gisfarm("history", "export", "--format", "json").stdout.split() in (["[]"], ["[", "]"])


def test_commands_that_vanish_are_a_failure_once_the_system_has_been_published(farm, tmp_path):
    done = gisfarm("publish", env={"PATH": str(tmp_path)}, expect=3)
    assert "cannot be run" in done.stderr
    assert farm.health() == "stale"


def test_a_silent_squeue_is_no_empty_farm_while_nodes_are_busy(slurm, tmp_path):
    (tmp_path / "squeue").symlink_to(shutil.which("true"))
    done = gisfarm("ldif", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, expect=1)
    assert "lists no job, although nodes have CPUs allocated" in done.stderr


def test_a_run_that_is_told_to_stop_leaves_no_command_behind(slurm, configure, tmp_path):
    configure("jobmanagers: [{provider: slurm}]")
    (tmp_path / "squeue").write_text(f"#!/bin/sh\necho $$ > {tmp_path}/pid\nexec sleep 600")
    (tmp_path / "squeue").chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with subprocess.Popen([*GISFARM, "publish"], env=env) as run:
        pid = wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        run.terminate()
    assert run.returncode == 143
    assert not psutil.pid_exists(int(pid))
