"""`gisfarm history import`: merge logs and archives into the history."""

from __future__ import annotations

import argparse
import gc
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from gisfarm.cli import warn
from gisfarm.cli._arguments import add_list, checked
from gisfarm.cli._progress import progress
from gisfarm.config.settings import Settings
from gisfarm.config.values import parse_name
from gisfarm.errors import EXIT_FAILED, EXIT_OK, GisfarmError
from gisfarm.formats import counted, named_clusters, shown
from gisfarm.history import queries
from gisfarm.history.formats.reader import Origin
from gisfarm.history.importer import Finder, ImportTally, import_jobs
from gisfarm.history.store import open_history
from gisfarm.model.windows import time_zone
from gisfarm.providers.registry import log_readers

_MAX_COMPLAINTS = 1000
_ASKING_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a file, a folder, or - for stdin"
    add_list(parser, "files", nargs="+", type=Path, metavar="FILE", help=text)
    add = parser.add_argument
    add("--cluster", type=checked(parse_name), help="the cluster that the jobs ran on")
    add(
        "--timezone",
        type=checked(time_zone),
        metavar="ZONE",
        help="the zone of a log's local times",
    )


def run(args: argparse.Namespace, settings: Settings) -> int:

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
    for what, number in origin.passed_over.items():
        print(f"Passed over {what}: {number:,}.")
    if complaints:
        limit = (
            f" (the first {_MAX_COMPLAINTS:,} are shown)" if complaints > _MAX_COMPLAINTS else ""
        )
        warn(f"not everything was imported: {counted(complaints, 'problem')}{limit}")
    return EXIT_FAILED if complaints else EXIT_OK


def _ask_cluster_name(settings: Settings, lrms_type: str) -> str | None:
    """The name that `publish` will use, for a log that is imported before its first run."""
    # The other actions of `history` are spared the import of the run.
    from gisfarm.cycle.batch_systems import choose_batch_systems

    try:
        found = choose_batch_systems(settings, lrms_type)[0]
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
