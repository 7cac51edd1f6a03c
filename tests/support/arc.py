"""A real ARC 6 compute element on loopback, before a `SlurmLab`. It needs root, as a real one does.

It adds no user and writes nothing in /etc: ann runs as nobody, and all others as games.
"""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.command import free_port, wait_for
from tests.support.grid_credentials import SUBJECTS, GridAuthority, TokenIssuer
from tests.support.slurm import SlurmLab

FQANS = {
    "ann": ("/atlas/Role=production/Capability=NULL", "/atlas/Role=NULL/Capability=NULL"),
    "jose": ("/vo.example.org/Role=NULL/Capability=NULL",),
    "bob": (),
}
TOKEN_SUBJECT = "7dee38a3-6ab8-4fe2-9e4c-58039c21d817"
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_CONF = """\
[common]
hostname=localhost
x509_host_key={pki}/host.key
x509_host_cert={pki}/host.pem
x509_cert_dir={pki}/certs
x509_voms_dir={pki}/vomsdir
[authtokens]
[authgroup:ann]
subject={ann}
[authgroup:everyone]
all=yes
[mapping]
map_to_user=ann nobody:nogroup
map_to_user=everyone games:games
[lrms]
lrms=slurm
slurm_bin_path={folder}/bin
slurm_use_sacct=no
slurm_wakeupperiod=2
[arex]
controldir={folder}/control
sessiondir={folder}/session
tmpdir={folder}/tmp
pidfile={folder}/arex.pid
logfile={folder}/arex.log
joblog={folder}/jobs.log
helperlog={folder}/helper.log
wakeupperiod=5
[arex/ws]
wsurl={url}
pidfile={folder}/ws.pid
logfile={folder}/ws.log
[arex/ws/jobs]
allowaccess=everyone
[infosys]
logfile={folder}/infoprovider.log
[infosys/glue2]
admindomain_name=lab
[infosys/cluster]
[queue:short]
[queue:long]
"""


