"""The history's speed: `python -m benchmarks.history [JOBS]`.

A file of a million CCJL lines (500 users, 20 queues, a year) is imported and exported by the real
commands, and converted to JSON by Miller. Times are CPU seconds and memory is the peak resident
size of each process. A tenth of the lines, in a history of their own, shows how time grows; the
time that a command takes on no lines at all is left out of that ratio, which is therefore mere
noise below some 300,000 lines.

A steady `publish` reads a live Slurm with over 1,000 jobs, of which 50 end before each run, and
writes to a live slapd. Runs with an empty history and with the full one take turns. So small a
farm is the hardest case for the ratio. Last come the recording of 2,500 ended jobs, offered beside
the 5,000 of the two runs before, and the queries of the dashboard, on the full history.
"""

import filecmp
import gc
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from gisfarm.config.settings import Settings
from gisfarm.history import queries
from gisfarm.history.queries import Selection
from gisfarm.history.recorder import record_ended_jobs, record_farm
from gisfarm.history.store import open_history
from gisfarm.history.usage import GROUPINGS, usage_of
from gisfarm.model import FinishedJob, Node, Queue
from gisfarm.model.changes import JobChanges
from gisfarm.model.lifecycle import lifecycle_of
from gisfarm.snapshots import encode_snapshot
from tests.support.command import GISFARM
from tests.support.directory import PrivateDirectory
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot
from tests.support.slurm import SlurmLab

DAY = 86400
YEAR = 365 * DAY
ROUNDS = 9
QUEUES = ["long", *(f"queue{number}" for number in range(19))]


def write_ccjl(path, jobs):
    chance = random.Random(1)
    with path.open("w") as file:
        for number in range(jobs):
            submit = NOON - YEAR - DAY + number * YEAR // jobs
            start, user = submit + chance.randrange(3600), chance.randrange(500)
            kind, cores = chance.choice([("serial", 1), ("mpi", 24)])
            file.write(
                f"job_id:{10**7 + number}|rapi:abc-{user // 5:03}-aa|start_time:{start}|"
                f"submit_time:{submit}|state:done|ccri:haz-{user:03}-01|resource_id:lab|"
                f"memory_requested:<NULL>|end_time:{start + chance.randrange(36000)}|"
                f"job_type:{kind}|scheduling_class:{chance.choice(QUEUES)}|"
                f"suspension_history:<NULL>|ncores:{cores}\n"
            )


