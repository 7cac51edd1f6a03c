"""Job events: whether reading grows linearly in bounded memory, and what sending adds to a run.

Reading: `gisfarm events read` gets N and then 5 N jobs, with every end after every start, so that
all jobs are unfinished at once. Time and peak memory are those of the process.
Sending: `emit_events` is given a farm of 100,000 running jobs, of which 2,500 have just started,
while 2,500 others have ended: 12,500 events. The broker is a real Mosquitto on loopback.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from gisfarm.config import Settings
from gisfarm.config.events import EventSettings
from gisfarm.errors import GisfarmError
from gisfarm.events.sender import emit_events
from gisfarm.model.changes import JobChanges
from gisfarm.model.lifecycle import lifecycle_of
from tests.events.helpers import as_lines, lifecycle
from tests.support.command import GISFARM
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


def send(folder):
    jobs = [sample_job(str(n), "running", start_time=NOON, hosts=("n1",)) for n in range(102_500)]
    runs = {
        "the first run": (jobs[:100_000], JobChanges(jobs[:100_000])),
        "a steady run": (jobs[2500:], JobChanges(jobs[100_000:], (), jobs[:2500])),
        "a run without news": (jobs[2500:], JobChanges()),
    }
    broker = Mosquitto(folder / "broker")
    broker.start()
    os.environ["GISFARM_STATE_DIR"] = str(folder / "state")
    try:
        for name, (running, changes) in runs.items():
            snapshot = sample_snapshot(sample_farm(jobs=tuple(running)))
            began = time.monotonic()
            try:
                emit_events(
                    Settings(events=EventSettings(broker.url)),
                    snapshot,
                    lifecycle_of(snapshot, changes),
                )
            except GisfarmError as error:
                print(f"MISSED: {error}")
            print(f"sending in {name}: {time.monotonic() - began:.2f} s (target: under 6)")
    finally:
        broker.stop()


def main():
    with tempfile.TemporaryDirectory() as name:
        (few_seconds, few_mb), (seconds, mb) = (read(Path(name), n * JOBS) for n in (1, 5))
        print(f"reading: {15 * JOBS / seconds:,.0f} events a second")
        print(f"5 times the jobs: {seconds / few_seconds:.1f} times the time (target: about 5)")
        print(f"and {mb / few_mb:.2f} times the memory, {mb:.0f} MB (target: about 1)")
        send(Path(name))


if __name__ == "__main__":
    main()
