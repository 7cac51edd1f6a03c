"""Accuracy and cost of the waits: `python -m benchmarks.waits [--cost-only] [TRACE...]`.

Each trace is scored as `gisfarm waits score` does it: whole, and then its earlier and later half
of the scored jobs apart, to show that no single episode carries the result. By default the traces
are LPC-EGEE, CEA-Curie and SDSC-Par from the Parallel Workloads Archive (Feitelson, Tsafrir and
Krakov, 2014), in ../shared/public/traces.

The figures are the table's. Its loss is divided by that of the queue's bound, which is release
1.0's, and by that of the rolling quantile.

The cost is all that waits add to a run: learning, their memory, and comparing and storing the jobs'
expected starts. The run has 100,000 jobs of 6 sizes in 20 queues, submitted over a week, of which
5,000 have just started. The history holds a million jobs.
"""

import argparse
import gc
import os
import random
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from gisfarm.config.settings import Settings
from gisfarm.history.record import JobRecord
from gisfarm.history.store import open_history
from gisfarm.model import Job, Queue
from gisfarm.model.changes import compare_jobs
from gisfarm.model.lifecycle import lifecycle_of
from gisfarm.snapshots import decode_snapshot, encode_snapshot
from gisfarm.waits import WaitMemory, add_expected_starts, add_wait_estimates
from gisfarm.waits.scoring import ESTIMATOR, forecasts, score
from gisfarm.waits.traces import queues_of_trace
from tests.support.command import CHECKOUT
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot

WEEK = 7 * 86400
QUEUES = [f"queue{number}" for number in range(20)]


def figures_of(made):
    scores = score(made)
    ours, queue = scores.job_figures(), scores.methods[ESTIMATOR].figures()
    rolling = scores.methods["rolling_quantile"].figures()
    ours["to_queue"] = ours["pinball_minutes"] / queue["pinball_minutes"]
    ours["to_rolling"] = ours["pinball_minutes"] / rolling["pinball_minutes"]
    return ours


def halves(made):
    made = sorted(made, key=lambda forecast: forecast.time)
    middle = statistics.median(forecast.time for forecast in made for _ in forecast.waits)
    return [one for one in made if one.time < middle], [one for one in made if one.time >= middle]


def show(name, figures):
    print(
        f"{name:32} {figures['coverage']:8.1%} {figures['coverage_large']:6.1%}"
        f" {figures['pinball_minutes']:8.1f} {figures['to_queue']:8.3f}"
        f" {figures['to_rolling']:10.2f} {figures['hit']:6.1%} {figures['hit_long'] or 0:9.1%}"
    )


def accuracy(paths):
    print(f"{'':32} coverage  large  pinball  / queue  / rolling    hit  hit long")
    results = []
    for path in paths:
        made = [forecast for jobs in queues_of_trace(path) for forecast in forecasts(jobs)]
        results.append(figures_of(made))
        show(path.name, results[-1])
        for name, half in zip(("  earlier half", "  later half"), halves(made)):
            show(name, figures_of(half))
    least, most = (pick(one["coverage"] for one in results) for pick in (min, max))
    large = min(one["coverage_large"] for one in results)
    ratios = [one["to_queue"] for one in results]
    mean = statistics.geometric_mean(ratios)
    print(f"Coverage: {least:.1%} to {most:.1%}, and of large jobs at least {large:.1%}")
    print(f"Loss against the queue's: at worst {max(ratios):.3f}, geometric mean {mean:.3f}")


def fill_history(settings):
    with open_history(settings, create=True) as history:
        for first in range(0, 1_000_000, 50_000):
            submits = {n: NOON - WEEK - 30 * (1_000_000 - n) for n in range(first, first + 50_000)}
            history.add(
                [
                    JobRecord(
                        *("lab", f"old{n}", "accounting", at, at + n % 999, at + 2000),
                        queue=QUEUES[n % len(QUEUES)],
                    )
                    for n, at in submits.items()
                ]
            )


def cost(settings):
    fill_history(settings)
    chance = random.Random(1)
    submits = sorted(NOON - chance.randrange(1, WEEK) for _ in range(100_000))
    jobs = [
        sample_job(
            str(number),
            queue=chance.choice(QUEUES),
            submit_time=submit_time,
            cpus=chance.choice([1, 1, 8, 64]),
            time_limit_seconds=chance.choice([3600, 86400]),
        )
        for number, submit_time in enumerate(submits)
    ]
    before, plain, costs, rewritten = (), (), [], []
    for run in range(6):
        now, starting = NOON + 300 * run, slice(5000 * run, 5000 * (run + 1))
        jobs[starting] = [j._replace(state="running", start_time=now - 9) for j in jobs[starting]]
        # As from a provider, no job is the same object as in the run before.
        farm = sample_farm(queues=tuple(map(Queue, QUEUES)), jobs=tuple(map(Job._make, jobs)))
        snapshot = sample_snapshot(farm, collected_at=now)
        without, plain, needed = timed_run(snapshot, plain)
        seconds, before, changed = timed_run(snapshot, before, settings)
        costs.append(seconds - without)
        rewritten.append(changed - needed)
    steady = statistics.median(costs[1:])
    print(f"First run, which replays the history: {costs[0]:.2f} s of CPU")
    print(f"Jobs rewritten for their expected start alone: at most {max(rewritten)} in a run")
    print(f"Steady run: {steady:.3f} s of CPU")


def timed_run(snapshot, before, settings=None):
    """CPU seconds, the stored jobs, and how many changed. Without settings there are no waits."""
    began = time.process_time()
    jobs, changes = compare_jobs(before, snapshot.farm.jobs)
    farm = replace(snapshot.farm, jobs=jobs)
    farm.job_counts()
    snapshot = replace(snapshot, farm=farm)
    lifecycle = lifecycle_of(snapshot, changes)
    if settings:
        memory = WaitMemory(settings.state_path, snapshot)
        estimated = add_wait_estimates(settings, snapshot, lifecycle, memory).farm
        farm, changes = add_expected_starts(
            estimated, changes, memory.learnt, snapshot.collected_at
        )
        memory.save()
    stored = decode_snapshot(encode_snapshot(replace(snapshot, farm=farm))).farm.jobs
    return time.process_time() - began, stored, len(changes.changed)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--cost-only", action="store_true", help="score no traces")
    args = parser.parse_args()
    paths = args.traces or sorted((CHECKOUT.parent / "shared/public/traces").glob("*.swf.gz"))
    gc.disable()  # As in `publish`.
    if not (paths or args.cost_only):
        print("No traces were found, so accuracy is not scored: name SWF files as arguments.")
    if paths and not args.cost_only:
        accuracy(paths)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GISFARM_STATE_DIR"] = folder
        cost(Settings())


if __name__ == "__main__":
    main()
