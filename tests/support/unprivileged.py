"""Runs gisfarm as a user with no rights, and its helper as root."""

import grp
import os
import pwd
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.arc import require_root
from tests.support.command import CHECKOUT, GISFARM, free_port

HELPER = [sys.executable, "-m", "gisfarm.gateway_helper"]


class Publisher:
    """The user `daemon`, with its own settings, state folder and private directory."""

    def __init__(self, folder):
        self._user = pwd.getpwnam("daemon")
        self.folder, self.home, self.handover = folder, folder / "home", folder / "handover"
        folder.chmod(0o755)
        self.home.mkdir()
        os.chown(self.home, self._user.pw_uid, self._user.pw_gid)
        self.configure("")

    def configure(self, grid):
        """`grid` has the settings of that section, as YAML without the braces."""
        text = f"site: LAB\ngrid: {{handover_dir: {self.handover}, {grid}}}\n"
        (self.home / "gisfarm.yaml").write_text(text, "utf-8")

    def start_directory(self):
        self.gisfarm("directory", "start", "--port", free_port())

    def helper(self, *arguments):
        """The command line, for root to run."""
        group = grp.getgrgid(self._user.pw_gid).gr_name
        return [*HELPER, "--for", group, "--into", str(self.handover), *map(str, arguments)]

    def gisfarm(self, *arguments, expect=0):
        own = {"HOME": self.home, "GISFARM_CONFIG": self.home / "gisfarm.yaml"}
        own.update(GISFARM_STATE_DIR=self.home / "state", PYTHONPATH=CHECKOUT)
        ids = (f"--reuid={self._user.pw_uid}", f"--regid={self._user.pw_gid}", "--clear-groups")
        command = shlex.join(["exec", "setpriv", *ids, *GISFARM, *map(str, arguments)])
        done = subprocess.run(
            ["unshare", "--mount", "sh", "-ec", "\n".join([*self._mounts(), command])],
            cwd=self.home,
            env={**os.environ, **own},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=180,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert expect in (None, done.returncode), f"{done.returncode}: {done.stdout}{done.stderr}"
        return done

    def _mounts(self):
        """Python or the checkout may be in a closed folder, such as root's home.

        The command's own view then has an open one in its place, with those alone in it.
        """
        needed = {sys.base_prefix, sys.prefix, CHECKOUT, *filter(None, sys.path)}
        needed = sorted({Path(one).resolve() for one in needed if Path(one).is_dir()})
        closed, keep, restore = set(), [], []
        for number, path in enumerate(needed):
            above = [one for one in reversed(path.parents) if not one.stat().st_mode & 0o001]
            if above and not set(path.parents).intersection(needed):
                closed.add(above[0])
                (aside := self.folder / f"aside{number}").mkdir(exist_ok=True)
                keep.append(["mount", "--rbind", path, aside])
                restore += [["mkdir", "-p", path], ["mount", "--rbind", aside, path]]
        cover = [["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", one] for one in closed]
        return [shlex.join(map(str, words)) for words in (*keep, *cover, *restore)]


@pytest.fixture
def publisher():
    require_root()
    made = Publisher(Path(tempfile.mkdtemp(prefix="publisher-", dir="/tmp")))
    yield made
    made.gisfarm("directory", "stop", expect=None)
    shutil.rmtree(made.folder)