def cost(*command, state):
    """CPU seconds, peak megabytes and wall seconds of a command."""
    began = time.perf_counter()
    env = {**os.environ, "GISFARM_STATE_DIR": str(state)}
    process = subprocess.Popen(list(map(str, command)), env=env, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, time.perf_counter() - began


def round_trip(folder, name, jobs):
    log, copy, state = folder / f"{name}.ccjl", folder / "copy.ccjl", folder / name
    write_ccjl(log, jobs)
    imported = cost(*GISFARM, "history", "import", log, state=state)
    exported = cost(*GISFARM, "history", "export", "--format", "ccjl", "-o", copy, state=state)
    assert filecmp.cmp(log, copy, shallow=False)
    return imported, exported


def show_round_trips(folder, jobs):
    sizes = {"none": 0, "tenth": jobs // 10, "full": jobs}
    costs = [round_trip(folder, name, size) for name, size in sizes.items()]
    convert = ("--idkvp", "--ifs", "|", "--ips", ":", "--ojson", "cat", folder / "full.ccjl")
    miller_seconds, miller_mb, miller_wall = cost("mlr", *convert, state=folder)
    print(
        f"{jobs:,} CCJL lines; Miller converts them in {miller_seconds:.1f} s "
        f"({miller_wall:.1f} s on the clock), {miller_mb:.0f} MB"
    )
    for what, (fixed, *_), (small, *_), full in zip(("import", "export"), *costs):
        seconds, megabytes, wall = full
        print(
            f"  {what}: {seconds:.1f} s, {seconds / miller_seconds:.2f} x Miller "
            f"({wall / miller_wall:.2f} x on the clock); {megabytes:.0f} MB; "
            f"{(seconds - fixed) / (small - fixed):.1f} x a tenth of the lines (linear: 10)"
        )
    print(f"  on disk: {(folder / 'full/history.sqlite3').stat().st_size / jobs:.0f} bytes a job")


def publishing_cost(directory):
    """Wall and CPU seconds of one run."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    directory.gisfarm("publish", "--provider", "slurm")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, sum(after[:2]) - sum(before[:2])


def show_publishing(folder):
    empty, full = PrivateDirectory(folder / "empty"), PrivateDirectory(folder / "full")
    with SlurmLab() as slurm, empty, full:
        os.environ["SLURM_CONF"] = slurm.env["SLURM_CONF"]
        waiting = slurm.load(1000 + 50 * ROUNDS)
        costs = {empty: [], full: []}
        for directory in costs:
            publishing_cost(directory)
        for turn in range(ROUNDS):
            slurm.run("scancel", *(waiting.pop() for _ in range(50)))
            for directory in (empty, full) if turn % 2 else (full, empty):
                costs[directory].append(publishing_cost(directory))
    print("A steady publish, with an empty history and with the full one")
    for what, without, with_history in zip(("wall", "CPU"), zip(*costs[empty]), zip(*costs[full])):
        low, high = statistics.median(without), statistics.median(with_history)
        print(f"  {what}: {low:.3f} s and {high:.3f} s, {high / low:.2f} x")


def seconds_of(function, *arguments):
    """Wall and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    function(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu


def in_words(seconds):
    return "{:.3f} s ({:.3f} s of CPU)".format(*seconds)


def finished_in(turn):
    jobs = (
        sample_job(
            str(2 * 10**7 + turn * 2500 + n), queue=QUEUES[n % 20], user=f"haz-{n % 500:03}-01"
        )
        for n in range(2500)
    )
    end = NOON + 60 * turn
    return [
        FinishedJob(job._replace(start_time=NOON - 500, hosts=("n1",)), "completed", end, 0)
        for job in jobs
    ]


def recording_seconds(turn):
    finished = [one for past in range(max(0, turn - 2), turn + 1) for one in finished_in(past)]
    snapshot = sample_snapshot(sample_farm(finished_jobs=tuple(finished)))
    changes = JobChanges(removed=[one.job for one in finished[-2500:]])
    return seconds_of(record_ended_jobs, Settings(), snapshot, lifecycle_of(snapshot, changes))


def show_sampling(folder):
    """Beside storing the snapshot, which every run does too."""
    os.environ["GISFARM_STATE_DIR"] = str(folder / "samples")
    print("Storing a sample and looking for changes")
    for node_count, job_count, queue_count in ((4, 10, 2), (10_000, 100_000, 20)):
        nodes = tuple(Node(f"n{n}", n % 50 > 0, 64, 0, used_cpus=64) for n in range(node_count))
        names = tuple(node.name for node in nodes)
        queues = tuple(Queue(name, node_names=names) for name in QUEUES[:queue_count])
        jobs = tuple(sample_job(str(n), queue=QUEUES[n % queue_count]) for n in range(job_count))
        farm = sample_farm(nodes=nodes, queues=queues, jobs=jobs)
        snapshots = [sample_snapshot(farm, collected_at=NOON + 60 * n) for n in range(ROUNDS)]
        sampling, encoding = (
            statistics.median(seconds_of(function, one)[1] for one in snapshots)
            for function in (partial(record_farm, Settings()), encode_snapshot)
        )
        print(
            f"  {node_count:,} nodes, {job_count:,} jobs: {sampling:.3f} s of CPU, "
            f"{sampling / encoding:.2f} x encoding the snapshot"
        )


def show_recording_and_queries(folder):
    gc.disable()  # As in `publish`.
    print("Recording 2,500 ended jobs")
    for name in ("empty", "full"):
        os.environ["GISFARM_STATE_DIR"] = str(folder / name)
        medians = map(statistics.median, zip(*map(recording_seconds, range(ROUNDS))))
        print(f"  {name} history: {in_words(medians)}")
    print("Queries")
    with open_history(Settings()) as history:
        for what, query, *arguments in (
            ("one job", queries.recent_jobs, Selection(local_id="10000007")),
            ("a user's jobs", queries.recent_jobs, Selection(user="haz-007-01")),
            ("a state that no job has", queries.recent_jobs, Selection(outcome="timeout")),
            ("count of all jobs", queries.count_jobs, Selection("lab")),
            ("a queue's year by day", queries.queue_trend, "lab", "long", NOON - YEAR, NOON, DAY),
            ("a month's usage by day", usage_of, "day", Selection(since=NOON - 30 * DAY)),
            *((f"all usage by {by}", usage_of, by, Selection()) for by in GROUPINGS),
        ):
            print(f"  {what}: {in_words(seconds_of(query, history, *arguments))}")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["GISFARM_CONFIG"] = os.devnull
        show_round_trips(folder, int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
        show_publishing(folder)
        show_recording_and_queries(folder)
        show_sampling(folder)


if __name__ == "__main__":
    main()
