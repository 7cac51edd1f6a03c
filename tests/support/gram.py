"""A real Globus GRAM 5, with its own Slurm. It needs root.

GRAM cannot be told to listen on loopback, so the whole test runs in a network that has nothing
else. The gatekeeper has its own view of /etc, and all that it starts ends with it.
"""

import contextlib
import ctypes
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.arc import require_root
from tests.support.command import wait_for
from tests.support.grid_credentials import HOST_SUBJECT, SUBJECTS, GridAuthority
from tests.support.slurm import SlurmLab

ACCOUNTS = {"ann": "nobody", "bob": "nobody", "jose": "games"}
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_PORT = 2119
_CLONE_NEWNET = 0x40000000
_JOB_MANAGER_CONF = """\
-globus-toolkit-version 6.2
-log-pattern {folder}/log/gram_$(LOGNAME).log
-state-file-dir {folder}/state
-x509-cert-dir {folder}/pki/certs
-globus-gatekeeper-host localhost
-globus-gatekeeper-port {port}
-globus-gatekeeper-subject "{subject}"
"""
# The job manager wants users with homes, and drops SLURM_CONF.
_GATEKEEPER = """\
mount --bind passwd /etc/passwd
mount --bind slurm /etc/slurm
globus-gatekeeper -p {port} -pidfile $PWD/gatekeeper.pid -l $PWD/log/gatekeeper.log \\
    -grid_services $PWD/services -gridmap $PWD/grid-mapfile -x509_cert_dir $PWD/pki/certs \\
    -x509_user_cert $PWD/pki/host.pem -x509_user_key $PWD/pki/host.key
sleep infinity
"""


class GramLab:
    """`state` is the folder of its state files, and `log` the gatekeeper's log."""

    def __init__(self, slurm):
        self.slurm, self._cleanup = slurm, contextlib.ExitStack()
        self.contact = f"localhost:{_PORT}/jobmanager-slurm:{HOST_SUBJECT}"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="gram-", dir="/tmp"))
        self._cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.state, self.log = self.folder / "state", self.folder / "log/gatekeeper.log"
        try:
            self._write_files()
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def submit(self, user, rsl):
        """Return the job's contact, which its owner holds."""
        done = self._globusrun(user, "-q", "-b", "-r", self.contact, rsl)
        assert done.returncode == 0, f"{done.stderr}{self.log.read_text()[-1500:]}"
        return done.stdout.strip()

    def _globusrun(self, user, *arguments):
        env = {"PATH": _PATH, "GLOBUS_HOSTNAME": "localhost", "HOME": self.folder}
        env.update(X509_CERT_DIR=self.folder / "pki/certs", X509_USER_PROXY=self._proxies[user])
        argv = ["globusrun", *arguments]
        return subprocess.run(argv, env=env, capture_output=True, encoding="utf-8", timeout=120)

    def _write_files(self):
        folder = self.folder
        modes = {".": 0o755, "services": 0o755, "slurm": 0o755, "state": 0o1777, "log": 0o1777}
        for name, mode in modes.items():
            (folder / name).mkdir(exist_ok=True)
            (folder / name).chmod(mode)
        authority = GridAuthority(folder / "pki")
        self._proxies = {user: authority.proxy(user) for user in ACCOUNTS}
        users = []
        for user in pwd.getpwall():
            if user.pw_name in ACCOUNTS.values():
                (home := folder / user.pw_name).mkdir()
                os.chown(home, user.pw_uid, user.pw_gid)
                user = (*user[:5], home, "/bin/sh")
            users.append(":".join(map(str, user)) + "\n")
        (folder / "passwd").write_text("".join(users))
        mapped = "".join(f'"{SUBJECTS[user]}" {ACCOUNTS[user]}\n' for user in ACCOUNTS)
        (folder / "grid-mapfile").write_text(mapped.replace("é", r"\xC3\xA9"))
        conf = _JOB_MANAGER_CONF.format(folder=folder, port=_PORT, subject=HOST_SUBJECT)
        (folder / "job-manager.conf").write_text(conf)
        (folder / "services/jobmanager-slurm").write_text(
            "stderr_log,local_cred - /usr/sbin/globus-job-manager globus-job-manager"
            f" -conf {folder}/job-manager.conf -type slurm\n"
        )
        (folder / "slurm/slurm.conf").symlink_to(self.slurm.env["SLURM_CONF"])

    def _start(self):
        apart = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
        gatekeeper = subprocess.Popen(
            [*apart, "sh", "-ec", _GATEKEEPER.format(port=_PORT)],
            cwd=self.folder,
            env={"PATH": _PATH, "GLOBUS_HOSTNAME": "localhost"},
            stdin=subprocess.DEVNULL,
        )
        self._cleanup.callback(gatekeeper.wait)
        self._cleanup.callback(gatekeeper.kill)

        def answers():
            assert gatekeeper.poll() is None, "the gatekeeper has exited"
            return self._globusrun("ann", "-a", "-r", self.contact).returncode == 0

        wait_for(answers)


@contextlib.contextmanager
def _loopback_alone():
    """Give this thread, and what it starts, a network of its own."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open("rb") as usual:
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            # The resolver takes a machine that has only 127.0.0.1 for one without IPv4.
            for command in ("link set lo up", "addr add 127.0.0.2/8 dev lo"):
                subprocess.run(["ip", *command.split()], env={"PATH": _PATH}, check=True)
            yield
        finally:
            assert libc.setns(usual.fileno(), _CLONE_NEWNET) == 0


@pytest.fixture
def gram(monkeypatch):
    require_root()
    with _loopback_alone(), SlurmLab() as slurm, GramLab(slurm) as lab:
        monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
        yield lab
