"""Job events: whether reading grows linearly in bounded memory, and what sending adds to a run.

Reading: `gisfarm events read` gets N and then 5 N jobs, with every end after every start, so that
all jobs are unfinished at once. Time and peak memory are those of the process.
Sending: `emit_events` is given a farm of 100,000 running jobs, of which 2,500 have just started,
while 2,500 others have ended: 12,500 events. The broker is a real Mosquitto on loopback. In each
round that is set against a steady `publish` of as many jobs, on the Slurm of `benchmarks.publish`.
A real run sends while it writes the directory, and so loses less than this.
"""

import argparse
import compileall
import gc
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path

from benchmarks.publish import CHANGED, churn, loaded_slurm, show, timed_publish
from gisfarm.config import Settings
from gisfarm.config.events import EventSettings
from gisfarm.events.sender import emit_events
from gisfarm.model.changes import JobChanges
from gisfarm.model.lifecycle import lifecycle_of
from tests.events.helpers import as_lines, lifecycle
from tests.support.command import CHECKOUT, GISFARM
from tests.support.directory import PrivateDirectory
from tests.support.mosquitto import Mosquitto
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot

JOBS = 4000


def read(folder, jobs):
    file = folder / f"{jobs}.events"
    with file.open("w") as lines:
        for part in (slice(2), slice(2, None)):
            lines.writelines(as_lines(lifecycle(f"{n}.io01")[part]) for n in range(jobs))
    env = {**os.environ, "GISFARM_STATE_DIR": str(folder / f"state-{jobs}")}
    began = time.monotonic()
    process = subprocess.Popen([*GISFARM, "events", "read", file], env=env)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - began, usage.ru_maxrss / 1024


def sender(size, broker, folder):
    """A function that sends one more run's events, and returns the time on the clock and of CPU."""
    os.environ["GISFARM_STATE_DIR"] = str(folder / "sender")
    settings, turnover = Settings(events=EventSettings(broker.url)), round(size * CHANGED / 2)
    numbers = count()

    def start(jobs):
        return [
            sample_job(str(n), "running", start_time=NOON - n % 3600, hosts=("n1",))
            for n in islice(numbers, jobs)
        ]

    def emit(changes):
        snapshot = sample_snapshot(sample_farm(jobs=tuple(running)))
        happened = lifecycle_of(snapshot, changes)
        began = time.perf_counter(), time.process_time()
        emit_events(settings, snapshot, happened)
        return time.perf_counter() - began[0], time.process_time() - began[1]

    def send():
        ended, new = running[:turnover], start(turnover)
        running[:] = [*running[turnover:], *new]
        return emit(JobChanges(new, (), ended))

    running = start(size)
    emit(JobChanges(running))
    return send


def measure_sending(size, rounds, folder):
    # As in the command.
    gc.disable()
    with ExitStack() as stack:
        slurm, waiting = loaded_slurm(size, stack)
        env = {**slurm.env, **stack.enter_context(PrivateDirectory(folder / "state", "")).env}
        timed_publish(env)
        broker = Mosquitto(folder / "broker")
        broker.start()
        stack.callback(broker.stop)
        send, took = sender(size, broker, folder), []
        for _ in range(rounds):
            waiting = churn(slurm, waiting)
            took.append((timed_publish(env), send()))
    for at, clock in enumerate(("clock", "CPU")):
        show(f"{clock}: a run", [run[at] for run, _ in took], "s")
        show(f"{clock}: sending", [sending[at] for _, sending in took], "s")
        show(f"{clock}: sending / a run", [sending[at] / run[at] for run, sending in took])


def measure_reading(folder):
    (few_seconds, few_mb), (seconds, mb) = (read(folder, n * JOBS) for n in (1, 5))
    print(f"reading: {15 * JOBS / seconds:,.0f} events a second")
    print(f"5 times the jobs: {seconds / few_seconds:.1f} times the time")
    print(f"and {mb / few_mb:.2f} times the memory, {mb:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000, help="of the farm that sends")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-reading", action="store_true")
    args = parser.parse_args()
    compileall.compile_dir(CHECKOUT / "gisfarm", quiet=1)
    with tempfile.TemporaryDirectory() as name:
        if not args.no_reading:
            measure_reading(Path(name))
        measure_sending(args.jobs, args.rounds, Path(name))


if __name__ == "__main__":
    main()
