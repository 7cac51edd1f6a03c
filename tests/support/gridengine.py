"""A real, private Grid Engine on loopback: a qmaster, five hosts and six queues.

bin/test unpacks Debian's packages without installing them, since their qstat collides with PBS's.
"""

import getpass
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.command import free_port, wait_for

_PACKAGES = Path.home() / ".cache/gisfarm-tests/gridengine"
_BIN, _SHARE = _PACKAGES / "usr/lib/gridengine", _PACKAGES / "usr/share/gridengine"
_COMMANDS = (
    "stat",
    "conf",
    "sub",
    "resub",
    "del",
    "mod",
    "hold",
    "alter",
    "select",
    "rstat",
    "rsub",
    "rdel",
)

# By name, the processors and the resources.
HOSTS = {
    "n1": (8, "slots=8"),
    "n2": (8, "slots=8"),
    "n3": (4, "NONE"),
    "n4": (4, "NONE"),
    "gpu1": (4, "gpu=2,gpu_model=a100"),
}
_QUEUES = {
    "short.q": "hostlist @big;slots 8;pe_list smp;h_rt 12:00:00;s_rt 11:55:00;h_cpu 10:00:00;"
    "h_vmem 2G,[n2=4G]",
    "long.q": "hostlist @allhosts;slots 4,[@big=8];pe_list smp mpi;h_rt 168:00:00,[n3=48:00:00]",
    "gpu.q": "hostlist gpu1;slots 4;pe_list smp;user_lists gpuusers;xuser_lists banned",
    "night.q": "hostlist n2;slots 2;calendar night",
    "shut.q": "hostlist n2;slots 2;calendar never",
    "maint.q": "hostlist n1;slots 8;initial_state disabled",
}
AWKWARD_NAMES = ("a<b>&\"c'|;$(x),=", "long" * 75, "&lt;job_list&gt;")


def with_lines(text, *lines):
    """A configuration with these lines in the place of those that have their keys."""
    keys = {line.split()[0] for line in lines}
    kept = [line for line in text.replace("\\\n", "").splitlines() if line.strip()]
    return "\n".join([*(line for line in kept if line.split()[0] not in keys), *lines, ""])


