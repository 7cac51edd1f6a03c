"""What the benchmarks share that set `gisfarm publish` beside a batch system's bare listing.

The bare command is the listing that gisfarm runs, with its output thrown away; its time is the mean
of a call just before gisfarm and one just after. gisfarm is timed as a whole process with default
settings, history included. CPU time is that of a command and its children, not the servers'.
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

from benchmarks.publish import publish, show
from tests.support.command import CHECKOUT


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def bare(argv, env):
    """Seconds, and seconds of CPU time."""
    began, cpu = time.perf_counter(), cpu_seconds()
    subprocess.run(argv, env={**os.environ, **env}, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began, cpu_seconds() - cpu


def compare(provider, argv, env, rounds):
    """`rounds` yields each time that it has changed the farm."""
    show("first load", [publish(env, "--provider", provider)[0]], "s")
    figures, name = defaultdict(list), argv[0]
    for _ in rounds:
        before, cpu = bare(argv, env), cpu_seconds()
        seconds, megabytes = publish(env)
        cpu = cpu_seconds() - cpu
        bare_seconds, bare_cpu = (sum(pair) / 2 for pair in zip(before, bare(argv, env)))
        figures[name, "s"].append(bare_seconds)
        figures["gisfarm", "s"].append(seconds)
        figures[f"gisfarm / {name}", ""].append(seconds / bare_seconds)
        figures[f"{name}, CPU time", "s"].append(bare_cpu)
        figures["gisfarm, CPU time", "s"].append(cpu)
        figures[f"gisfarm / {name}, CPU time", ""].append(cpu / bare_cpu)
        figures["peak memory, steady", "MB"].append(megabytes)
    for (label, unit), values in figures.items():
        show(label, values, unit)


def main(measure, description, jobs):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", type=int, default=jobs)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    # As pip does on installing.
    compileall.compile_dir(CHECKOUT / "gisfarm", quiet=1)
    print(f"{args.jobs:,} jobs. Medians, with the least and the most of the rounds.", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        measure(args.jobs, args.rounds, Path(scratch))
