"""`gisfarm publish` beside a bare condor_q, on a real HTCondor and a real slapd.

Between rounds 5% of the jobs change: a third of those end, a third are new and a third are put on
hold. The bare command is the listing that gisfarm runs, with its output thrown away; its time is
the mean of a call just before gisfarm and one just after. gisfarm is timed as a whole process with
default settings, history included. CPU time is that of a command and its children, not the
servers'.
"""

import argparse
import compileall
import os
import resource
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.publish import CHANGED, publish, show
from gisfarm.providers.htcondor.jobs import JOB_ATTRIBUTES
from tests.support.command import CHECKOUT, wait_for
from tests.support.directory import PrivateDirectory
from tests.support.htcondor import CondorLab

BARE = [
    "condor_q",
    "-allusers",
    "-stream-results",
    "-json",
    "-attributes",
    ",".join(JOB_ATTRIBUTES),
]


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def bare(env):
    """Seconds, and seconds of CPU time."""
    began, cpu = time.perf_counter(), cpu_seconds()
    subprocess.run(BARE, env={**os.environ, **env}, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began, cpu_seconds() - cpu


def load(pool, count):
    """One cluster of jobs that no machine can take, each with its own name. Returns its id."""
    lines = ("request_cpus = 16", '+JobBatchName = "job-$(ClusterId)-$(ProcId)"')
    return pool.submit("bulk", *lines, count=count).partition(".")[0]


def measure(size, rounds, folder):
    with CondorLab() as pool, PrivateDirectory(folder / "state", "") as directory:
        third = max(round(size * CHANGED / 3), 1)
        clusters = [load(pool, third) for _ in range(2 * rounds)]
        load(pool, size - 2 * rounds * third)
        env = {**pool.env, **directory.env}
        print(f"{size:,} jobs", flush=True)
        show("first load", [publish(env, "--provider", "htcondor")[0]], "s")
        figures = defaultdict(list)
        for ended, held in zip(clusters[::2], clusters[1::2]):
            pool.run("condor_rm", ended)
            pool.run("condor_hold", held)
            load(pool, third)
            wait_for(lambda ended=ended: not pool.run("condor_q", ended, "-af", "ProcId"), 600)
            before, cpu = bare(env), cpu_seconds()
            seconds, megabytes = publish(env)
            cpu = cpu_seconds() - cpu
            bare_seconds, bare_cpu = (sum(pair) / 2 for pair in zip(before, bare(env)))
            figures["condor_q", "s", None].append(bare_seconds)
            figures["gisfarm", "s", None].append(seconds)
            figures["gisfarm / condor_q", "", "at most 2"].append(seconds / bare_seconds)
            figures["condor_q, CPU time", "s", None].append(bare_cpu)
            figures["gisfarm, CPU time", "s", None].append(cpu)
            figures["gisfarm / condor_q, CPU time", "", None].append(cpu / bare_cpu)
            figures["peak memory, steady", "MB", "under 150"].append(megabytes)
        assert len(directory.search("(objectClass=farmJob)", "1.1")) == size
        for (label, unit, target), values in figures.items():
            show(label, values, unit, target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    # As pip does on installing.
    compileall.compile_dir(CHECKOUT / "gisfarm", quiet=1)
    print("Medians, with the least and the most of the rounds.")
    with tempfile.TemporaryDirectory() as scratch:
        measure(args.jobs, args.rounds, Path(scratch))


if __name__ == "__main__":
    main()
