"""`gisfarm history`: import, export and sum up finished jobs."""

from __future__ import annotations

import argparse
import gc
import json
import time
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from gisfarm.cli._listing import shown
from gisfarm.cli._lists import add_list
from gisfarm.cli._progress import progress
from gisfarm.cli._words import checked, counted, named_clusters, warn
from gisfarm.config import load_settings
from gisfarm.config.settings import Settings
from gisfarm.config.values import parse_duration, parse_name
from gisfarm.errors import EXIT_FAILED, EXIT_OK, GisfarmError, UsageError
from gisfarm.history import queries, summary
from gisfarm.history.output import writing
from gisfarm.history.record import OUTCOMES
from gisfarm.history.store import History, history_path, open_history
from gisfarm.model.windows import time_zone

if TYPE_CHECKING:
    from gisfarm.history.importing import ImportTally

FORMATS = ("ccjl", "clustercockpit", "json", "csv", "swf")
_MAX_COMPLAINTS = 1000
_ASKING_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(name: str, function: object, text: str) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=text, description=f"{text.capitalize()}.")
        added.set_defaults(action=function)
        return added

    merge = action("import", _import, "merge logs and archives into the history")
    text = "a file, a folder, or - for stdin"
    add_list(merge, "files", nargs="+", type=Path, metavar="FILE", help=text)
    add = merge.add_argument
    add("--cluster", type=checked(parse_name), help="the cluster that the jobs ran on")
    add(
        "--timezone",
        type=checked(time_zone),
        metavar="ZONE",
        help="the zone of a log's local times",
    )

    export = action("export", _export, "write finished jobs in another tool's format")
    add = export.add_argument
    add("--format", required=True, type=str.lower, choices=FORMATS, help="what to write")
    add("-o", "--output", type=Path, metavar="PATH", help="a file; for clustercockpit, a folder")
    add(
        "--omit-unmeasured",
        action="store_true",
        help="clustercockpit: leave out statistics that nobody measured, which fails the schemas",
    )
    _add_selection(export)

    sums = action("summary", _summary, "count jobs, core-hours and waits")
    sums.add_argument(
        "--by",
        default="queue",
        type=lambda text: text.lower().replace("-", "_"),
        choices=summary.COLUMNS,
        help="what to group the jobs by (default: queue)",
    )
    form = sums.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV")
    _add_selection(sums)


def run(args: argparse.Namespace) -> int:
    exit_code: int = args.action(args, load_settings(args.config))
    return exit_code


def _add_selection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("which jobs").add_argument
    for name in ("cluster", "queue", "user"):
        add(f"--{name}", type=checked(parse_name), help=f"only those of this {name}")
    text = f"only those that ended in this way: {', '.join(OUTCOMES)}"
    add("--state", type=str.lower, choices=OUTCOMES, metavar="STATE", help=text)
    add(
        "--since",
        type=checked(_instant),
        metavar="TIME",
        help="only those that ended at or after 2026-03-01, 2026-03-01T08:00 or 7d (ago)",
    )
    add("--until", type=checked(_instant), metavar="TIME", help="only those that ended before")


def _selection(args: argparse.Namespace) -> queries.Selection:
    return queries.Selection(
        args.cluster, args.queue, args.user, args.state, since=args.since, until=args.until
    )


def _instant(text: str) -> int:
    try:
        if text[-1:].isalpha() and not text.endswith("Z"):
            return max(0, int(time.time()) - parse_duration(text))
        if not text.isdigit():
            return int(datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp())
    except (ValueError, OverflowError):
        pass
    raise ValueError("expected a time such as 2026-03-01 or 2026-03-01T08:00, or an age such as 7d")


def _import(args: argparse.Namespace, settings: Settings) -> int:
    from gisfarm.history.files import Finder
    from gisfarm.history.importing import import_jobs
    from gisfarm.history.origin import Origin
    from gisfarm.providers.registry import log_readers

    complaints = 0

    def complain(message: str) -> None:
        nonlocal complaints
        complaints += 1
        if complaints <= _MAX_COMPLAINTS:
            warn(message)

    # The collector would otherwise scan each batch of jobs again and again as it fills.
    gc.set_threshold(100_000)
    ask = cache(partial(_ask_cluster_name, settings))
    retention = settings.history.retention
    with open_history(settings, create=True) as history, progress() as report:
        origin = Origin(
            settings,
            queries.published_clusters(history),
            ask,
            cache(warn),
            args.cluster,
            args.timezone,
        )
        finder = Finder(origin, log_readers(), complain, report)
        jobs = (job for path in args.files for job in finder.jobs_in(path))
        tally = import_jobs(history, jobs, int(time.time()) - retention if retention else 0)
    print(shown(_describe_import(tally)))
    if complaints:
        limit = (
            f" (the first {_MAX_COMPLAINTS:,} are shown)" if complaints > _MAX_COMPLAINTS else ""
        )
        warn(f"not everything was imported: {counted(complaints, 'problem')}{limit}")
    return EXIT_FAILED if complaints else EXIT_OK


