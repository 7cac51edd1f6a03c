"""A state folder that is full, read-only, damaged or lost."""

import json
import os
import random
import shutil
import subprocess
import time

from tests.support.command import GISFARM, gisfarm, wait_for
from tests.support.published import assert_holds_the_farm, by_name


def publish_under(*prefix):
    done = subprocess.run([*prefix, *GISFARM, "publish"], capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_full(farm, state_dir):
    for _ in range(2):
        farm.churn()
        # No file can grow, temporary ones included.
        done = publish_under("prlimit", "--fsize=0")
        assert (done.returncode, str(state_dir) in done.stderr) == (1, True)
        assert_holds_the_farm(farm.server)


def test_read_only(farm, state_dir):
    bound_by_modes = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    subprocess.run(["chmod", "-R", "u-w", state_dir], check=True)
    for _ in range(2):
        farm.churn()
        done = publish_under(*bound_by_modes)
        assert (done.returncode, str(state_dir) in done.stderr) == (1, True)
        assert_holds_the_farm(farm.server)
    subprocess.run(["chmod", "-R", "u+w", state_dir], check=True)


def test_damaged(farm, state_dir):
    for damage in (
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"1", b"0"),
        lambda data: random.Random(1).randbytes(len(data)),
    ):
        for file in state_dir.rglob("*.json*"):
            file.write_bytes(damage(file.read_bytes()))
        farm.churn()
        with farm.watched():
            assert "the last good data cannot be read" in gisfarm("publish").stderr
        assert_holds_the_farm(farm.server)


def test_a_damaged_history_is_kept_and_loses_nothing_once_restored(farm, state_dir):
    (history,) = state_dir.glob("history*.sqlite*")
    sound = history.read_bytes()
    history.write_bytes(b"noise" * 1000)
    farm.churn()
    later = time.time() + 1
    wait_for(lambda: time.time() > later)
    assert str(history) in gisfarm("publish", expect=1).stderr
    # The stored snapshot is now older than the directory, and must not replace it.
    farm.configure("jobmanagers: [{provider: slurm, prefix: 'false'}]")
    gisfarm("publish", expect=3)
    assert farm.health() == "stale"
    assert sorted(by_name(farm.server.search(), "farmLocalJobID")) == sorted(farm.waiting)
    assert history.read_bytes() == b"noise" * 1000
    history.write_bytes(sound)


def test_lost_while_the_batch_system_is_down(farm, state_dir):
    farm.configure("validity: 1")
    gisfarm("publish")
    expires = time.time() + 1
    shutil.rmtree(state_dir)
    wait_for(lambda: time.time() > expires)
    farm.configure("jobmanagers: [{provider: slurm, prefix: 'false'}]")
    with farm.watched():
        gisfarm("publish", expect=1)
    assert farm.health() == "stale"
    assert len(farm.server.search("(farmQueueStatus=unknown)")) == 7
    nodes = json.loads(gisfarm("nodes", "--json").stdout)
    assert [node["state"] for node in nodes] == ["unknown"] * 4
    assert "works" in gisfarm("reservations").stdout
    assert len(farm.server.search("(objectClass=farmJob)")) == len(farm.waiting)
