"""The wait estimates against their targets: `python -m benchmarks.waits [TRACE...]`.

Each trace is scored as `gisfarm waits score` does it: whole, and then its earlier and later half
of the scored jobs apart, to show that no single episode carries the result. By default the traces
are LPC-EGEE, CEA-Curie and SDSC-Par from the Parallel Workloads Archive (Feitelson, Tsafrir and
Krakov, 2014), in ../shared/public/traces.

The cost is that of the estimating step of a run with 100,000 jobs in 20 queues, submitted over a
week, of which 5,000 have just started. It is shown beside comparing the same jobs with those of
the run before, which every run does. The history holds a million jobs.
"""

import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from gisfarm.config.settings import Settings
from gisfarm.history.record import JobRecord
from gisfarm.history.store import open_history
from gisfarm.model import Queue
from gisfarm.model.changes import compare_jobs
from gisfarm.model.lifecycle import lifecycle_of
from gisfarm.waits import WaitMemory, add_wait_estimates
from gisfarm.waits.scoring import ESTIMATOR, forecasts, score
from gisfarm.waits.traces import queues_of_trace
from tests.support.command import CHECKOUT
from tests.support.samples import NOON, sample_farm, sample_job, sample_snapshot

WEEK = 7 * 86400
QUEUES = [f"queue{number}" for number in range(20)]


def figures_of(made):
    figures = {method: one.figures() for method, one in score(made).items()}
    ours = figures.pop(ESTIMATOR)
    ours["best_hit"] = max(one["hit"] or 0 for one in figures.values())
    ours["loss_ratio"] = ours["pinball_minutes"] / figures["rolling_quantile"]["pinball_minutes"]
    return ours


def halves(made):
    made = sorted(made, key=lambda forecast: forecast.time)
    middle = statistics.median(forecast.time for forecast in made for _ in forecast.waits)
    return [one for one in made if one.time < middle], [one for one in made if one.time >= middle]


def show(name, figures):
    print(
        f"{name:32} {figures['coverage']:8.1%} {figures['pinball_minutes']:8.1f}"
        f" {figures['loss_ratio']:6.2f} {figures['hit']:7.1%} {figures['best_hit']:9.1%}"
        f" {figures['hit_long'] or 0:9.1%}"
    )


def verdict(what, figure, target, met):
    print(f"{what}: {figure} (target: {target}) {'met' if met else 'MISSED'}")
    return met


def accuracy(paths):
    print(f"{'':32} coverage  pinball  ratio     hit  best base  hit long")
    results = []
    for path in paths:
        made = [forecast for jobs in queues_of_trace(path) for forecast in forecasts(jobs)]
        results.append(figures_of(made))
        show(path.name, results[-1])
        for name, half in zip(("  earlier half", "  later half"), halves(made)):
            show(name, figures_of(half))
    coverage = min(one["coverage"] for one in results)
    ratios = [one["loss_ratio"] for one in results]
    mean = statistics.geometric_mean(ratios)
    lag = 100 * max(one["best_hit"] - one["hit"] for one in results)
    long_hits = sum((one["hit_long"] or 0) >= 0.25 for one in results)
    return [
        verdict("Least coverage", f"{coverage:.1%}", "93% or more", coverage >= 0.93),
        verdict("Worst loss ratio", f"{max(ratios):.2f}", "below 1", max(ratios) < 1),
        verdict("Geometric mean of loss ratios", f"{mean:.2f}", "0.8 or less", mean <= 0.8),
        verdict("Most points behind the best baseline", f"{lag:.2f}", "1 or less", lag <= 1),
        verdict(
            "Traces with 25% of long waits hit", long_hits, "2", long_hits >= min(2, len(paths))
        ),
    ]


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
        sample_job(str(number), queue=chance.choice(QUEUES), submit_time=submit_time)
        for number, submit_time in enumerate(submits)
    ]
    before, estimating, comparing = (), [], []
    for run in range(6):
        now, starting = NOON + 300 * run, slice(5000 * run, 5000 * (run + 1))
        jobs[starting] = [j._replace(state="running", start_time=now - 9) for j in jobs[starting]]
        farm = sample_farm(queues=tuple(map(Queue, QUEUES)), jobs=tuple(jobs))
        began = time.process_time()
        before, changes = compare_jobs(before, farm.jobs)
        compared = time.process_time()
        snapshot = sample_snapshot(farm, collected_at=now)
        memory = WaitMemory(settings.state_path, snapshot)
        add_wait_estimates(settings, snapshot, lifecycle_of(snapshot, changes), memory)
        memory.save()
        estimating.append(time.process_time() - compared)
        comparing.append(compared - began)
    steady = statistics.median(estimating[1:])
    figure = f"{steady:.3f} s of CPU, {steady / statistics.median(comparing[1:]):.1f} x comparing"
    print(f"First run, which replays the history: {estimating[0]:.2f} s of CPU")
    return verdict("Steady run", figure, "about 0.1 s", steady < 0.12)


def main():
    bundled = sorted((CHECKOUT.parent / "shared/public/traces").glob("*.swf.gz"))
    paths = list(map(Path, sys.argv[1:])) or bundled
    if not paths:
        print("No traces were found, so accuracy is not scored: name SWF files as arguments.")
    met = accuracy(paths) if paths else []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GISFARM_STATE_DIR"] = folder
        met.append(cost(Settings()))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