def _ask_cluster_name(settings: Settings, lrms_type: str) -> str | None:
    """The name that `publish` will use, for a log that is imported before its first run."""
    from gisfarm.cycle.detection import choose_jobmanagers

    try:
        found = choose_jobmanagers(settings, lrms_type)[0]
        hurried = replace(found, settings=replace(found.settings, timeout=_ASKING_SECONDS))
        return hurried.collect(hurried.new_runner(), None).cluster_name
    except GisfarmError:
        return None


def _describe_import(tally: ImportTally) -> str:
    if not (read := sum(tally.read_by_cluster.values())):
        return "Found no finished jobs."
    parts = {
        "new": tally.new,
        "merged into known jobs": tally.changed,
        "repeated": read - tally.new - tally.changed - tally.too_old,
        "older than history.retention": tally.too_old,
    }
    counts = ", ".join(f"{number:,} {what}" for what, number in parts.items() if number > 0)
    return f"Read {counted(read)} of {named_clusters(tally.read_by_cluster)}: {counts}."


def _export(args: argparse.Namespace, settings: Settings) -> int:
    from gisfarm.history.formats import ccjl, swf, tables

    if args.output and str(args.output.resolve()).startswith(str(history_path(settings).resolve())):
        raise UsageError(f"{args.output}: that is the history itself")
    selection = _selection(args)
    with open_history(settings) as history:
        if args.format == "clustercockpit":
            return _export_archive(args, settings, history)
        with writing(args.output) as output:
            if args.format == "ccjl":
                ccjl.write_ccjl(queries.all_jobs(history, selection), output, settings.history.ccjl)
            elif args.format == "swf":
                jobs = queries.all_jobs(history, selection, "submitted")
                if left_out := swf.write_swf(jobs, output, summary.queue_names(history, selection)):
                    warn(f"left out {counted(left_out)}: submit time not known")
            else:
                write = tables.write_json if args.format == "json" else tables.write_csv
                write(queries.all_jobs(history, selection, "ended"), output)
    return EXIT_OK


def _export_archive(args: argparse.Namespace, settings: Settings, history: History) -> int:
    from gisfarm.history.clustercockpit.archive import write_archive
    from gisfarm.monitor.measurements import open_measurements

    if not args.output or str(args.output) == "-":
        raise UsageError("a ClusterCockpit archive is a folder", remedy="name it with -o PATH")
    with open_measurements(settings) as measured:
        jobs = queries.all_jobs(history, _selection(args), "ended")
        tally = write_archive(
            history, jobs, measured, args.output, placeholders=not args.omit_unmeasured
        )
    for reason, number in sorted(tally.left_out.items()):
        warn(f"left out {counted(number)} that the format cannot hold: {reason}")
    if tally.rounded_up:
        warn(f"gave {counted(tally.rounded_up)} of duration 0 the format's least, 1 second")
    print(shown(f"Wrote {counted(tally.written)} to {args.output}."))
    return EXIT_OK


def _summary(args: argparse.Namespace, settings: Settings) -> int:
    with open_history(settings) as history:
        groups = summary.summarise(history, args.by, _selection(args))
    header = (args.by, *summary.Group._fields[1:])
    if args.json:
        print(json.dumps([dict(zip(header, group)) for group in groups], indent=2))
    elif args.csv:
        from gisfarm.history.formats.tables import write_rows

        with writing(None) as output:
            write_rows(header, groups, output)
    else:
        _print_groups(args.by, groups)
    return EXIT_OK


def _print_groups(by: str, groups: list[summary.Group]) -> None:
    from rich.cells import cell_len

    if not groups:
        print("No finished jobs.")
        return
    rows = [(by.replace("_", " ").capitalize(), "Jobs", "Core-hours", "Mean wait", "Longest wait")]
    rows += [
        (
            shown(group.name),
            f"{group.jobs:,}",
            "-" if group.core_hours is None else f"{group.core_hours:,.2f}",
            _clock(group.mean_wait_seconds),
            _clock(group.max_wait_seconds),
        )
        for group in groups
    ]
    first, *widths = (max(map(cell_len, column)) for column in zip(*rows))
    for name, *figures in rows:
        print(name + " " * (first - cell_len(name)), *map(str.rjust, figures, widths), sep="  ")


def _clock(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
