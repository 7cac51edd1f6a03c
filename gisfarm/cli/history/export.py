"""`gisfarm history export`: write finished jobs in another tool's format."""

from __future__ import annotations

import argparse
from pathlib import Path

from gisfarm.cli import warn
from gisfarm.cli.history.selection import add_selection, selection_of
from gisfarm.config.settings import Settings
from gisfarm.errors import EXIT_OK, UsageError
from gisfarm.formats import counted, shown
from gisfarm.history import apel, queries
from gisfarm.history.clustercockpit.archive import write_archive
from gisfarm.history.formats import ccjl, swf, tables
from gisfarm.history.store import History, history_path, open_history
from gisfarm.monitor.measurements import open_measurements
from gisfarm.state import locked
from gisfarm.textfiles import writing

FORMATS = ("ccjl", "clustercockpit", "json", "csv", "swf", "apel")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--format", required=True, type=str.lower, choices=FORMATS, help="what to write")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="PATH",
        help="a file; for clustercockpit and apel, a folder",
    )
    add(
        "--omit-unmeasured",
        action="store_true",
        help="clustercockpit: leave out statistics that nobody measured, which fails the schemas",
    )
    add("--local-jobs", action="store_true", help="apel: also the jobs that came by no gateway")
    add("--again", action="store_true", help="apel: also the jobs that the folder has had before")
    add_selection(parser)


def run(args: argparse.Namespace, settings: Settings) -> int:

    if args.output and str(args.output.resolve()).startswith(str(history_path(settings).resolve())):
        raise UsageError(f"{args.output}: that is the history itself")
    selection = selection_of(args)
    if args.format == "apel":
        return _export_apel(args, settings)
    if args.local_jobs or args.again:
        raise UsageError("--local-jobs and --again are for --format apel")
    with open_history(settings) as history:
        if args.format == "clustercockpit":
            return _export_archive(args, settings, history)
        with writing(args.output) as output:
            if args.format == "ccjl":
                ccjl.write_ccjl(queries.all_jobs(history, selection), output, settings.history.ccjl)
            elif args.format == "swf":
                jobs = queries.all_jobs(history, selection, "submitted")
                if left_out := swf.write_swf(jobs, output, queries.queue_names(history, selection)):
                    warn(f"left out {counted(left_out)}: submit time not known")
            else:
                write = tables.write_json if args.format == "json" else tables.write_csv
                write(queries.all_jobs(history, selection, "ended"), output)
    return EXIT_OK


def _export_apel(args: argparse.Namespace, settings: Settings) -> int:
    folder = None if str(args.output) == "-" else args.output
    with open_history(settings) as history:
        export = apel.Export(settings, history, selection_of(args), local_jobs=args.local_jobs)
        if folder:
            with locked(settings.state_path / "apel.lock"):
                apel.write_messages(export, history, folder, again=args.again)
        else:
            with writing(None) as output:
                output.writelines(map(apel.format_message, export.messages()))
    tally = export.tally
    for reason, number in sorted(tally.left_out.items()):
        ids = tally.examples[reason]
        listed = ", ".join(ids) + ", ..." * (number > len(ids))
        warn(shown(f"left out {counted(number)}: {reason}: {listed}"))
    if tally.without_benchmark:
        warn(
            f"warning: no HEPscore for {counted(tally.without_benchmark)}: set glue.benchmark, "
            "and export them --again"
        )
    if tally.jobs and not settings.site:
        warn(f"warning: the site is called {settings.site_name}: set 'site' to its name in GOCDB")
    if folder:
        messages = counted(tally.messages, "message")
        print(shown(f"Wrote {counted(tally.jobs)} in {messages} to {folder}."))
    return EXIT_OK


def _export_archive(args: argparse.Namespace, settings: Settings, history: History) -> int:

    if not args.output or str(args.output) == "-":
        raise UsageError("a ClusterCockpit archive is a folder", remedy="name it with -o PATH")
    with open_measurements(settings) as measured:
        jobs = queries.all_jobs(history, selection_of(args), "ended")
        tally = write_archive(
            history, jobs, measured, args.output, placeholders=not args.omit_unmeasured
        )
    for reason, number in sorted(tally.left_out.items()):
        warn(f"left out {counted(number)} that the format cannot hold: {reason}")
    for file in tally.unreadable:
        warn(
            f"warning: {file}: ClusterCockpit takes only letters, digits and dashes in the names "
            "of 'nodes'; mend the file, or remove it to have it written anew"
        )
    if tally.rounded_up:
        warn(f"gave {counted(tally.rounded_up)} of duration 0 the format's least, 1 second")
    print(shown(f"Wrote {counted(tally.written)} to {args.output}."))
    return EXIT_OK
