"""What job reports cost: `python -m benchmarks.monitor [--jobs N]`.

Queries. The store is filled with 100,000 ended jobs, each with all that `gisfarm run` sends, and
each query is timed once on a connection of its own.

Receiver. With that store, this process sends 2,000 datagrams a second on loopback for 15 s: the
first, periodic and last reports of 5,000 new jobs. Those stored are counted against those sent.
The time that the receiver then needs to empty its queue shows whether it kept up.

Monitor. Meanwhile `gisfarm run` watches 20 sleeping processes, with the default settings. Its
own three processes' CPU time is read from the scheduler, after start-up and again at the end.
Memory is the sum of their proportional set sizes, which counts a shared page once.
"""

import argparse
import contextlib
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from gisfarm.config import load_settings
from gisfarm.monitor import apmon
from gisfarm.monitor.database import store_path
from gisfarm.monitor.keys import SUMMARISED
from gisfarm.monitor.measurements import open_measurements
from gisfarm.monitor.queries import open_reports
from gisfarm.monitor.receiver import Receiver
from tests.support.command import GISFARM
from tests.support.reports import datagram, statistics, store_reports

RATE, SECONDS, LIVE_JOBS = 2000, 15, 5000
MEASURED = ("WallTime", "CPUTime", "Load", "NetworkIN", "NetworkOUT", "CPU", "Memory", "Disk Space")


def report(number, status=None):
    values = {name: round(random.uniform(1, 4000), 3) for name in MEASURED}
    for name in SUMMARISED:
        values.update(statistics(name, 1.5, 2.5, 3.5))
    if status:
        values.update(Status=status, LocalJobID=str(number), WorkerNode=f"n{number % 500}")
        values.update(BatchSystem="slurm", BatchCluster="lab", MACID="02:00:00:00:00:01")
        values.update(ReportInterval=60, SiteName=f"site{number % 7}", JobExitCode=0)
    return values


def fill(jobs):
    """Store this many ended jobs, called job0 and so on."""
    store_reports(datagram(f"job{n}", report(n, "Succeeded")) for n in range(jobs))


def show(name, figure):
    print(f"{name:<52}{figure:>26}", flush=True)


@contextlib.contextmanager
def timed(name):
    started, used = time.perf_counter(), time.process_time()
    yield
    elapsed, used = time.perf_counter() - started, time.process_time() - used
    show(name, f"{elapsed:.3f} s ({used:.3f} s of CPU)")


def time_queries(jobs):
    settings = load_settings()
    show(f"store of {jobs:,} jobs", f"{store_path(settings).stat().st_size / 2**20:.0f} MB")
    for name, query in {
        "last page of jobs": lambda r: r.jobs(offset=jobs - 50),
        "search": lambda r: r.jobs(search="n49", state="succeeded"),
        "counts by state": lambda r: r.state_counts(),
        "one job": lambda r: r.details("task", "job7"),
        "jobs of a batch job": lambda r: r.of_batch_job("lab", "7"),
        "keys": lambda r: r.keys(),
        "Memory by SiteName": lambda r: r.distribution("Memory", "SiteName"),
        "Memory by Load": lambda r: r.distribution("Memory", "Load"),
    }.items():
        with timed(name), open_reports(settings) as reports:
            assert query(reports)
    now = int(time.time())
    with open_measurements(settings) as measured:
        with timed("measurements of a million records with no report"):
            assert not any(measured.of("lab", str(jobs + n), 0, now) for n in range(1_000_000))
        with timed(f"measurements of {jobs // 10:,} records with one"):
            assert all(measured.of("lab", str(n), 0, now) for n in range(jobs // 10))


def time_receiver(receiver):
    rounds = RATE * SECONDS // LIVE_JOBS
    statuses = {1: "Running", rounds: "Succeeded"}
    start = int(time.time()) - 60 * rounds
    payloads = [
        apmon.encode(
            datagram(f"live{n}", report(n, statuses.get(turn)), at=start + 60 * turn)._replace(
                instance=n, sequence=turn
            )
        )
        for turn in range(1, rounds + 1)
        for n in range(LIVE_JOBS)
    ]
    before, started = os.times(), time.monotonic()
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for count, payload in enumerate(payloads):
            if (early := started + count / RATE - time.monotonic()) > 0:
                time.sleep(early)
            sender.sendto(payload, receiver.address)
    sent = time.monotonic()
    receiver.stop()
    used = sum(os.times()[2:4]) - sum(before[2:4])
    show("datagrams sent a second", f"{len(payloads) / (sent - started):,.0f}")
    show("of them not stored", f"{1 - receiver.counters.stored / len(payloads):.3%}")
    show("dropped by the kernel", f"{len(payloads) - receiver.counters.received:,}")
    show("dropped for a full queue", f"{receiver.counters.overflowed:,}")
    show("time to store the rest and stop", f"{time.monotonic() - sent:.2f} s")
    show("receiver's CPU time over the time of sending", f"{used / (sent - started):.0%}")


@contextlib.contextmanager
def monitor_cost():
    with socket.socket(type=socket.SOCK_DGRAM) as sink:
        sink.bind(("127.0.0.1", 0))
        sink.settimeout(60)
        script = "for n in $(seq 20); do sleep 600 & done; wait"
        to = f"127.0.0.1:{sink.getsockname()[1]}"
        command = [*GISFARM, "run", "--to", to, "--", "sh", "-c", script]
        with subprocess.Popen(command, start_new_session=True) as job:
            try:
                sink.recv(apmon.MAX_BYTES)
                supervisor = psutil.Process(job.pid)
                ours = [supervisor, *(one for one in supervisor.children() if one.name() != "sh")]
                at_start, started = cpu_seconds(ours), time.monotonic()
                yield
                share = (cpu_seconds(ours) - at_start) / (time.monotonic() - started)
                memory = [one.memory_full_info() for one in ours]
            finally:
                os.killpg(job.pid, signal.SIGTERM)
    show("monitor's CPU time at start-up", f"{at_start:.2f} s")
    show("monitor's share of a core after that", f"{share:.2%}")
    show("monitor's memory", f"{sum(one.pss for one in memory) / 2**20:.1f} MB")
    show("resident size of its largest process", f"{max(one.rss for one in memory) / 2**20:.1f} MB")


def cpu_seconds(processes):
    """In nanoseconds rather than in the ticks that psutil reads."""
    files = [
        file for one in processes for file in Path(f"/proc/{one.pid}/task").glob("*/schedstat")
    ]
    if not files:
        return sum(sum(one.cpu_times()[:2]) for one in processes)
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=100_000)
    jobs = parser.parse_args().jobs
    random.seed(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(GISFARM_STATE_DIR=folder, GISFARM_CONFIG=os.devnull)
        with monitor_cost():
            fill(jobs)
            time_queries(jobs)
            with Receiver(load_settings(), port=0) as receiver:
                time_receiver(receiver)


if __name__ == "__main__":
    main()
