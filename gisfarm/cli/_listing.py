"""What the commands that list the directory share: options, output and warnings.

This is also the whole command for each of the `LISTED_KINDS`.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from gisfarm.attributes import LISTED_KINDS, NUMBERS, Kind
from gisfarm.cli import warn
from gisfarm.cli._arguments import add_filter
from gisfarm.config import load_settings
from gisfarm.directory.reader import Reader
from gisfarm.directory.records import rows_of
from gisfarm.errors import EXIT_OK, UsageError
from gisfarm.formats import duration, iso_time, value_of
from gisfarm.tables import print_table, write_csv, write_json

if TYPE_CHECKING:
    from gisfarm.directory.reader import PublishedJobManager, PublishedQueue

_MAX_STALE_WARNINGS = 5


def add_arguments(parser: argparse.ArgumentParser, *, with_columns: bool = True) -> None:
    parser.add_argument(
        "--ldap",
        action="append",
        default=[],
        metavar="URL",
        help="the directory to read; repeat it for servers to try in turn",
    )
    parser.add_argument("--site", metavar="NAME", help="only this site")
    if with_columns:
        add_filter(
            parser, "--columns", metavar="KEY", help="show these keys of --json, and no others"
        )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print a JSON list")
    formats.add_argument("--csv", action="store_true", help="print CSV")


def run(args: argparse.Namespace) -> int:
    kind, reader = LISTED_KINDS[args.listed], Reader.of(load_settings(args.config), args.ldap)
    jobmanagers = reader.jobmanagers(args.site)
    print_records(kind, reader.records(kind, args.site), args)
    warn_of_failures(reader)
    warn_of_health(jobmanagers)
    if not jobmanagers:
        warn_of_emptiness(reader, args.site)
    return EXIT_OK


def print_records(kind: Kind, records: Iterable[object], args: argparse.Namespace) -> None:
    """As JSON, as CSV or as a plain table, with the columns that were asked for."""
    columns, rows = kind.columns, rows_of(kind, records, iso_time)
    chosen = [key.lower() for key in args.columns]
    for key in chosen:
        if key not in columns:
            raise UsageError(f"--columns: a {kind.noun} has no {key}; {_nearest(key, columns)}")
    if chosen := chosen or ([] if args.json or args.csv else kind.brief.split()):
        columns = {key: columns[key] for key in chosen}
        rows = ({key: row[key] for key in columns} for row in rows)
    if args.json:
        write_json(rows, sys.stdout)
    elif args.csv:
        lists = {key: one.separator for key, one in columns.items() if one.multiple}
        joined = ({**row, **{key: lists[key].join(row[key]) for key in lists}} for row in rows)
        print_csv(list(columns), map(dict.values, joined))
    else:
        print_table(
            [key.upper() for key in columns],
            (list(map(value_of, columns.values(), row.values())) for row in rows),
            numeric=[key.upper() for key, one in columns.items() if one.syntax in NUMBERS],
        )


def print_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    write_csv(header, rows, sys.stdout)


def age_of(jobmanager: PublishedJobManager) -> str:
    if jobmanager.collected_at is None:
        return "never collected"
    return f"collected {duration(time.time() - jobmanager.collected_at)} ago"


def warn_of_failures(reader: Reader) -> None:
    for failure in reader.failures:
        warn(f"passed over a server: {failure}")


def warn_of_health(jobmanagers: Sequence[PublishedJobManager]) -> None:
    unwell = [one for one in jobmanagers if one.health != "ok"]
    for one in unwell[:_MAX_STALE_WARNINGS]:
        causes = f": {'; '.join(one.health_info)}" if one.health_info else ""
        warn(f"{one.site} {one.id} is {one.health}, {age_of(one)}{causes}")
    if unwell[_MAX_STALE_WARNINGS:]:
        warn(f"{len(unwell) - _MAX_STALE_WARNINGS} more jobmanagers are stale or degraded")


def warn_of_emptiness(reader: Reader, site: str | None) -> None:
    if site and (sites := sorted({one.site for one in reader.jobmanagers()})):
        warn(f"there is no site {site}; {_nearest(site, sites)}")
    else:
        warn(
            f"nothing is published in {reader.target.label} yet; run 'gisfarm publish' or, "
            "on an index, see 'gisfarm directory status'"
        )


def warn_of_unknown_queues(names: Iterable[str], queues: Sequence[PublishedQueue]) -> None:
    known = {queue.name for queue in queues}
    for name in names:
        if known and name not in known:
            warn(f"there is no queue {name}; {_nearest(name, known)}")


def _nearest(name: str, known: Iterable[str]) -> str:
    import difflib

    names = sorted(set(known))
    similar = [one for one in names if one.lower() == name.lower()]
    if similar := similar or difflib.get_close_matches(name, names, n=1):
        return f"did you mean {similar[0]}?"
    return "there are " + ", ".join([*names[:10], *(["..."] if names[10:] else [])])
