"""Batch commands that misbehave."""

import os
import shutil
import subprocess

import psutil

from tests.faults.conftest import ROUNDS, CondorFarm, GridEngineFarm, SlurmFarm
from tests.support.command import GISFARM, gisfarm, wait_for

# By what the admin must be told, a script that stands before the real command, "$real".
MISBEHAVIOURS = {
    "hangs": ("sleep 600", "no full answer within 3 s"),
    "dies half way": ('"$real" "$@" | head -c 150; kill -9 $$', "killed by signal 9"),
    "stops half way": ('"$real" "$@" | head -c 150', ""),
    "floods": ("exec yes", ""),
    "prints an error and exits 0": ("echo 'error: Socket timed out' >&2", "Socket timed out"),
    "complains and exits 0": ("echo 'Protocol version does not match' >&2", ""),
    "prints garbage": ("echo '<html>Maintenance</html>'", ""),
}
# Each command, as its program and a pattern for its arguments.
COMMANDS = {
    SlurmFarm: [("squeue", "*"), ("scontrol", "*"), ("scontrol", "*show?node")],
    CondorFarm: [("condor_q", "*"), ("condor_status", "*"), ("condor_status", "-constraint*")],
    GridEngineFarm: [("qstat", "*prs*"), ("qconf", "*"), ("qconf", "-se*"), ("qstat", "*-j*")],
}
RESERVATIONS = {SlurmFarm: ("scontrol", "*reservation"), GridEngineFarm: ("qrstat", "*")}


def publish_with(farm, command, name, folder):
    """Publish while one command misbehaves. The run must name it, and exit with 3."""
    (program, pattern), (script, message) = command, MISBEHAVIOURS[name]
    timeout = 3 if name == "hangs" else 60
    farm.configure(f"jobmanagers: [{{timeout: {timeout}, max_output: 5}}]")
    stand_in = folder / program
    stand_in.write_text(
        f"#!/bin/sh\nreal={shutil.which(program)}\n"
        f'case "$*" in {pattern}) {script};; *) exec "$real" "$@";; esac\n'
    )
    stand_in.chmod(0o755)
    done = gisfarm("publish", env={"PATH": f"{folder}:{os.environ['PATH']}"}, expect=None)
    stand_in.unlink()
    assert (command, name, done.returncode) == (command, name, 3), done.stderr
    assert f"`{program}" in done.stderr, (command, name)
    assert message in done.stderr, (command, name)


def test_the_last_good_entries_stay(any_farm, tmp_path):
    """The commands take turns at the misbehaviours. At full length, each has them all."""
    farm, commands = any_farm, COMMANDS[type(any_farm)]
    before = farm.entries()
    farm.churn()
    with farm.watched():
        for turn in range(len(commands) if ROUNDS > 5 else 1):
            for at, name in enumerate(MISBEHAVIOURS, turn):
                publish_with(farm, commands[at % len(commands)], name, tmp_path)
                assert (name, farm.health()) == (name, "stale")
                assert farm.entries() == before
    assert farm.outcomes() == farm.earlier

    # Without its reservations, the rest of the farm is published.
    if command := RESERVATIONS.get(type(farm)):
        reservations = "(objectClass=farmReservation)"
        before = farm.entries(reservations)
        for name in MISBEHAVIOURS if ROUNDS > 5 else ["complains and exits 0"]:
            publish_with(farm, command, name, tmp_path)
            assert (name, farm.health()) == (name, "degraded")
            assert farm.entries(reservations) == before != {}
            assert farm.entries(f"(farmLocalJobID={farm.waiting[-1]})")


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
