"""`gisfarm history usage`: CPU and GPU time, booked when it was used, against the capacity."""

from __future__ import annotations

import argparse
import sys

from gisfarm.cli._arguments import checked
from gisfarm.cli.history.selection import add_period, period_of
from gisfarm.config.settings import Settings
from gisfarm.config.values import parse_name
from gisfarm.errors import EXIT_OK
from gisfarm.formats import iso_time, local_minute, percent
from gisfarm.history.queries import Selection
from gisfarm.history.store import open_history
from gisfarm.history.usage import GROUPINGS, Usage, usage_of, usage_row
from gisfarm.tables import print_table, write_csv, write_json
from gisfarm.textfiles import writing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        default="day",
        type=str.lower,
        choices=GROUPINGS,
        help="what to add the time up by (default: day)",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV")
    add_period(parser, "the time used")
    for name in ("cluster", "queue", "user"):
        parser.add_argument(f"--{name}", type=checked(parse_name), help=f"only that of this {name}")


def run(args: argparse.Namespace, settings: Settings) -> int:
    since, until = period_of(args)
    selection = Selection(args.cluster, args.queue, args.user, since=since, until=until)
    with open_history(settings) as history:
        usages = usage_of(history, args.by, selection)
    rows = (usage_row(one, args.by, iso_time) for one in usages)
    if args.json:
        write_json(rows, sys.stdout)
    elif args.csv:
        with writing(None) as output:
            write_csv((args.by, *Usage._fields[1:]), map(dict.values, rows), output)
    elif usages:
        _print_usages(args.by, usages)
    else:
        print("No usage is known for that time.")
    return EXIT_OK


def _print_usages(by: str, usages: list[Usage]) -> None:
    titles = ["VO" if by == "vo" else by.capitalize(), "Core-hours", "Capacity", "Used"]
    has_gpus = any(one.gpu_hours or one.mean_gpus for one in usages)
    titles += ["GPU-hours", "GPU capacity", "GPUs used"] * has_gpus + ["Sampled"]
    rows = (
        (
            one.name or "(none)",
            *_cells(one.core_hours, one.capacity_core_hours, one.cpu_utilization),
            *_cells(one.gpu_hours, one.capacity_gpu_hours, one.gpu_utilization) * has_gpus,
            percent(one.sampled),
        )
        for one in usages
    )
    print_table(titles, rows, numeric=titles[1:])
    total = f"{sum(one.core_hours for one in usages):,.2f} core-hours"
    total += f" and {sum(one.gpu_hours for one in usages):,.2f} GPU-hours" * has_gpus
    since, until = local_minute(usages[0].since), local_minute(usages[-1].until)
    print(f"\n{total} from {since} to {until}.")
    if any(one.capacity_core_hours is None for one in usages):
        print("Capacity is known only for the time that `gisfarm publish` has sampled.")


def _cells(hours: float, capacity: float | None, share: float | None) -> list[str | None]:
    return [f"{hours:,.2f}", None if capacity is None else f"{capacity:,.2f}", percent(share)]
