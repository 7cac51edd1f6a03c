"""A real, private Slurm on loopback. It needs no root; `slurm.conf` has its nodes and queues."""

import grp
import os
import pwd
import random
import re
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import pytest

from tests.support.command import wait_for

NODES = ("n1", "n2", "n3", "gpu1")
_REPEATED_KEYS = {"NodeName", "PartitionName"}
_HERE = Path(__file__).parent
_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"

# By job name, the options of sbatch.
RUNNING_SAMPLES = {
    "run-short": "-p short -w n1 -c 4 --comment=gsiftp://ce.example.org:2811/jobs/abc",
    "run-short2": "-p short -w n2 -c 4",
    "run-two-nodes": "-p long -N 2 -n 4 -w n[1-2] -t 2-00:00:00",
    "run-gpu": "-p gpu --gres=gpu:1 -c 2",
    "run-hidden": "-p secret",
}
PENDING_SAMPLES = {
    "held": "-H",
    "dependent": "-d afterok:1",
    "begin-later": "-b now+1day",
    "in-down-partition": "-p maint",
    "pending-hidden": "-p secret -c 16",
    "two-partitions": "-p short,long -c 16",
    "array": "-c 16 -a 1-99:2%4",
    "needs-drained-node": "-p long -c 32",
    "over-time-limit": "-p short -t 3:00:00",
}
# Held jobs: by name, the comment.
AWKWARD_SAMPLES = {
    "pipe|in|name": "a|b",
    "line1\n999|short|RUNNING|forged": "c1\nJobId=998 JobName=forged",
    "quo\"te's \\ JobState=RUNNING": '/DC=org/O=Grid, Inc./CN=A "B" C+D',
    "Ünïcødé-作业-🚀": "/CN=José Müller",
    os.fsdecode(b"latin1-\xe9\xff"): "ctl-\x1f-\x1e-\t-\r-end",
    "long" * 75: "",
}

