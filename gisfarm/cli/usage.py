"""gisfarm usage: who uses the farm now."""

from __future__ import annotations

import argparse
import gc
import sys

from gisfarm.cli import _listing, warn
from gisfarm.cli._arguments import add_filter
from gisfarm.config import load_settings
from gisfarm.directory.reader import JobFilter, Reader, WithheldError
from gisfarm.directory.records import Row
from gisfarm.directory.shares import share_keys, share_rows, unlisted_jobs
from gisfarm.errors import EXIT_OK
from gisfarm.formats import counted, percent
from gisfarm.tables import print_table, write_json

_TITLES = {
    "cpus": "CPUS",
    "cpu_share": "OF FARM",
    "gpus": "GPUS",
    "running_jobs": "RUNNING",
    "idle_jobs": "IDLE",
    "idle_cpus": "IDLE CPUS",
    "idle_gpus": "IDLE GPUS",
    "held_jobs": "HELD",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        default="vo",
        type=str.lower,
        choices=("vo", "user"),
        help="what to group the jobs by (default: vo)",
    )
    _listing.add_arguments(parser, with_columns=False)
    add_filter(parser, "--queue", metavar="NAME", help="only the jobs in these queues")


def run(args: argparse.Namespace) -> int:
    # The collector would scan 100,000 jobs again and again, and free nothing.
    gc.disable()
    reader = Reader.of(load_settings(args.config), args.ldap)
    jobs, jobmanagers = reader.jobs(JobFilter(args.site, args.queue)), reader.jobmanagers(args.site)
    if args.by == "user" and jobs and not any(job.user for job in jobs):
        raise WithheldError(
            f"{reader.target.label} does not show this reader the owners of jobs",
            remedy="bind as one of its readers, or run gisfarm as the user who publishes",
        )
    rows = share_rows(jobs, jobmanagers, args.by)
    if args.json:
        write_json(rows, sys.stdout)
    elif args.csv:
        _listing.print_csv(share_keys(args.by), map(dict.values, rows))
    elif rows:
        _print_rows(rows, args.by)
    elif jobmanagers:
        print("No jobs.")
    _listing.warn_of_failures(reader)
    _listing.warn_of_health(jobmanagers)
    if not jobmanagers:
        _listing.warn_of_emptiness(reader, args.site)
    elif args.queue:
        _listing.warn_of_unknown_queues(args.queue, reader.listing(args.site).queues)
    elif unlisted := unlisted_jobs(jobs, jobmanagers):
        warn(
            f"this leaves out {counted(unlisted)} that the directory counts but does not list; "
            "an index follows a site's jobs only with 'jobs: true'"
        )
    return EXIT_OK


def _print_rows(rows: list[Row], by: str) -> None:
    """Columns that tell nothing are left out."""
    titles = {"site": "SITE", by: by.upper(), **_TITLES}
    if len({row["site"] for row in rows}) == 1:
        del titles["site"]
    if not any(row["gpus"] or row["idle_gpus"] for row in rows):
        del titles["gpus"], titles["idle_gpus"]
    shown = (
        {**row, by: row[by] or "(none)", "cpu_share": percent(row["cpu_share"])} for row in rows
    )
    cells = ([row[key] for key in titles] for row in shown)
    print_table(list(titles.values()), cells, numeric=_TITLES.values())
