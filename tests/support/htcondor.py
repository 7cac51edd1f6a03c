"""A real, private HTCondor pool on loopback: one schedd and six machines.

Where this machine has no HTCondor, that of Debian 13 runs here through its own loader;
`bin/debian-root trixie condor` installs it. As root, the pool runs as `nobody`, since HTCondor
refuses root's jobs.
"""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.command import free_port, wait_for

_ROOTS = (Path("/"), Path("/var/cache/gisfarm-tests/trixie"))
_READERS = ("q", "status", "history", "config_val")
_WRITERS = ("submit", "rm", "hold", "suspend", "drain", "qedit")
_DAEMONS = ("master", "collector", "negotiator", "schedd", "shadow", "startd", "starter", "procd")

# By name: CPUs, megabytes and other settings.
MACHINES = {
    "n1": (8, 16000),
    "n2": (8, 32000),
    "n3": (4, 8000),
    "n4": (4, 8000, "IsHealthy = false", "STARTD_ATTRS = IsHealthy", "START = IsHealthy =?= true"),
    "gpu1": (4, 8000, "MACHINE_RESOURCE_INVENTORY_GPUs = /bin/cat $(LAB)/gpus"),
    "old1": (2, 4000, "NUM_SLOTS_TYPE_1=2", "SLOT_TYPE_1=1/2", "SLOT_TYPE_1_PARTITIONABLE=false"),
}
# As condor_gpu_discovery prints two of different models.
_GPUS = """\
DetectedGPUs="GPU-aaaa0000, GPU-bbbb1111"
GPU_aaaa0000=[ id="GPU-aaaa0000"; DeviceName="NVIDIA A100"; ]
GPU_bbbb1111=[ id="GPU-bbbb1111"; DeviceName="Tesla T4"; ]
"""
# Held jobs: by the name that must be published, the value of JobBatchName.
AWKWARD_NAMES = {
    'a"b|c <&> },{ ]': r'"a\"b|c <&> },{ ]"',
    "Ünïcødé-作业-🚀": '"Ünïcødé-作业-🚀"',
    "latin1-\ufffd\ufffd-\x1f-\t-end": os.fsdecode(b'"latin1-\xe9\xff-\x1f-\t-end"'),
    "sleep": "{1, [ClusterId = 997]}",
}

_LATER = "(DeferralTime > time()) =?= true"
_STATES = {
    "running": "JobStatus =?= 2 || JobStatus =?= 6",
    "idle": f"JobStatus =?= 1 && !({_LATER})",
    "held": f"JobStatus =?= 5 || (JobStatus =?= 1 && {_LATER})",
    "suspended": "JobStatus =?= 7",
}
_USABLE = (
    "DynamicSlot =!= true && BackfillSlot =!= true && Offline =!= true && Draining =!= true"
    ' && State != "Drained" && State != "Owner" && START =!= false'
)


def on(machine):
    return f'requirements = Machine == "{machine}.lab"'