_SLURMDBD_CONF = """\
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoInAddrAny
DbdHost={host}
DbdAddr=127.0.0.1
DbdPort={ports[slurmdbd]}
SlurmUser={user}
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={ports[database]}
StorageUser=slurm
"""
_ACCOUNTING_CONF = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={ports[slurmdbd]}
AccountingStoragePass={folder}/munge.sock
AccountingStorageTRES=gres/gpu
"""


class SlurmLab:
    """Use as `with SlurmLab() as lab`, or by `start` and `stop`.

    `samples` submits the sample jobs, drains n3 and cancels one job; `ids` then has their ids by
    name. `accounting` adds slurmdbd and MariaDB. `conf` and `slurmdbd_conf` have more lines for
    slurm.conf and slurmdbd.conf.
    """

    def __init__(self, *, samples=False, accounting=False, conf="", slurmdbd_conf=""):
        self._samples, self._accounting, self._conf = samples, accounting, conf
        self._slurmdbd_conf = slurmdbd_conf
        self._daemons = {}
        self.ids = {}
        self.user = pwd.getpwuid(os.getuid()).pw_name
        self.group = grp.getgrgid(os.getgid()).gr_name

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        # Short, since it holds sockets; and munged refuses one below a folder of mode 0700.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        self.folder.chmod(0o755)
        # What a command needs, on top of its usual environment, to reach this Slurm.
        self.env = {"SLURM_CONF": str(self.folder / "slurm.conf")}
        try:
            self._write_files()
            self._start_daemons()
            if self._samples:
                self._submit_samples()
        except BaseException as error:
            logs = [f"{log.name}: {log.read_text()[-800:]}" for log in self.folder.glob("*.log")]
            self.stop()
            raise RuntimeError("\n".join(["Slurm did not start", *logs])) from error
        return self

    def stop(self):
        """End the jobs and the daemons, and remove the folder."""
        try:
            if "n1" in self._daemons:
                self._end_running_jobs()
        finally:
            for name in reversed(list(self._daemons)):
                self.stop_daemon(name, kill=True)
            shutil.rmtree(self.folder, ignore_errors=True)

    @cached_property
    def version(self):
        """Such as (22, 5)."""
        return tuple(map(int, re.findall(r"\d+", self.run("slurmd", "-V"))[:2]))

    def run(self, *argv, check=True):
        """Run any Slurm command against this Slurm, and return its standard output."""
        done = subprocess.run(
            list(map(str, argv)),
            env={"PATH": _PATH, **self.env},
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=900,
        )
        assert not (check and done.returncode), f"{argv}: {done.stderr or done.stdout[-800:]}"
        return done.stdout.decode(errors="replace")

    def submit(self, *options, command="exec /bin/sleep 3600"):
        """Submit a job with these options of sbatch, and return its id."""
        usual = ("--parsable", "-o", "/dev/null", "--export=NONE", "-J", "job")
        return self.run("sbatch", *usual, "--wrap", command, *options).strip()

    def state_of(self, job_id):
        """Slurm's own word, such as RUNNING or COMPLETED."""
        return self.run("squeue", "-ah", "-t", "all", "-j", job_id, "-o", "%T").strip()

    def job_ids(self):
        """Of all jobs and array tasks. `squeue -r` omits the last of the sample array, 1-99:2."""
        omitted = [f"{self.ids['array']}_99"] if self._samples else []
        return sorted({*self.run("squeue", "-ahr", "-o", "%i").split(), *omitted})

    def wait_for_state(self, job_id, state):
        wait_for(lambda: self.state_of(job_id) == state)

    def load(self, count):
        """Submit many distinct jobs of 16 CPUs, of which at most four can run; return their ids."""
        loader = self.folder / "load"
        if not loader.exists() and shutil.which("cc"):
            self.run("cc", "-o", loader, _HERE / "slurm_load.c", "-lslurm", check=False)
        with ThreadPoolExecutor(2) as pool:
            if not loader.exists():
                options = [("-p", "long", "-c", 16, "-J", f"bulk-{n}") for n in range(count)]
                return list(pool.map(lambda words: self.submit(*words), options))
            halves = (count // 2, count - count // 2)
            return "".join(pool.map(lambda n: self.run(loader, n, self.folder), halves)).split()

    def stop_controller(self):
        self.stop_daemon("controller")

    def start_controller(self):
        self._launch("controller", "slurmctld", "-D")
        self._wait_for_port("controller")
        self.run("sinfo")

    def wait_for_nodes(self):
        """Until all are idle, and have told the controller what they are."""
        nodes = ("scontrol", "-ao", "show", "node", ",".join(NODES))
        wait_for(lambda: len(re.findall(r" Arch=.* State=IDLE ", self.run(*nodes))) == len(NODES))

    def stop_daemon(self, name, *, kill=False):
        """Stop `controller`, `slurmdbd` or a node's slurmd."""
        daemon = self._daemons.pop(name)
        daemon.kill() if kill else daemon.terminate()
        daemon.wait()

    def _write_files(self):
        self._ports = _free_ports("controller", "slurmdbd", "database", *NODES)
        conf = (_HERE / "slurm.conf").read_text() + (_ACCOUNTING_CONF if self._accounting else "")
        replaced = {line.partition("=")[0] for line in self._conf.splitlines()} - _REPEATED_KEYS
        lines = conf.splitlines(keepends=True)
        conf = "".join(line for line in lines if line.partition("=")[0] not in replaced)
        host = socket.gethostname().partition(".")[0]
        facts = {"user": self.user, "group": self.group, "host": host, "ports": self._ports}
        for name, mode, text in (
            ("slurm.conf", 0o644, f"{conf}{self._conf}\n"),
            ("slurmdbd.conf", 0o600, f"{_SLURMDBD_CONF}{self._slurmdbd_conf}\n"),
            ("gres.conf", 0o644, "NodeName=gpu1 Name=gpu Type=a100 File=/dev/tty[0-1]\n"),
            ("plugstack.conf", 0o644, ""),
            ("munge.key", 0o600, os.urandom(64).hex()),
        ):
            (self.folder / name).write_text(text.format(folder=self.folder, **facts))
            (self.folder / name).chmod(mode)
        # Newer releases want control groups unless told otherwise; 22.05 does not know the word.
        if self.version >= (24,):
            (self.folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        for name in ("state", "spool", "database"):
            (self.folder / name).mkdir()

    def _start_daemons(self):
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={self.folder}/munge.{end}" for option, end in files.items()]
        self._launch("munged", "munged", "--foreground", *options)
        wait_for((self.folder / "munge.sock").exists)
        if self._accounting:
            self._start_accounting()
        self.start_controller()
        for node in NODES:
            self._launch(node, "slurmd", "-D", "-N", node)
        self.wait_for_nodes()

    def _start_accounting(self):
        options = (
            *("--no-defaults", f"--user={self.user}", f"--datadir={self.folder}/database"),
            *("--innodb-flush-method=nosync", "--innodb-log-file-size=8M", "--skip-sync-frm"),
            "--debug-no-sync",
        )
        # slurmdbd needs the system tables for its stored procedures.
        self.run("mariadb-install-db", *options, "--skip-test-db", "--skip-name-resolve")
        # slurmdbd would make its database after a failed connection, which leaves the client
        # library of MariaDB 11.8.9 with a limit of no columns.
        (self.folder / "database/slurm_acct_db").mkdir()
        self._launch(
            "database",
            *("mariadbd", *options, "--skip-grant-tables", f"--socket={self.folder}/database.sock"),
            *("--bind-address=127.0.0.1", f"--port={self._ports['database']}"),
        )
        self._wait_for_port("database")
        self._launch("slurmdbd", "slurmdbd", "-D")
        self._wait_for_port("slurmdbd")
        self.run("sacctmgr", "-i", "add", "cluster", "lab")

    def _launch(self, name, *argv):
        with (self.folder / f"{name}.log").open("ab") as log:
            self._daemons[name] = subprocess.Popen(
                argv,
                env={"PATH": _PATH, **self.env},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _wait_for_port(self, name):
        def listens():
            assert self._daemons[name].poll() is None, f"{name} has exited"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._ports[name])) == 0

        wait_for(listens)

    def _submit_samples(self):
        for name, options in RUNNING_SAMPLES.items():
            self.ids[name] = self.submit("-J", name, *options.split())
        wait_for(lambda: len(self._jobs_in("RUNNING")) == len(RUNNING_SAMPLES))
        self.run("scontrol", "update", "NodeName=n3", "State=DRAIN", 'Reason=disk | "bad"')
        for name, options in PENDING_SAMPLES.items():
            self.ids[name] = self.submit("-J", name, *options.split())
        for name, comment in AWKWARD_SAMPLES.items():
            self.ids[name] = self.submit("-H", "-J", name, f"--comment={comment}")
        self.ids["cancelled"] = self.submit("-H", "-J", "cancelled")
        self.run("scancel", self.ids["cancelled"])
        # The scheduler gives these their reasons a moment later, and tests want them settled.
        wait_for(lambda: "None" not in self.run("squeue", "-ah", "-t", "PD", "-o", "%r").split())

    def _jobs_in(self, states):
        return self.run("squeue", "-ah", "-t", states, "-o", "%A").split()

    def _end_running_jobs(self):
        if "controller" not in self._daemons or self._daemons["controller"].poll() is not None:
            self.start_controller()
        for partition in self.run("sinfo", "-aho", "%R").split():
            self.run("scontrol", "update", f"PartitionName={partition}", "State=DOWN")
        if running := self._jobs_in("RUNNING,SUSPENDED,STOPPED"):
            self.run("scancel", *running, check=False)
        wait_for(lambda: not self._jobs_in("RUNNING,SUSPENDED,COMPLETING"))


def _free_ports(*names):
    """Ports below those that the kernel hands out, so that one stays free over a restart."""
    candidates = random.SystemRandom().sample(range(10_000, 32_000), 500)
    return dict(zip(names, filter(_can_bind, candidates)))


def _can_bind(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


@pytest.fixture(scope="session")
def sample_slurm_lab():
    with SlurmLab(samples=True) as lab:
        yield lab


@pytest.fixture
def slurm(sample_slurm_lab, monkeypatch):
    """The Slurm with the sample jobs. All tests share it, so none may change it."""
    monkeypatch.setenv("SLURM_CONF", sample_slurm_lab.env["SLURM_CONF"])
    return sample_slurm_lab


@pytest.fixture
def own_slurm(request, monkeypatch):
    """A fresh, empty Slurm. Indirect parameters are the arguments of `SlurmLab`."""
    with SlurmLab(**getattr(request, "param", {})) as lab:
        monkeypatch.setenv("SLURM_CONF", lab.env["SLURM_CONF"])
        yield lab
