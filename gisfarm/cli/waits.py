"""`gisfarm waits`: how good the wait estimates would have been."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from gisfarm.cli._progress import progress
from gisfarm.config import load_settings
from gisfarm.errors import EXIT_OK, InputError
from gisfarm.tables import print_table
from gisfarm.waits.replay import PastJob
from gisfarm.waits.scoring import ESTIMATOR, WARM_UP_STARTS, Forecast, Score, forecasts, score
from gisfarm.waits.traces import queues_of_history, queues_of_trace

_COLUMNS = {
    "hit": ("Hit", ".1%"),
    "hit_long": ("Hit, over 10 min", ".1%"),
    "coverage": ("Coverage", ".1%"),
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
    if args.trace:
        queues = queues_of_trace(args.trace)
    else:
        queues = queues_of_history(load_settings(args.config))
    scores = score(_forecasts(queues))
    if not scores:
        raise InputError(
            f"{args.trace or 'the history'}: nothing to score among {sum(map(len, queues)):,} "
            f"jobs with a known wait: a queue is scored only after {WARM_UP_STARTS} starts",
            remedy=None if args.trace else "bring in older jobs with `gisfarm history import`",
        )
    ours = scores[ESTIMATOR]
    if args.json:
        baselines = {name: one.figures() for name, one in scores.items() if one is not ours}
        print(json.dumps({"jobs": ours.points, **ours.figures(), "baselines": baselines}, indent=2))
    else:
        print(f"{ours.points:,} jobs, of which {ours.long_waits:,} waited over 10 minutes\n")
        _print_table(scores)
    return EXIT_OK


def _forecasts(queues: list[list[PastJob]]) -> Iterator[Forecast]:
    done, total = 0, sum(map(len, queues))
    with progress() as report:
        for jobs in queues:
            for forecast in forecasts(jobs):
                done += len(forecast.waits)
                report("replaying", done, total)
                yield forecast


def _print_table(scores: dict[str, Score]) -> None:
    titles, rows = [title for title, _ in _COLUMNS.values()], []
    for method, one in scores.items():
        figures = one.figures()
        cells = [
            "-" if figures[key] is None else format(figures[key], spec)
            for key, (_, spec) in _COLUMNS.items()
        ]
        rows.append([method, *cells])
    print_table(["Method", *titles], rows, numeric=titles)
