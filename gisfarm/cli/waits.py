"""`gisfarm waits`: how good the wait estimates were, or would have been."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gisfarm.cli._progress import progress
from gisfarm.config import load_settings
from gisfarm.errors import EXIT_OK, InputError
from gisfarm.model.waits import achieved
from gisfarm.tables import print_table
from gisfarm.waits.job_estimator import SCORED_DAYS
from gisfarm.waits.memory import load_memory, memory_files
from gisfarm.waits.replay import PastJob
from gisfarm.waits.scoring import (
    ESTIMATOR,
    WARM_UP_STARTS,
    Forecast,
    Score,
    Scores,
    forecasts,
    score,
)
from gisfarm.waits.traces import queues_of_history, queues_of_trace

_COLUMNS = {
    "hit": ("Hit", ".1%"),
    "hit_long": ("Hit, over 10 min", ".1%"),
    "coverage": ("Coverage", ".1%"),
    "coverage_large": ("Of large jobs", ".1%"),
    "pinball_minutes": ("Pinball, min", ".1f"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    summary = "replay past jobs through the estimator, and score it beside simpler ones"
    score = actions.add_parser("score", help=summary, description=f"{summary.capitalize()}.")
    score.add_argument(
        "trace",
        nargs="?",
        type=Path,
        metavar="TRACE",
        help="a file in the Standard Workload Format, perhaps gzipped; by default the history",
    )
    score.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    published = []
    if args.trace:
        queues = queues_of_trace(args.trace)
    else:
        settings = load_settings(args.config)
        queues, published = queues_of_history(settings), _published(settings.state_path)
    scores = score(_forecasts(queues))
    if not (scores.methods or published):
        raise InputError(
            f"{args.trace or 'the history'}: nothing to score among {sum(map(len, queues)):,} "
            f"jobs with a known wait: a queue is scored only after {WARM_UP_STARTS} starts",
            remedy=None if args.trace else "bring in older jobs with `gisfarm history import`",
        )
    if args.json:
        baselines = {name: one.figures() for name, one in scores.methods.items()}
        ours = baselines.pop(ESTIMATOR, Score().figures())
        result = {"jobs": scores.job.points, **ours, "baselines": baselines}
        print(json.dumps({**result, "job": scores.job_figures(), "published": published}, indent=2))
        return EXIT_OK
    if scores.methods:
        _print_scores(scores)
    else:
        print(f"No queue of the history has the {WARM_UP_STARTS} starts that a replay needs")
    if published:
        print(f"\nWhat was published, against the starts of the last {SCORED_DAYS} days\n")
        rows = [[one["queue"], one["jobs"], f"{one['coverage']:.1%}"] for one in published]
        print_table(["Queue", "Jobs", "Coverage"], rows, numeric=["Jobs", "Coverage"])
    return EXIT_OK


def _published(state_dir: Path) -> list[dict[str, Any]]:
    return [
        {"queue": name, "jobs": jobs, "coverage": coverage}
        for path in memory_files(state_dir)
        for name, memory in load_memory(path).items()
        for jobs, coverage in [achieved(memory.by_job.day_scores())]
        if jobs
    ]


def _forecasts(queues: list[list[PastJob]]) -> Iterator[Forecast]:
    done, total = 0, sum(map(len, queues))
    with progress() as report:
        for jobs in queues:
            for forecast in forecasts(jobs):
                done += len(forecast.waits)
                report("replaying", done, total)
                yield forecast


def _print_scores(scores: Scores) -> None:
    job = scores.job
    print(f"{job.points:,} jobs, of which {job.long_waits:,} waited over 10 minutes\n")
    titles, rows = [title for title, _ in _COLUMNS.values()], []
    by_method = {method: one.figures() for method, one in scores.methods.items()}
    for method, figures in {"by_job": scores.job_figures(), **by_method}.items():
        cells = [
            "-" if figures.get(key) is None else format(figures[key], spec)
            for key, (_, spec) in _COLUMNS.items()
        ]
        rows.append([method, *cells])
    print_table(["Method", *titles], rows, numeric=titles)
