"""What 10,000 nodes cost: `python -m benchmarks.nodes [--against COMMAND]`.

The farm is a grown recording: 50,000 running jobs on 10,000 nodes in 200 queues, of which 5% change
between runs. COMMAND is another release's gisfarm, which publishes the same steps, in turn with
this one, into a directory of its own. CPU time is that of the run and its tools, and of slapd.
Then the nodes' pages are fetched three times each, and the slowest counts.
"""

import argparse
import compileall
import os
import resource
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.grown_slurm import grow
from benchmarks.publish import show, start_directory
from benchmarks.web import ROUNDS, seconds_for
from tests.support.command import CHECKOUT, GISFARM
from tests.web.support import Served

PATHS = ("nodes", "nodes?state=busy", "nodes?block=50", "nodes?queue=queue7", "api/nodes")


def publish(command, directory, step):
    """Seconds on the clock, of CPU in the run, and of CPU with slapd's."""

    def clocks():
        own = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return time.perf_counter(), own, own + sum(psutil.Process(directory.pid).cpu_times()[:2])

    before, env = clocks(), {**os.environ, **directory.env}
    subprocess.run([*command, "publish", "--replay", step], env=env, check=True)
    return [after - began for began, after in zip(before, clocks())]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against", metavar="COMMAND")
    parser.add_argument("--jobs", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    compileall.compile_dir(CHECKOUT / "gisfarm", quiet=1)
    commands = {"this": GISFARM, **({"other": [args.against]} if args.against else {})}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        directories, runs = {}, defaultdict(list)
        for name, command in commands.items():
            config = "monitor: {receive: no}"
            directories[name] = start_directory(command, Path(scratch, name), stack, config)
        for step in range(args.rounds + 1):
            folder = grow(Path(scratch, f"step{step}"), jobs=args.jobs, step=step)
            for name in sorted(commands, reverse=step % 2):
                runs[name].append(publish(commands[name], directories[name], folder))
        for at, label in enumerate(("on the clock", "CPU", "CPU with slapd")):
            steady = {name: [run[at] for run in own[1:]] for name, own in runs.items()}
            for name, seconds in steady.items():
                show(f"{label}: {name}", seconds, "s")
            if args.against:
                show(f"{label}: this / other", [a / b for a, b in zip(*map(steady.get, commands))])

        with Served(env=directories["this"].env) as served:
            process = psutil.Process(served.process.pid)
            assert served.json("nodes")["total"] == 10_000
            for path in PATHS:
                before = sum(process.cpu_times()[:4])
                show(f"/{path}", [max(seconds_for(served, path) for _ in range(ROUNDS))], "s")
                show("  CPU", [(sum(process.cpu_times()[:4]) - before) / ROUNDS], "s")


if __name__ == "__main__":
    main()
