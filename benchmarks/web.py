"""How long each page takes: `python -m benchmarks.web [--jobs N]`.

A real slapd holds 100,000 jobs, nine in ten of them in one queue. The history holds ten times as
many, all of the last month and half of them of that queue, and 100,000 jobs have reported.
Personal data is shown, which is the slower case. Each page is fetched from `gisfarm serve` over
HTTP three times, the very first included, and the slowest counts. Then the jobmanager is published
anew, and the pages are fetched in turn for as long as the server takes to read all jobs again.
The mean CPU time of the server, without slapd's, tells a slow page from a busy machine.
"""

import argparse
import os
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks.monitor import fill, show
from gisfarm.history.record import JobRecord
from gisfarm.model import Node, Queue
from tests.support.directory import PrivateDirectory
from tests.support.samples import sample_farm, sample_job
from tests.web.support import Served, entries_of, fresh_snapshot, store_history

MONTH = 30 * 86400
QUEUES = ["long", *(f"queue{number}" for number in range(199))]
REASONS = ("Priority", "Resources", "QOSMaxJobsPerUserLimit")
RECORDS_AT_ONCE = 20_000
ROUNDS = 3


def paths(jobs):
    return [
        *("queues", "queue?queue=long", "queue?queue=long&span=month"),
        *("jobs", f"jobs?offset={jobs - 50}", "jobs?q=user49&state=idle", "job?id=7"),
        *("history", f"history?offset={10 * jobs - 50}", "history?queue=long&outcome=timeout"),
        *("jobs?q=7_[1-9]", "history?id=1", "reports?q=7_[1-9]"),
        *("history?since=7d&outcome=unsuccessful", "explorer?key=Memory&by=WorkerNode"),
        *("reports", "reports?q=n49", "explorer", "explorer?key=Memory&by=SiteName"),
        *("usage", "usage?span=year", "usage?span=month&by=queue", "changes"),
        *("api/jobs?limit=1000", "metrics"),
    ]


def large_farm(jobs):
    chance, now = random.Random(1), int(time.time())
    nodes = tuple(Node(f"n{number}", True, 64, 3) for number in range(500))

    def job(number):
        queue = "long" if number % 10 else chance.choice(QUEUES)
        own = {"user": f"user{number % 500}", "name": f"fit-{number}", "submit_time": now - number}
        if number % 3:
            return sample_job(
                str(number), "idle", queue, pending_reason=chance.choice(REASONS), **own
            )
        own.update(start_time=now, wall_seconds=60, hosts=(chance.choice(nodes).name,))
        return sample_job(str(number), "running", queue, **own)

    names = tuple(node.name for node in nodes)
    queues = tuple(Queue(name, node_names=names) for name in QUEUES)
    return sample_farm(queues=queues, nodes=nodes, jobs=tuple(map(job, range(jobs))))


def fill_history(records):
    chance, now = random.Random(1), int(time.time())

    def record(number):
        end = now - MONTH + number * MONTH // records
        times = end - 3600 - chance.randrange(3600), end - 3600, end
        outcome = chance.choice(["completed"] * 9 + ["failed"])
        queue = "long" if number % 2 else chance.choice(QUEUES)
        return JobRecord("lab", str(number), "batch", *times, outcome, queue, "ann", cpus=4)

    for first in range(0, records, RECORDS_AT_ONCE):
        store_history(map(record, range(first, min(first + RECORDS_AT_ONCE, records))))


def seconds_for(served, path):
    began = time.perf_counter()
    status, text = served.get(path)
    assert status == 200, text
    return time.perf_counter() - began


def time_pages_during_a_reading(served, directory, jobs):
    totals = [served.json(name)["total"] for name in ("jobs", "history", "reports")]
    assert totals == [jobs, 10 * jobs, jobs], totals
    (jobmanager,) = directory.search("(objectClass=farmJobManager)")
    read_at, slowest = served.json("jobs")["jobs_read_at"], (0, "")
    directory.modify(
        f"dn: {jobmanager.dn}\nchangetype: modify\nreplace: farmFreeCPUs\nfarmFreeCPUs: 1\n"
    )
    began = time.perf_counter()
    while served.json("jobs")["jobs_read_at"] == read_at:
        slowest = max(slowest, *((seconds_for(served, path), path) for path in paths(jobs)))
    show("time until the new jobs show, under that load", f"{time.perf_counter() - began:.1f} s")
    show(f"slowest meanwhile: /{slowest[1]}", f"{slowest[0]:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=100_000)
    jobs = parser.parse_args().jobs
    config = "web: {personal_data: true}\nmonitor: {receive: false}"
    with (
        tempfile.TemporaryDirectory() as folder,
        PrivateDirectory(Path(folder, "state"), config) as directory,
        ProcessPoolExecutor(1) as pool,
    ):
        os.environ.update(directory.env)
        # The stores fill on one core while the directory fills and the server starts on another.
        filling = [pool.submit(fill_history, 10 * jobs), pool.submit(fill, jobs)]
        directory.add(entries_of(fresh_snapshot(large_farm(jobs))))
        began = time.perf_counter()
        with Served() as served:
            process = psutil.Process(served.process.pid)
            show(f"start of serve with {jobs:,} jobs", f"{time.perf_counter() - began:.1f} s")
            for task in filling:
                task.result()
            for path in paths(jobs):
                before = sum(process.cpu_times()[:4])
                slowest = max(seconds_for(served, path) for _ in range(ROUNDS))
                used = (sum(process.cpu_times()[:4]) - before) / ROUNDS
                show(f"/{path}", f"{slowest:.2f} s (CPU {used:.2f} s)")
            time_pages_during_a_reading(served, directory, jobs)
            show("resident size of serve", f"{process.memory_info().rss / 2**20:.0f} MB")


if __name__ == "__main__":
    main()
