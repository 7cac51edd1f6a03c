"""`gisfarm publish` beside a bare squeue, BDII and ARC, on real Slurm and real slapd.

For each size, Slurm gets that many distinct jobs. Between rounds 5% of them change: a
third of those end, a third are new and a third are put on hold. In each round every tool runs
on the same state, and ratios are taken within the round; squeue's time is the mean of a call just
before gisfarm and one just after. gisfarm is timed as a whole process with default settings,
history and wait estimates included. BDII is handed the LDIF that `gisfarm ldif` prints. The first
load is compared with ldapmodify adding that LDIF to a like directory. `--verify` runs once after
such changes, and once after none. slurmctld's time is what sdiag has for the calls of a run, or of
one bare squeue. The large running farm is a grown recording, so its time is gisfarm's and slapd's
alone.

With `--against COMMAND`, another release's gisfarm publishes the same Slurm in each round, into a
directory of its own; the two take turns in going first. CPU time is that of a run and its tools.
"""

import argparse
import compileall
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.grown_slurm import grow
from benchmarks.peers import BARE_SQUEUE, BdiiPeer, ceinfo_command
from tests.support.command import CHECKOUT, free_port
from tests.support.directory import PrivateDirectory
from tests.support.slurm import SlurmLab

CHANGED = 0.05
# Above this, each round would wait a minute for it.
CEINFO_MOST_JOBS = 10_000
# Saving its state slows whichever command meets it.
SLURM_SAVES_WITHIN_SECONDS = 6
# The peak of our own process: getrusage would report that of squeue, its child.
PUBLISH = """\
import atexit, sys
from gisfarm.cli import main
atexit.register(lambda: print(*(l.split()[1] for l in open('/proc/self/status') if 'VmHWM' in l)))
sys.exit(main(['publish', *sys.argv[1:]]))
"""


class Took(NamedTuple):
    seconds: float
    cpu_seconds: float
    output: bytes


def timed(command, env):
    def clocks():
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = clocks()
    done = subprocess.run(command, env={**os.environ, **env}, capture_output=True)
    assert done.returncode == 0, done.stderr
    return Took(*(after - began for began, after in zip(before, clocks())), done.stdout)


def timed_publish(env, *options):
    return timed([sys.executable, "-c", PUBLISH, *options], env)


def publish(env, *options):
    """Seconds and peak megabytes."""
    took = timed_publish(env, *options)
    return took.seconds, int(took.output) / 1024


def start_directory(command, folder, stack, config=""):
    """A private directory that this command, which may be another release's, has set up."""
    directory = PrivateDirectory(folder, config)
    stack.callback(directory.stop)
    timed([*command, "directory", "start", "--port", str(free_port())], directory.env)
    return directory


class OtherRelease:
    """Publishes the same Slurm with a state folder and a directory of its own."""

    def __init__(self, command, slurm, folder, stack):
        self.directory = start_directory([command], folder, stack)
        self._publish = partial(timed, [command, "publish"], {**slurm.env, **self.directory.env})
        self._publish()
        self._rounds = []

    def beside(self, publish_ours):
        """Run both, and return what ours took."""
        if len(self._rounds) % 2:
            theirs, ours = self._publish(), publish_ours()
        else:
            ours, theirs = publish_ours(), self._publish()
        self._rounds.append((ours, theirs))
        return ours

    def show(self):
        for at, label in enumerate(("on the clock", "CPU")):
            show(f"{label}: this", [ours[at] for ours, _ in self._rounds], "s")
            show(f"{label}: other", [theirs[at] for _, theirs in self._rounds], "s")
            show(f"{label}: this / other", [ours[at] / theirs[at] for ours, theirs in self._rounds])


def show(label, values, unit=""):
    spread = f"({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else ""
    print(f"  {label:34}{statistics.median(values):8.2f} {unit:3}{spread}", flush=True)


