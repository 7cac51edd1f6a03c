"""`gisfarm history summary`: count jobs, core-hours and waits."""

from __future__ import annotations

import argparse
import json

from gisfarm.cli.history.selection import add_selection, selection_of
from gisfarm.config.settings import Settings
from gisfarm.errors import EXIT_OK
from gisfarm.formats import duration
from gisfarm.history import queries
from gisfarm.history.store import open_history
from gisfarm.tables import print_table, write_csv
from gisfarm.textfiles import writing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        default="queue",
        type=lambda text: text.lower().replace("-", "_"),
        choices=queries.GROUPINGS,
        help="what to group the jobs by (default: queue)",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV")
    add_selection(parser)


def run(args: argparse.Namespace, settings: Settings) -> int:
    with open_history(settings) as history:
        groups = queries.summarise(history, args.by, selection_of(args))
    header = (args.by, *queries.Group._fields[1:])
    if args.json:
        print(json.dumps([dict(zip(header, group)) for group in groups], indent=2))
    elif args.csv:
        with writing(None) as output:
            write_csv(header, groups, output)
    else:
        _print_groups(args.by, groups)
    return EXIT_OK


def _print_groups(by: str, groups: list[queries.Group]) -> None:
    if not groups:
        print("No finished jobs.")
        return
    titles = (by.replace("_", " ").capitalize(), "Jobs", "Core-hours", "Mean wait", "Longest wait")
    rows = (
        (
            group.name or None,
            f"{group.jobs:,}",
            None if group.core_hours is None else f"{group.core_hours:,.2f}",
            duration(group.mean_wait_seconds),
            duration(group.max_wait_seconds),
        )
        for group in groups
    )
    print_table(titles, rows, numeric=titles[1:])