class CondorLab:
    def __init__(self, samples=False):
        roots = [root for root in _ROOTS if (root / "usr/sbin/condor_master").exists()]
        assert roots, "HTCondor is missing: run `bin/debian-root trixie condor`"
        self._root, self._samples = roots[0], samples
        self._account = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
        self.user = self._account.pw_name
        # By name, the id of each job that was submitted.
        self.ids = {}
        self._processes = []

    def __enter__(self):
        # Short, since it holds sockets, and open to `nobody`.
        self.folder = Path(tempfile.mkdtemp(prefix="condor-", dir="/tmp"))
        self.env = {
            "CONDOR_CONFIG": str(self.folder / "config"),
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
        }
        try:
            self._install()
            self._start("master", self.folder / "config")
            wait_for(lambda: self._count("condor_status") == 7, 180)
            wait_for(lambda: self._count("condor_status", "-schedd") == 1)
            wait_for(lambda: self._count("condor_status", "-negotiator") == 1)
            if self._samples:
                self._submit_samples()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        living = [psutil.Process(one.pid) for one in self._processes if one.poll() is None]
        family = [*living, *(child for one in living for child in one.children(recursive=True))]
        for process in self._processes:
            process.send_signal(signal.SIGQUIT)
        for straggler in psutil.wait_procs(family, 20)[1]:
            with suppress(psutil.NoSuchProcess):
                straggler.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def run(self, *argv, input=None, check=True):
        done = subprocess.run(
            list(map(str, argv)),
            env={**os.environ, **self.env},
            cwd=self.folder / "tmp",
            input=input,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )
        assert not (check and done.returncode), f"{argv}: {done.stdout}{done.stderr}"
        return done.stdout

    def submit(self, name, *lines, count=1, schedd=None):
        """Return the id of the first job."""
        description = [
            *("executable = /bin/sleep", "arguments = 86400", "transfer_executable = false"),
            *("should_transfer_files = NO", "request_memory = 128", "request_disk = 1024"),
            *(f"batch_name = {name}", *lines, f"queue {count}\n"),
        ]
        where = ("-name", schedd) if schedd else ()
        answer = self.run("condor_submit", "-terse", *where, "-", input="\n".join(description))
        self.ids[name] = answer.split()[0]
        return self.ids[name]

    def wait_for_status(self, local_id, status):
        wait_for(lambda: self.run("condor_q", local_id, "-af", "JobStatus") == f"{status}\n", 120)

    def wait_for_history(self, local_id, *where):
        wait_for(lambda: self.run("condor_history", *where, local_id, "-af", "ProcId"), 120)

    def truth(self):
        """Total CPUs, free CPUs and the jobs' states, by HTCondor's own evaluator."""

        def cpus(attribute, constraint):
            printed = self.run("condor_status", "-constraint", constraint, "-af", attribute)
            return sum(int(float(one)) for one in printed.split())

        states = {
            local_id: state
            for state, constraint in _STATES.items()
            for local_id in self.run(
                "condor_q", "-allusers", "-constraint", constraint, "-af:j", '""'
            ).split()
        }
        free = cpus("Cpus", f'{_USABLE} && State == "Unclaimed"')
        return cpus("TotalSlotCpus", _USABLE), free, states

    @contextmanager
    def second_schedd(self):
        """Yield the process of the schedd `ap2.lab`. Afterwards the collector has forgotten it."""
        home = Path(tempfile.mkdtemp(dir=self.folder))
        self._give_away(home)
        (home / "config").write_text(
            f"include : {self.folder}/config\nNETWORK_HOSTNAME = ap2.lab\nSPOOL = {home}\n"
            f"SCHEDD_LOG = {home}/log\nSCHEDD_ADDRESS_FILE = {home}/address\nUSE_PROCD = false\n"
            "SEC_USE_FAMILY_SESSION = false\nUSE_SHARED_PORT = false\n"
        )

        def is_listed():
            return "ap2.lab" in self.run("condor_status", "-schedd", "-af", "Name")

        def start():
            started = self._start("schedd", home / "config")
            wait_for(lambda: self.run("condor_q", "-name", "ap2.lab", "-totals", check=False))
            return started

        process = start()
        try:
            yield process
        finally:
            # Only a schedd that stops in good order takes its ad back.
            process = process if process.poll() is None else start()
            process.terminate()
            process.wait()
            wait_for(lambda: not is_listed())

    def _count(self, *argv):
        return len(self.run(*argv, "-af", "MyType", check=False).split())

    def _start(self, daemon, config):
        self._processes.append(
            subprocess.Popen(
                [*self._as_user(), self.folder / f"sbin/condor_{daemon}", "-f"],
                env={"PATH": "/usr/bin:/bin", "CONDOR_CONFIG": str(config)},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
            )
        )
        return self._processes[-1]

    def _as_user(self):
        ids = (f"--reuid={self._account.pw_uid}", f"--regid={self._account.pw_gid}")
        return [] if os.getuid() else [shutil.which("setpriv"), *ids, "--clear-groups"]

    def _give_away(self, *paths):
        for path in paths:
            path.mkdir(parents=True, exist_ok=True)
            path.chmod(0o755)
            os.chown(path, self._account.pw_uid, self._account.pw_gid)

    def _install(self):
        folder, account = self.folder, self._account
        parts = ("", "bin", "sbin", "log", "spool", "execute", "lock", "tmp")
        self._give_away(*(folder / part for part in parts))
        for name in (*_READERS, *_WRITERS):
            self._wrap("bin", name, self._as_user() if name in _WRITERS else [])
        for name in (*_DAEMONS, "shared_port"):
            self._wrap("sbin", name, [])
        (folder / "gpus").write_text(_GPUS)
        lines = [
            f"LAB = {folder}\nLAB_PORT = {free_port()}\nLAB_USER = {self.user}",
            f"CONDOR_IDS = {account.pw_uid}.{account.pw_gid}",
            Path(__file__).with_suffix(".conf").read_text(),
        ]
        for name, (cpus, memory, *more) in MACHINES.items():
            self._give_away(folder / "execute" / name)
            own = [
                f"include : {folder}/config\nNETWORK_HOSTNAME = {name}.lab",
                f"NUM_CPUS = {cpus}\nMEMORY = {memory}\nEXECUTE = $(LAB)/execute/{name}",
                f"STARTD_LOG = $(LOG)/StartLog.{name}\nSTARTER_LOG = $(LOG)/StarterLog.{name}",
                f"STARTD_ADDRESS_FILE = $(LOG)/.address.{name}",
                f"STARTD_CLAIM_ID_FILE = $(LOG)/.claim.{name}",
            ]
            (folder / f"config.{name}").write_text("\n".join([*own, *more, ""]))
            lines += [
                f"{name} = $(STARTD)\n{name}_ARGS = -local-name {name}",
                f"{name}_ENVIRONMENT = CONDOR_CONFIG={folder}/config.{name}",
                f"DAEMON_LIST = $(DAEMON_LIST) {name.upper()}\n",
            ]
        (folder / "config").write_text("\n".join(lines))

    def _wrap(self, folder, name, prefix):
        usr = self._root / "usr"
        places = (usr / place for place in ("bin", "sbin", "libexec/condor", "lib/condor/libexec"))
        program = next(file for place in places if (file := place / f"condor_{name}").exists())
        lib = next(usr.glob("lib/*/libc.so.6")).parent
        script = self.folder / folder / program.name
        script.write_text(
            f"#!/bin/sh\nexport OPENSSL_MODULES={lib}/ossl-modules OPENSSL_CONF=/dev/null\n"
            f"exec {' '.join(prefix)} {next(lib.glob('ld-linux*'))} --argv0 {program.name}"
            f' --library-path {lib}:{usr}/lib:{usr}/lib/condor {program} "$@"\n'
        )
        script.chmod(0o755)

    def _submit_samples(self):
        submit, ids, tomorrow = self.submit, self.ids, int(time.time()) + 86400
        atlas = ("accounting_group = group_atlas", "accounting_group_user = alice")
        cms = ("accounting_group = group_cms.prod", "accounting_group_user = bob.smith")
        shell = "executable = /bin/sh"
        submit("done-ok", on("n1"), "arguments = 1")
        submit("done-exit-3", on("n1"), shell, "arguments = \"-c 'exit 3'\"")
        (self.folder / "killed.sh").write_text("kill -9 $$\n")
        submit("done-signal", on("n2"), shell, f"arguments = {self.folder}/killed.sh")
        submit("done-left-in-queue", on("n2"), "arguments = 0", "leave_in_queue = true")
        submit("run-arc", on("n1"), *atlas, '+NordugridQueue = "grid"', "+JobTimeLimit = 90000")
        submit("run-multicore", on("n2"), *cms, "request_cpus = 4", "request_memory = 8000")
        # Jobs of one submitter may take each other's slots, and this one would fit a smaller one.
        flexible = ("request_cpus = ifThenElse(TARGET.Cpus >= 2, 2, 1)", atlas[0])
        submit("run-expression", on("n1"), *flexible, "accounting_group_user = carol")
        submit("run-gpu", on("gpu1"), "request_gpus = 1")
        submit("run-static-slot", on("old1"))
        submit("run-on-draining", on("n3"))
        submit("run-local-universe", "universe = local")
        submit("suspended", on("n1"))
        submit("removed-running", on("n2"))
        submit("run-factory", on("n2"), "max_materialize = 2", count=20)
        submit("held-by-error", on("gpu1"), "executable = /nonexistent")
        for name in ("done-ok", "done-exit-3", "done-signal"):
            self.wait_for_history(ids[name])
        self.wait_for_status(ids["held-by-error"], 5)
        self.wait_for_status(ids["done-left-in-queue"], 4)
        # Busy slots prove nothing: the collector may still list those of the jobs that have ended,
        # and a job whose program is yet to start can be neither suspended nor left to drain.
        executing = "JobStatus == 2 && JobUniverse == 5 && NumJobStarts > 0"
        wait_for(lambda: self._count("condor_q", "-allusers", "-constraint", executing) == 10, 120)
        self.run("condor_suspend", ids["suspended"])
        self.run("condor_rm", ids["removed-running"])
        self.run("condor_drain", "-graceful", "-reason", 'disk | "bad"', "n3.lab")
        submit("too-big", "+Wanted = 8", "request_cpus = 2 * Wanted", *atlas, count=3)
        submit("needs-closed-machine", on("n4"), *cms)
        submit("deferred", f"deferral_time = {tomorrow}")
        submit("deferred-by-expression", "deferral_time = QDate + 86400")
        submit("no-cpus", "hold = true", "request_cpus = NoSuchAttribute + 1")
        for number, value in enumerate(AWKWARD_NAMES.values()):
            submit(f"awkward{number}", "hold = true", f"+JobBatchName = {value}")
        self.run("condor_rm", submit("removed-idle", "hold = true"))
        self.wait_for_history(ids["removed-idle"])
        self.wait_for_history(ids["removed-running"])
        self.wait_for_status(ids["suspended"], 7)
        self._wait_for_slots('DynamicSlot || State == "Claimed"', 9)
        self._wait_for_slots("Draining && PartitionableSlot", 1)
        try:
            wait_for(lambda: self.truth()[1] == 10)
        except AssertionError:
            pytest.fail(self.run("condor_status", "-af", "Name", "State", "Cpus", "JobId"))

    def _wait_for_slots(self, constraint, count):
        wait_for(lambda: self._count("condor_status", "-constraint", constraint) == count, 120)


@pytest.fixture(scope="session")
def sample_condor_lab():
    with CondorLab(samples=True) as lab:
        yield lab


@pytest.fixture
def condor(sample_condor_lab, monkeypatch):
    """The pool with the sample jobs. All tests share it, so each leaves it as it was."""
    for name, value in sample_condor_lab.env.items():
        monkeypatch.setenv(name, value)
    return sample_condor_lab