def churn(slurm, waiting):
    third = round(len(waiting) * CHANGED / 3)
    ended, held = waiting[:third], waiting[third : 2 * third]
    slurm.run("scancel", *ended)
    slurm.run("scontrol", "hold", ",".join(held))
    new = slurm.load(third)
    time.sleep(SLURM_SAVES_WITHIN_SECONDS)
    return [*waiting[2 * third :], *held, *new]


def controller_seconds(slurm):
    """How long slurmctld has spent on requests for information, sdiag's own apart."""
    calls = re.findall(r"REQUEST_(?!STATS)\w+ .* total_time:(\d+)", slurm.run("sdiag"))
    return sum(map(int, calls)) / 1e6


def loaded_slurm(size, stack):
    """A Slurm with so many jobs, and the ids of those that wait."""
    # On disk, the three files of each job would take most of the time of loading.
    saved = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
    slurm = stack.enter_context(SlurmLab(conf=f"StateSaveLocation={saved}"))
    # Four jobs fill the nodes, and keep all others waiting.
    for node in ("n1", "n2", "n3", "n3"):
        slurm.wait_for_state(slurm.submit("-p", "long", "-c", 16, "-w", node), "RUNNING")
    return slurm, slurm.load(size - 4)


def count_calls(env, folder):
    """How many batch commands one run starts."""
    folder.mkdir()
    for name in ("squeue", "scontrol", "sinfo", "sacct", "sacctmgr"):
        (folder / name).write_text(
            f'#!/bin/sh\necho >> {folder}/calls\nexec {shutil.which(name)} "$@"'
        )
        (folder / name).chmod(0o755)
    publish({**env, "PATH": f"{folder}:{os.environ['PATH']}"})
    return len((folder / "calls").read_text())


def bare_load(ldif, folder):
    """The seconds that ldapmodify takes to add this to an empty directory."""
    with PrivateDirectory(folder / "alone", "") as empty:
        entries = ldif.partition("\n\n")[2]
        began = time.perf_counter()
        empty.modify(entries)
        return time.perf_counter() - began


def show_rounds(seconds, controller):
    for name, values in seconds.items():
        show(name, values, "s")
    ours = seconds["gisfarm"]
    show("gisfarm / squeue", [a / b for a, b in zip(ours, seconds["squeue"])])
    for name in filter(seconds.get, ("BDII", "CEinfo.pl")):
        show(f"{name} / gisfarm", [b / a for a, b in zip(ours, seconds[name])])
    for name, values in controller.items():
        show(f"slurmctld, for {name}", [1000 * one for one in values], "ms")


def measure_verify(env, steady_seconds):
    for label in ("--verify", "--verify, no changes"):
        seconds, megabytes = publish(env, "--verify")
        show(label, [seconds], "s")
        show(f"{label} / steady", [seconds / steady_seconds])
        show(f"peak memory, {label}", [megabytes], "MB")


def measure(size, args, folder):
    with_peers = not (args.no_peers or args.steady_only)
    with ExitStack() as stack:
        slurm, waiting = loaded_slurm(size, stack)
        directory = stack.enter_context(PrivateDirectory(folder / "state", ""))
        env = {**slurm.env, **directory.env}

        def ldif():
            return directory.gisfarm("ldif", env=env).stdout

        print(f"{size:,} jobs", flush=True)
        first_seconds, first_megabytes = publish(env)
        show("first load", [first_seconds], "s")
        if not (args.steady_only or args.no_bare_load):
            show("first load / ldapmodify alone", [first_seconds / bare_load(ldif(), folder)])
        other = args.against and OtherRelease(args.against, slurm, folder / "other", stack)
        run = partial(timed_publish, env)
        if with_peers:
            bdii = stack.enter_context(BdiiPeer(folder / "bdii"))
            bdii.seconds_to_publish(ldif())
        with_ceinfo = with_peers and (size <= CEINFO_MOST_JOBS or args.ceinfo_always)
        ceinfo = with_ceinfo and ceinfo_command(folder / "arc")
        if args.pause:
            input("All is loaded. Press Enter for the rounds.\n")

        seconds, megabytes, controller = defaultdict(list), [], defaultdict(list)

        def charged(name, call):
            before, took = controller_seconds(slurm), call()
            controller[name].append(controller_seconds(slurm) - before)
            return took

        run = partial(charged, "gisfarm", run)
        for _ in range(args.rounds):
            waiting = churn(slurm, waiting)
            before = charged("squeue", partial(timed, BARE_SQUEUE, env)).seconds
            ours = other.beside(run) if other else run()
            seconds["squeue"].append((before + timed(BARE_SQUEUE, env).seconds) / 2)
            seconds["gisfarm"].append(ours.seconds)
            megabytes.append(int(ours.output) / 1024)
            if with_peers:
                seconds["BDII"].append(bdii.seconds_to_publish(ldif()))
            if ceinfo:
                seconds["CEinfo.pl"].append(timed(ceinfo, env).seconds)
        for published in (directory, other.directory) if other else (directory,):
            assert len(published.search("(objectClass=farmJob)", "1.1")) == size

        show_rounds(seconds, controller)
        steady = statistics.median(seconds["gisfarm"])
        show("peak memory, steady", megabytes, "MB")
        if other:
            other.show()
        if args.steady_only:
            return steady
        show("peak memory, first load", [first_megabytes], "MB")
        churn(slurm, waiting)
        measure_verify(env, steady)
        show("calls to the batch system", [count_calls(env, folder / "counting")])
        return steady


