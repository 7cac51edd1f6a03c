"""`gisfarm publish` where every job came through ARC, beside the plain run, on one live Slurm.

The Slurm and its changes are those of `benchmarks.publish`. Each job has ARC 6's three files, grown
from those of a real job, with its own id and description and one of 500 subjects in three VOs. In
each round `gisfarm-gateways` and a `publish` of the farm and GLUE 2 trees are timed together,
against a `publish` with default settings into another directory. The two take turns in going first.
CPU time is that of the commands and their tools, without slapd's.
"""

import argparse
import compileall
import grp
import hashlib
import os
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.publish import churn, loaded_slurm, show, timed, timed_publish
from gisfarm.gateway_helper.handover import SECONDS_PER_USER
from tests.support.command import CHECKOUT
from tests.support.directory import PrivateDirectory

SAMPLES = CHECKOUT / "tests/grid/samples"
SUBJECTS = 500
VOS = ("atlas", "cms", "lhcb")
CONFIG = """\
schemas: [farm, glue2]
grid:
  vos: {{atlas: , cms: , lhcb: }}
  gateways: {{type: arc, path: {folder}/control}}
  handover_dir: {folder}/handover
"""


class ControlFolder:
    """What A-REX keeps of its jobs."""

    def __init__(self, path):
        self.path, self._jobs = path, set()
        for stage in ("processing", "finished"):
            (path / stage).mkdir(parents=True)
        self._texts = {
            kind: (SAMPLES / f"arc6-rest.{kind}").read_text() for kind in ("local", "description")
        }
        self._sample_id = self._texts["local"].splitlines()[0].removeprefix("globalid=")

    def follow(self, jobs):
        """Bring it in line with the local ids that the batch system has now."""
        for local_id in self._jobs.difference(jobs):
            name = f"job.{self._grid_id(local_id)}.status"
            (self.path / "finished" / name).write_text("FINISHED\n")
            (self.path / "processing" / name).unlink()
        for local_id in set(jobs) - self._jobs:
            self._add(local_id)
        self._jobs = set(jobs)

    def _add(self, local_id):
        grid_id, user = self._grid_id(local_id), int(local_id) % SUBJECTS
        own = {
            "localid=32": f"localid={local_id}",
            "135476904567": str(10**11 + int(local_id)),
            "20261229200854Z": time.strftime("%Y%m%d%H%M%SZ", time.gmtime()),
            "ann-xrsl": f"job-{local_id}",
            "Ann Lee": f"User {user}",
            "/atlas": f"/{VOS[user % len(VOS)]}",
            self._sample_id: grid_id,
        }
        for kind, text in self._texts.items():
            for old, new in own.items():
                text = text.replace(old, new)
            (self.path / f"job.{grid_id}.{kind}").write_text(text)
        (self.path / f"processing/job.{grid_id}.status").write_text("INLRMS\n")

    def _grid_id(self, local_id):
        return hashlib.sha256(local_id.encode()).hexdigest()[: len(self._sample_id)]


class Site:
    """One Slurm, published plainly into one directory and with its gateway into another."""

    def __init__(self, size, folder, stack):
        self._slurm, self._waiting = loaded_slurm(size, stack)
        self._running = self._slurm.run("squeue", "-h", "-t", "R", "-o", "%i").split()
        self._control = ControlFolder(folder / "control")
        self._plain = stack.enter_context(PrivateDirectory(folder / "plain", ""))
        self.directory = stack.enter_context(
            PrivateDirectory(folder / "grid", CONFIG.format(folder=folder))
        )
        self._helper = [
            *(sys.executable, "-m", "gisfarm.gateway_helper", f"arc:{self._control.path}"),
            *("--for", grp.getgrgid(os.getgid()).gr_name, "--into", folder / "handover"),
        ]
        with ThreadPoolExecutor() as pool:
            first_plain = pool.submit(self.publish_plainly)
            self._control.follow([*self._running, *self._waiting])
            # A pass gives one user's files only so much time.
            while self.run_helper().cpu_seconds > SECONDS_PER_USER["arc"]:
                pass
            self.publish_with_grid()
            first_plain.result()

    def change(self):
        self._waiting = churn(self._slurm, self._waiting)
        self._control.follow([*self._running, *self._waiting])

    def publish_plainly(self):
        return timed_publish({**self._slurm.env, **self._plain.env})

    def run_helper(self):
        return timed(self._helper, {})

    def publish_with_grid(self):
        return timed_publish({**self._slurm.env, **self.directory.env})


def measure(site, rounds):
    steps = [("plain", site.publish_plainly), ("with ARC", site.publish_with_grid)]
    took = defaultdict(list)
    for _ in range(rounds):
        site.change()
        took["gisfarm-gateways"].append(site.run_helper())
        for name, step in steps:
            took[name].append(step())
        steps.reverse()
    for at, clock in enumerate(("clock", "CPU")):
        for name, runs in took.items():
            show(f"{clock}: {name}", [run[at] for run in runs], "s")
        rows = zip(took["gisfarm-gateways"], took["with ARC"], took["plain"])
        show(f"{clock}: both / plain", [(a[at] + b[at]) / plain[at] for a, b, plain in rows])
    for name, _ in steps:
        show(f"peak memory: {name}", [int(run.output) / 1024 for run in took[name]], "MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    compileall.compile_dir(CHECKOUT / "gisfarm", quiet=1)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        site = Site(args.jobs, Path(scratch), stack)
        print(f"{args.jobs:,} jobs. Medians, with the least and the most of the rounds.")
        measure(site, args.rounds)
        identified = "(&(farmGridJobID=*)(farmGridUser=*)(farmJDL=*)(farmVO=*))"
        assert len(site.directory.search(identified, "1.1")) == args.jobs
        assert site.directory.search("(objectClass=GLUE2ComputingShare)", "1.1", base="o=glue")


if __name__ == "__main__":
    main()