class GridEngineLab:
    def __init__(self, samples=False):
        assert (_BIN / "sge_qmaster").exists(), "Grid Engine is missing: bin/test unpacks it"
        self._samples, self._daemons = samples, {}
        self.user = getpass.getuser()
        # By name, the number of each job that was submitted.
        self.ids = {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="gridengine-", dir="/tmp"))
        self.common = self.folder / "default/common"
        self.env = {
            "SGE_ROOT": str(self.folder),
            "SGE_CELL": "default",
            "SGE_QMASTER_PORT": str(free_port()),
            "SGE_EXECD_PORT": str(free_port()),
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
        }
        try:
            self._install()
            self._start_qmaster()
            self._configure()
            for name, (cpus, _) in HOSTS.items():
                self._start(name, "sge_execd", LAB_HOST=name, LAB_CPUS=str(cpus))
            wait_for(lambda: not self._unreachable(), 120)
            if self._samples:
                self._submit_samples()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        living = [psutil.Process(one.pid) for one in self._daemons.values() if one.poll() is None]
        for process in [*living, *(one for parent in living for one in parent.children(True))]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for daemon in self._daemons.values():
            daemon.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def run(self, *argv, check=True, env=None):
        done = subprocess.run(
            list(map(str, argv)),
            env={**os.environ, **self.env, "SGE_LONG_QNAMES": "200", **(env or {})},
            cwd=self.folder,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )
        assert not (check and done.returncode), f"{argv}: {done.stdout}{done.stderr}"
        return done.stdout

    def load(self, option, text):
        """Add or change an object of the configuration."""
        (self.folder / "object").write_text(text)
        self.run("qconf", option, self.folder / "object")

    def submit(self, name, *options, script="exec sleep 86400"):
        """Return the job's number."""
        usual = ("-terse", "-w", "n", "-b", "y", "-shell", "n", "-j", "y", "-o", "/dev/null")
        words = (*usual, "-wd", self.folder, "-N", name, *options, self.folder / "job", script)
        self.ids[name] = self.run("qsub", *words).strip().partition(".")[0]
        return self.ids[name]

    def wait_for_accounting(self, *names):
        def is_written():
            text = "".join(f.read_text("latin-1") for f in self.common.glob("accounting"))
            return all(f":{name}:{self.ids[name]}:" in text for name in names)

        wait_for(is_written, 120)

    def truth(self):
        """Total CPUs, free CPUs and the jobs' states, from the commands' plain text."""
        later = {job for job, _ in self._listed("ha")}
        states = {
            job: "held" if set(letters) & set("hE") or job in later else "idle"
            for job, letters in self._listed("p")
        }
        for job, letters in self._listed("rs"):
            states[job] = "suspended" if set(letters) & set("sST") else "running"
        unusable = {name for state in "ducoEs" for name in self._in_state(state)}
        offered, spare, used = defaultdict(list), Counter(), Counter()
        table = self.run("qstat", "-f")
        for name, taken, slots in re.findall(r"(?m)^(\S+@\S+) +\S+ +\d+/(\d+)/(\d+)", table):
            host = name.split("@")[1]
            used[host] += int(taken)
            if name not in unusable:
                offered[host].append(int(slots))
                spare[host] += max(0, int(slots) - int(taken))
        total = free = 0
        for host, slots in offered.items():
            text = self.run("qconf", "-se", host)
            limit = re.search(r"(?m)^complex_values .*\bslots=(\d+)", text)
            processors = int(re.search(r"(?m)^processors +(\d+)", text)[1])
            cpus = min(sum(slots), int(limit[1]) if limit else max(processors, *slots))
            total += cpus
            free += max(0, min(spare[host], cpus - used[host]))
        return total, free, states

    @contextmanager
    def without_qmaster(self):
        unreachable = self._unreachable()
        self._daemons["master"].send_signal(signal.SIGTERM)
        self._daemons["master"].wait()
        try:
            yield
        finally:
            self._start_qmaster()
            wait_for(lambda: self._unreachable() == unreachable, 180)

    def _listed(self, selection):
        for line in self.run("qstat", "-u", "*", "-g", "d", "-s", selection).splitlines()[2:]:
            number, _, _, _, letters, _, _, *rest = line.split()
            _, *task = [word for word in rest if word.isdigit()]
            yield ".".join([number, *task]), letters

    def _in_state(self, letter):
        return self.run("qselect", "-qs", letter, check=False).split()

    def _unreachable(self):
        return {name.split("@")[1] for name in self._in_state("u")}

    def _count(self, letters):
        return sum(own == letters for _, own in self._listed("prs"))

    def _start(self, name, program, **env):
        # SGE_ND keeps a daemon from forking.
        self._daemons[name] = subprocess.Popen(
            [_BIN / program],
            env={**self.env, **self._preload, "SGE_ND": "1", **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _start_qmaster(self):
        self._start("master", "sge_qmaster")
        wait_for(lambda: self.run("qconf", "-sh", check=False), 120)

    def _install(self):
        folder, library = self.folder, self.folder / "hosts.so"
        for part in ("bin", "lib", "utilbin", "tmp", "default/common", "spool/master/job_scripts"):
            (folder / part).mkdir(parents=True)
        source = Path(__file__).with_name("gridengine_hosts.c")
        self.run("cc", "-O", "-shared", "-fPIC", "-o", library, source)
        self._preload = {"LD_PRELOAD": str(library), "LD_LIBRARY_PATH": str(_BIN)}
        scripts = {f"bin/q{n}": f'LD_PRELOAD={library} exec {_BIN}/q{n} "$@"' for n in _COMMANDS}
        for name, line in {**scripts, "job": 'eval "$1"'}.items():
            (folder / name).write_text(f"#!/bin/sh\n{line}\n")
            (folder / name).chmod(0o755)
        (folder / "util").symlink_to(_SHARE / "util")
        for part in ("lib", "utilbin"):
            (folder / part / self.run(_SHARE / "util/arch").strip()).symlink_to(_BIN)
        (self.common / "act_qmaster").write_text("master\n")
        (self.common / "cluster_name").write_text("lab\n")
        spool = f"{self.common};{folder}/spool/master"
        (self.common / "bootstrap").write_text(
            f"admin_user {self.user}\ndefault_domain none\nignore_fqdn true\n"
            f"spooling_method classic\nspooling_lib libspoolc\nspooling_params {spool}\n"
            f"binary_path {_BIN}\nqmaster_spool_dir {folder}/spool/master\nsecurity_mode none\n"
            "listener_threads 2\nworker_threads 2\nscheduler_threads 1\n"
        )
        (folder / "object").write_text(
            with_lines(
                (_SHARE / "default-configuration").read_text(),
                *(f"execd_spool_dir {folder}/spool", "mailer /bin/true", "min_uid 0", "min_gid 0"),
                *("administrator_mail none", "load_report_time 00:00:05"),
                "execd_params ENABLE_ADDGRP_KILL=false",
                "reporting_params accounting=true reporting=false accounting_flush_time=00:00:00",
            )
        )
        self.run(_BIN / "spoolinit", "classic", "libspoolc", spool, "init", env=self._preload)
        for kind, source in {
            "configuration": folder / "object",
            "complexes": _SHARE / "util/resources/centry",
            "usersets": _SHARE / "util/resources/usersets",
            "managers": self.user,
        }.items():
            self.run(_BIN / "spooldefaults.bin", kind, source, env=self._preload)

    def _configure(self):
        run, load = self.run, self.load
        run("qconf", "-as", "master")
        quick = ("schedule_interval 0:0:5", "flush_submit_sec 1", "flush_finish_sec 1")
        plain = ("job_load_adjustments NONE", "schedd_job_info false")
        load("-Msconf", with_lines(run("qconf", "-ssconf"), *quick, *plain))
        added = ("gpu gpu INT <= YES YES 0 0", "gpu_model gm RESTRING == YES NO NONE 0")
        load("-Mc", with_lines(run("qconf", "-sc"), *added, "excl excl BOOL EXCL YES YES 0 0"))
        unset = "load_scaling usage_scaling user_lists xuser_lists projects xprojects"
        for number, (name, (_, resources)) in enumerate(HOSTS.items()):
            lines = [f"{key} NONE" for key in (*unset.split(), "report_variables")]
            load("-Ae", with_lines("", f"hostname {name}", f"complex_values {resources}", *lines))
            # Jobs are tracked by an extra group id, so hosts on one kernel need their own ranges.
            first = 70000 + int(self.env["SGE_QMASTER_PORT"]) * 250 + number * 50
            (self.folder / "tmp" / name).write_text(f"gid_range {first}-{first + 49}\n")
            run("qconf", "-ah", name)
            run("qconf", "-Aconf", self.folder / "tmp" / name)
        load("-Ahgrp", "group_name @big\nhostlist n1 n2\n")
        load("-Ahgrp", "group_name @allhosts\nhostlist @big n3 n4\n")
        load("-Acal", "calendar_name night\nyear NONE\nweek mon-fri=6-20=off\n")
        load("-Acal", "calendar_name never\nyear NONE\nweek mon-sun=0-24=off\n")
        smp = with_lines((_SHARE / "util/resources/pe/smp").read_text(), "control_slaves FALSE")
        load("-Ap", smp)
        load("-Ap", with_lines(smp, "pe_name mpi", "allocation_rule $round_robin"))
        run("qconf", "-au", f"{self.user},alice,@staff", "gpuusers")
        run("qconf", "-au", "mallory", "banned")
        usual = ("load_thresholds NONE", "pe_list NONE", "shell /bin/sh")
        template = with_lines(run("qconf", "-sq"), *usual, f"tmpdir {self.folder}/tmp")
        for number, (name, lines) in enumerate(_QUEUES.items()):
            load(
                "-Aq", with_lines(template, f"qname {name}", f"seq_no {number}", *lines.split(";"))
            )

    def _submit_samples(self):
        submit, run, on_n4 = self.submit, self.run, ("-q", "long.q@n4")
        tomorrow = time.strftime("%Y%m%d%H%M", time.localtime(time.time() + 86400))
        submit("done-ok", *on_n4, script="exit 0")
        submit("done-exit-3", *on_n4, "-A", "a|b", script="exit 3")
        submit("done-array", *on_n4, "-t", "1-2", script="exit 0")
        two_lines = "arch=a:b\nlong.q:n1:root:root:forged:999"
        submit("done-odd-request", *on_n4, "-soft", "-l", two_lines, script="exit 0")
        submit("over-h_rt", *on_n4, "-l", "h_rt=1")
        submit("run-short", "-q", "short.q@n1", "-l", "h_rt=11:00:00")
        submit("run-odd-context", "-q", "short.q@n2", "-ac", "a=\n<JB_job_number>1\udce9\x1f")
        submit("run-smp", "-q", "long.q@n1", "-pe", "smp", "3")
        submit("run-mpi", "-q", "long.q@@big", "-pe", "mpi", "4")
        submit("run-gpu", "-q", "gpu.q", "-l", "gpu=1")
        submit("run-on-drained", "-q", "long.q@n3")
        submit("suspended", "-q", "long.q@n2")
        submit("deleted-running", "-q", "long.q@n3")
        submit("array", "-q", "short.q@n2", "-t", "1-19:2", "-tc", "2")
        submit("error", "-q", "long.q@n3", "-wd", "/nonexistent")
        self.wait_for_accounting(*(name for name in self.ids if name.startswith(("done", "over"))))
        wait_for(lambda: (self._count("Eqw"), self._count("r")) == (1, 10), 120)
        run("qmod", "-sj", self.ids["suspended"])
        run("qdel", self.ids["deleted-running"])
        run("qmod", "-d", "*@n3")
        run("qconf", "-ke", "n4")
        submit("held", "-h")
        submit("dependent", "-hold_jid", self.ids["run-short"])
        submit("begin-later", "-a", tomorrow)
        run("qhold", submit("part-held-array", "-q", "maint.q", "-t", "1-6"), "-t", "2-3")
        submit("in-shut-queue", "-q", "shut.q")
        submit("two-queues", "-q", "short.q,long.q", "-pe", "smp", "8")
        submit("no-queue-named", "-pe", "smp", "6-8")
        submit("wildcard-queue", "-q", "*@n[3]", "-soft", "-q", "short.q")
        submit("over-time-limit", "-q", "short.q", "-l", "h_rt=13:00:00")
        submit("needs-gpus", "-l", "gpu=2")
        submit("needs-a-day", "-h", "-l", "h_rt=24:00:00,hostname=n1|n3")
        submit("odd-request", "-h", "-soft", "-l", "arch=</job_list>\udce9\x1f")
        for name in AWKWARD_NAMES:
            submit(name, "-h")
        run("qrsub", "-a", tomorrow, "-d", "3600", "-N", "course", "-q", "gpu.q", "-pe", "smp", "2")
        self.wait_for_accounting("deleted-running")
        wait_for(lambda: self._count("r") == 8 and self._unreachable() == {"n4"}, 120)


@pytest.fixture(scope="session")
def sample_gridengine_lab():
    with GridEngineLab(samples=True) as lab:
        yield lab


@pytest.fixture
def gridengine(sample_gridengine_lab, monkeypatch):
    """The cluster with the sample jobs. All tests share it, so each leaves it as it was."""
    for name, value in sample_gridengine_lab.env.items():
        monkeypatch.setenv(name, value)
    return sample_gridengine_lab