def measure_small_farm(against, folder):
    with ExitStack() as stack:
        slurm = stack.enter_context(SlurmLab(samples=True))
        directory = stack.enter_context(PrivateDirectory(folder / "state", ""))
        other = against and OtherRelease(against, slurm, folder / "other", stack)
        run = partial(timed_publish, {**slurm.env, **directory.env})
        run()
        runs = [other.beside(run) if other else run() for _ in range(10)]
        queues, jobs = (len(directory.search(f"(objectClass=farm{c})")) for c in ("Queue", "Job"))
    print(f"A small farm: {queues} queues, {jobs} jobs")
    show("gisfarm", [took.seconds for took in runs], "s")
    if other:
        other.show()


def measure_running_farm(rounds, folder):
    with PrivateDirectory(folder / "state", "") as directory:
        steps = [grow(folder / f"step{step}", step=step) for step in range(rounds + 1)]
        runs = [publish(directory.env, "--replay", step) for step in steps]
    print("50,000 running jobs on 10,000 nodes in 200 queues, from a recording")
    show("first load", [runs[0][0]], "s")
    show("gisfarm", [seconds for seconds, _ in runs[1:]], "s")
    show("peak memory, steady", [megabytes for _, megabytes in runs[1:]], "MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[1000, 10_000, 100_000])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-peers", action="store_true", help="leave out BDII and ARC")
    parser.add_argument(
        "--ceinfo-always", action="store_true", help=f"also above {CEINFO_MOST_JOBS:,} jobs"
    )
    parser.add_argument(
        "--no-bare-load", action="store_true", help="leave out the first load by ldapmodify alone"
    )
    parser.add_argument(
        "--pause", action="store_true", help="wait for Enter between the loading and the rounds"
    )
    parser.add_argument("--no-recording", action="store_true", help="leave out the running farm")
    parser.add_argument("--against", metavar="COMMAND", help="another release's gisfarm")
    parser.add_argument(
        "--steady-only", action="store_true", help="nothing but the steady runs on live Slurm"
    )
    args = parser.parse_args()
    # As pip does on installing.
    compileall.compile_dir(CHECKOUT / "gisfarm", quiet=1)
    print("Medians, with the least and the most of the rounds.")
    with tempfile.TemporaryDirectory() as scratch:

        def folder():
            return Path(tempfile.mkdtemp(dir=scratch))

        measure_small_farm(args.against, folder())
        ours = {n: measure(n, args, folder()) for n in args.sizes}
        if {10_000, 100_000} <= ours.keys():
            show("from 10,000 to 100,000 jobs", [ours[100_000] / ours[10_000]])
        if not (args.no_recording or args.steady_only):
            measure_running_farm(args.rounds, folder())


if __name__ == "__main__":
    main()
