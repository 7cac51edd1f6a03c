import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.command import CHECKOUT


def run(*argv, expect=0, **options):
    done = subprocess.run(
        list(map(str, argv)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        **options,
    )
    assert expect in (None, done.returncode), done.stdout + done.stderr
    return done.stdout + done.stderr


class Root:
    """A Debian 13 with no init. It shares /tmp, the checkout and loopback with this machine."""

    def __init__(self, path):
        self.path = path

    def __truediv__(self, name):
        return self.path / name.lstrip("/")

    def run(self, *argv, packages="", expect=0):
        clean = ("env", "-i", "PATH=/usr/sbin:/usr/bin", "LANG=C.UTF-8") if argv else ()
        command = (CHECKOUT / "bin/debian-root", "trixie", packages, *clean, *argv)
        return run(*command, expect=expect, env={**os.environ, "DEBIAN_ROOT": str(self.path)})

    def offline(self, *argv):
        return self.run("unshare", "--net", *argv)

    def gisfarm(self, *words, expect=0):
        """As the service user, from a folder that it may not enter, as an admin would."""
        as_user = ("env", "-C", "/root", "runuser", "-u", "gisfarm", "--")
        return self.run(*as_user, "gisfarm", *words, expect=expect)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(OSError):
                found += [process] if self.path.samefile(f"/proc/{process.pid}/root") else []
        return found

    def enabled_units(self):
        return sorted((self / "etc/systemd").rglob("gisfarm*"))


@pytest.fixture(scope="session")
def memory(tmp_path_factory):
    """A folder for the roots. On a disk, deleting one takes longer than its test."""
    if os.geteuid():
        pytest.skip("installing a package needs root")
    folder = tmp_path_factory.mktemp("roots")
    run("mount", "-t", "tmpfs", "roots", folder)
    yield folder
    run("umount", "--lazy", folder)


@pytest.fixture(scope="session")
def built(memory):
    """The folder with both packages, and a root to copy. $DIST may name packages that exist."""
    dist = Path(os.environ.get("DIST") or memory / "dist").absolute()
    template = Root(memory / "template")
    with ThreadPoolExecutor() as pool:
        made = pool.submit(template.run, packages="python3 tzdata ldap-utils slapd glue-schema rpm")
        if not dist.exists():
            run(CHECKOUT / "bin/package", env={**os.environ, "DIST": str(dist)})
        made.result()
    return dist, template


@pytest.fixture
def deb(built):
    return next(built[0].glob("gisfarm_*.deb"))


@pytest.fixture
def rpm(built):
    return next(built[0].glob("gisfarm-*.rpm"))


@pytest.fixture
def root(built, memory):
    root = Root(memory / "root")
    run("cp", "-a", built[1].path, root.path)
    yield root
    for process in root.processes():
        process.kill()
    shutil.rmtree(root.path)


@pytest.fixture
def python39():
    """The folder that a Python 3.9 is installed in."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in filter(
        None, [shutil.which("python3.9"), *pyenv.glob("versions/3.9.*/bin/python")]
    ):
        done = subprocess.run(
            [python, "-c", "import sys; print(sys.base_prefix)"], capture_output=True, text=True
        )
        if not done.returncode:
            return Path(done.stdout.strip())
    return (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Python 3.9 here")
