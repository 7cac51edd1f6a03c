"""Runs gisfarm as a user would."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
GISFARM = [sys.executable, "-m", "gisfarm"]


def gisfarm(*args, expect=0, env=None, input=None, timeout=180):
    """Run one command; check its exit code (None: any) and that it shows no traceback."""
    done = subprocess.run(
        [*GISFARM, *map(str, args)],
        env={**os.environ, **(env or {})},
        input=input,
        stdin=subprocess.DEVNULL if input is None else None,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert expect in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
    return done


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Write the configuration that later commands of the test use."""

    def write(text):
        file = tmp_path / "gisfarm.yaml"
        file.write_text(text, encoding="utf-8")
        monkeypatch.setenv("GISFARM_CONFIG", str(file))
        return file

    return write


def public(path):
    """A file of other people's recordings, which may not be committed. Skips without them."""
    folder = CHECKOUT.parent / "shared/public"
    if not folder.is_dir():
        pytest.skip("needs third-party samples in ../shared/public, which are not distributed")
    return folder / path


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    """Return the first true value of `condition()`. The limit only guards against a hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.05)
    return value