class ArcLab:
    """`url` is its endpoint, `conf` its arc.conf and `control` its control folder.

    The users are ann and jose (VOMS proxies), bob (a plain proxy), and `token` (of `issuer`).
    """

    def __init__(self, slurm):
        self.slurm, self._cleanup = slurm, contextlib.ExitStack()

    def __enter__(self):
        # Jobs' users must reach it, which they cannot below pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="arc-", dir="/tmp"))
        self._cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.conf, self.control = self.folder / "arc.conf", self.folder / "control"
        self.port = free_port()
        self.url = f"https://localhost:{self.port}/arex"
        try:
            self._write_files()
            self._start_daemons()
        except BaseException as error:
            logs = self.logs()
            self._cleanup.close()
            raise RuntimeError(f"ARC did not start\n{logs}") from error
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def client(self, user, program, *arguments):
        """Run arcsub, arcstat or the like as a grid user, and return its output."""
        pki, home = self.authority, self.folder / "home"
        env = {"PATH": _PATH, "HOME": home, "X509_CERT_DIR": pki.certs, "LC_ALL": "C.UTF-8"}
        if user == "token":
            env["BEARER_TOKEN"] = self.issuer.token(TOKEN_SUBJECT, ["/dune", "/dune/pilots"])
        # ARC 6's client wants a proxy, but does not present it if it has a token.
        proxy = pki.folder / f"{'bob' if user == 'token' else user}.proxy"
        env.update(X509_USER_PROXY=proxy, X509_VOMS_DIR=pki.vomsdir)
        argv = [program, "-z", home / "client.conf", "-j", home / f"{user}.jobs", *arguments]
        done = subprocess.run(argv, env=env, capture_output=True, encoding="utf-8", timeout=120)
        assert done.returncode == 0, f"{done.stdout}{done.stderr}{self.logs()}"
        return done.stdout

    def submit(self, user, description, *where):
        """Return the id that arcsub prints. `where` replaces the options that name this CE."""
        where = where or ("-C", self.url, "-T", "arcrest", "-Q", "NONE")
        output = self.client(user, "arcsub", *where, "-e", description)
        return re.search(r"jobid: (\S+)", output)[1]

    def local_id(self, job_id):
        """Wait until Slurm has the job, and return its id there."""
        file = self.control / f"job.{job_id.rpartition('/')[2]}.local"
        return wait_for(lambda: re.search(r"^localid=(\d+)\n", file.read_text("utf-8"), re.M))[1]

    def wait_until_finished(self, job_id):
        wait_for((self.control / f"finished/job.{job_id.rpartition('/')[2]}.status").exists, 120)

    def logs(self):
        logs = self.folder.glob("*.log")
        return "\n".join(f"{log.name}: {log.read_text(errors='replace')[-1500:]}" for log in logs)

    def _write_files(self):
        folder = self.folder
        for name, mode in {".": 0o755, "bin": 0o755, "home": 0o700, "tmp": 0o1777}.items():
            (folder / name).mkdir(exist_ok=True)
            (folder / name).chmod(mode)
        self.authority = GridAuthority(folder / "pki")
        for user, fqans in FQANS.items():
            self.authority.proxy(user, *fqans)
        self.issuer = TokenIssuer(self.authority)
        self._cleanup.callback(self.issuer.stop)
        # ARC clears the environment before it calls these.
        for name in ("sbatch", "squeue", "scontrol", "sinfo", "scancel", "sacct"):
            command = f'SLURM_CONF={self.slurm.env["SLURM_CONF"]} exec {shutil.which(name)} "$@"'
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{command}\n")
            (folder / "bin" / name).chmod(0o755)
        facts = {"pki": self.authority.folder, "url": self.url, "ann": SUBJECTS["ann"]}
        self.conf.write_text(_CONF.format(folder=folder, **facts))
        (folder / "home/client.conf").write_text("[common]\n")

    def _start_daemons(self):
        self._cleanup.callback(self._stop_daemons)
        self._start("arex")
        wait_for((self.control / "finished").is_dir)
        # Or the next script spends minutes on making its own.
        group = ("-algorithm", "DH", "-pkeyopt", "group:ffdhe2048")
        self.authority.openssl("genpkey", "-genparam", *group, "-out", self.control / "dhparam.pem")
        self._start("arex-ws")
        wait_for((self.control / "info.xml").exists, 120)
        wait_for(self._listens)

    def _start(self, name):
        """ARC's own script would listen on every address, and ask a public server for the time."""
        script = Path(f"/usr/share/arc/arc-{name}-start").read_text()
        loopback = "<tcp:Interface>127.0.0.1</tcp:Interface><tcp:Version>4</tcp:Version>"
        script = script.replace("<tcp:Listen>", f"<tcp:Listen>{loopback}")
        script = script.replace("\nvalidate >>", "\ntrue >>")
        vomsdir = f"<VOMSDir>{self.authority.vomsdir}</VOMSDir>"
        script = script.replace("<VOMSProcessing>", f"{vomsdir}<VOMSProcessing>")
        (self.folder / f"{name}-start").write_text(script)
        env = {"PATH": _PATH, "ARC_CONFIG": self.conf}
        # It looks for an issuer's authority in this one place, so it gets its own view of that.
        start = f"mount --bind pki/certs /etc/grid-security/certificates && exec bash {name}-start"
        with (self.folder / "start.log").open("ab") as log:
            subprocess.run(
                ["unshare", "--mount", "sh", "-c", start],
                cwd=self.folder,
                env={**env, **self.slurm.env, "TMPDIR": self.folder / "tmp"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                check=True,
            )

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _stop_daemons(self):
        for file in self.folder.glob("*.pid"):
            with contextlib.suppress(psutil.NoSuchProcess, ValueError):
                daemon = psutil.Process(int(file.read_text()))
                if daemon.name() == "arched":
                    daemon.suspend()
                    for process in (*daemon.children(recursive=True), daemon):
                        with contextlib.suppress(psutil.NoSuchProcess):
                            process.kill()


def require_root():
    if os.geteuid():
        pytest.skip("a gateway runs jobs as other users, which needs root")


@pytest.fixture(scope="module")
def arc_lab():
    """An ARC with its own empty Slurm, for all tests of a module."""
    require_root()
    with SlurmLab() as slurm, ArcLab(slurm) as lab:
        yield lab


@pytest.fixture
def arc(arc_lab, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", arc_lab.slurm.env["SLURM_CONF"])
    return arc_lab
