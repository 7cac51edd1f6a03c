"""Runs that are killed, that overlap, or that start in odd surroundings."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from gisfarm.state import locked
from tests.faults.conftest import ROUNDS, SlurmFarm
from tests.support.command import GISFARM, free_port, gisfarm
from tests.support.published import comparable, printed, stamps

DAY = 86400


def publish_at(offset_seconds, **env):
    """Publish with this process's clock alone moved; Slurm's credentials need the true one."""
    program = (
        f"import sys, time; true = time.time; time.time = lambda: true() + {offset_seconds}\n"
        "from gisfarm.cli import main; sys.exit(main(['publish']))"
    )
    return subprocess.run([sys.executable, "-c", program], env={**os.environ, **env}).returncode


def test_killed_at_random_moments(any_farm):
    farm = any_farm
    rounds = ROUNDS if isinstance(farm, SlurmFarm) else ROUNDS // 4
    farm.churn()
    began = time.monotonic()
    gisfarm("publish")
    duration, moments, killed = time.monotonic() - began, random.Random(1), 0
    with farm.watched():
        while killed < rounds:
            farm.churn()
            with subprocess.Popen([*GISFARM, "publish"]) as run:
                # Most of the writing is in the second half.
                time.sleep(duration * moments.random() ** 0.5)
                run.kill()
            killed += run.returncode == -9
            duration *= 1.02 if run.returncode == -9 else 0.9
            farm.churn(2)
            farm.assert_one_run_mends_it()


def test_killed_between_any_two_writes(farm):
    """Random moments seldom fall into the writing, so these are aimed at it."""
    program = (
        "import os, sys; from gisfarm.directory import client; from gisfarm.cli import main\n"
        "client.BATCH_CHANGES = 12; apply = client.Writer.apply\n"
        "def dying(self, changes):\n"
        "    for count, done in enumerate(apply(self, changes), 1):\n"
        "        if count == int(sys.argv[1]): os.kill(os.getpid(), 9)\n"
        "        yield done\n"
        "client.Writer.apply = dying; main(['publish'])"
    )
    for batches in "123":
        farm.assert_one_run_mends_it()
        farm.churn(12)
        assert subprocess.run([sys.executable, "-c", program, batches]).returncode == -9


def test_a_run_that_overlaps_another_is_skipped(farm, state_dir):
    farm.churn()
    before = stamps(farm.server)
    with locked(state_dir / "publish.lock"):
        assert "another publish is still running" in gisfarm("publish", expect=1).stderr
    assert stamps(farm.server) == before


def test_ten_runs_at_once(farm):
    farm.churn()
    with farm.watched():
        runs = [
            subprocess.Popen([*GISFARM, "publish"], stderr=subprocess.PIPE, text=True)
            for _ in range(10)
        ]
        results = [(run.communicate()[1], run.returncode) for run in runs]
    assert ("", 0) in results
    assert all(
        result == ("", 0) or (result[1], "skipped" in result[0]) == (1, True) for result in results
    )


def test_readers_throughout_runs_with_churn(farm):
    with farm.watched(readers=20):
        for _ in range(ROUNDS):
            farm.churn(4)
            gisfarm("publish")


def test_two_front_ends_of_one_site(slurm, site_server, tmp_path):
    server = site_server()
    front_ends = []
    for host in ("ce1", "ce2"):
        (tmp_path / f"{host}.yaml").write_text(f"{server.ldap_settings()}site: S\nhost: {host}")
        paths = {"GISFARM_CONFIG": f"{tmp_path / host}.yaml", "GISFARM_STATE_DIR": tmp_path / host}
        front_ends.append({**os.environ, **paths})
    for options in ([], ["--verify"]):
        runs = [subprocess.Popen([*GISFARM, "publish", *options], env=env) for env in front_ends]
        assert [run.wait() for run in runs] == [0, 0]
    both = [entry for env in front_ends for entry in printed(env=env)]
    assert comparable(server.search()) == comparable(both)


@pytest.mark.parametrize("offset", [400 * DAY, -400 * DAY])
def test_a_clock_that_jumps_and_comes_back(farm, offset):
    with farm.watched():
        farm.churn()
        assert publish_at(offset) == 0
        farm.churn()


def test_a_change_of_daylight_saving_time_rewrites_no_job(farm):
    def job_stamps():
        return {dn: stamp for dn, stamp in stamps(farm.server).items() if "JobID" in dn}

    before = job_stamps()
    for zone in ("CET-1", "CEST-2"):
        gisfarm("publish", "--verify", env={"TZ": zone})
    assert job_stamps() == before


def test_cron_as_an_unprivileged_user_in_the_c_locale(slurm):
    """`init` runs in the admin's shell; all else gets only what cron gives."""
    with tempfile.TemporaryDirectory() as home:
        config = Path(home, ".config/gisfarm/gisfarm.yaml")
        gisfarm("init", config)
        as_user = []
        if os.getuid() == 0:
            subprocess.run(["chown", "-R", "65534", home], check=True)
            # It may read everything, since the checkout and Python may be in root's home.
            as_user = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]
            as_user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]

        def cron(*words):
            env = {"HOME": home, "PATH": "/usr/bin:/bin", "LC_ALL": "C", "PYTHONUTF8": "0"}
            done = subprocess.run(
                [*as_user, *GISFARM, *words], env=env, cwd=home, capture_output=True
            )
            assert (done.returncode, done.stderr) == (0, b"")
            return done.stdout

        cron("directory", "start", "--port", str(free_port()))
        try:
            assert cron("publish") == b""
            assert cron("publish", "--dry-run", "--verify").count(b"changetype: add") == 0
            assert slurm.ids["held"].encode() in cron("jobs", "--state", "held")
        finally:
            cron("directory", "stop")
        state = Path(home, ".local/state/gisfarm")
        files = [path for path in (state, *state.rglob("*")) if not path.is_symlink()]
        assert [path for path in files if path.stat().st_mode & 0o077] == []
