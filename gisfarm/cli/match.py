"""`gisfarm match`: where to send a job."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from gisfarm.cli import prepare_process, warn
from gisfarm.cli._arguments import checked
from gisfarm.config import load_settings
from gisfarm.config.values import parse_count, parse_duration, parse_megabytes
from gisfarm.errors import EXIT_OK, GisfarmError
from gisfarm.formats import duration, shown
from gisfarm.tables import print_table, write_json

if TYPE_CHECKING:
    from gisfarm.matching import MatchResult

_COMMONEST_REASONS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("jdl", nargs="?", metavar="FILE.jdl", help="the job's description; - reads standard input")
    add(
        "--ldap",
        action="append",
        default=[],
        metavar="URL",
        help="the directory to ask; may repeat, and the first that answers is used",
    )
    add("--cpus", type=checked(parse_count), metavar="N", help="the CPUs that the job needs")
    add(
        "--walltime",
        type=checked(parse_duration),
        metavar="TIME",
        help="its wall-clock time, such as 90m, 12:00:00 or 2d; a bare number is seconds",
    )
    add(
        "--memory",
        type=checked(parse_megabytes),
        metavar="SIZE",
        help="its memory, such as 16G; a bare number is megabytes",
    )
    add("--gpus", type=checked(parse_count), metavar="N", help="the GPUs that it needs")
    add("--vo", metavar="NAME", help="the user's virtual organization")
    add("--subject", metavar="DN", help="the subject of the user's certificate")
    add("--explain", action="store_true", help="say why each other queue was rejected")
    add("--json", action="store_true", help="print a JSON list, best first")


def run(args: argparse.Namespace) -> int:
    from gisfarm.matching import match_queues

    prepare_process()
    result = match_queues(
        None if args.jdl is None else Path("/dev/stdin" if args.jdl == "-" else args.jdl),
        urls=args.ldap,
        settings=load_settings(args.config),
        cpus=args.cpus,
        walltime_seconds=args.walltime,
        memory_mb=args.memory,
        gpus=args.gpus,
        vo=args.vo,
        subject=args.subject,
    )
    if args.json:
        rejections = result.rejections if args.explain else ()
        rejected = [{**asdict(one), "rank": None} for one in rejections]
        write_json([*map(vars, result.matches), *rejected], sys.stdout)
    else:
        _print_matches(result)
        if args.explain:
            _print_rejections(result)
    sys.stdout.flush()
    for note in result.notes:
        warn(note)
    if not result.matches:
        raise _no_match(result, explained=args.explain)
    return EXIT_OK


def _print_matches(result: MatchResult) -> None:
    rows = [
        [
            one.site,
            one.queue,
            None if one.rank is None else f"{one.rank:.12g}",
            one.free_cpus,
            *(
                duration(wait) + " (queue)" * (wait is not None and one.waits_of == "queue")
                for wait in (one.estimated_wait_seconds, one.worst_wait_seconds)
            ),
            one.authorization,
            one.contact,
        ]
        for one in result.matches
    ]
    if rows:
        titles = ["SITE", "QUEUE", "RANK", "FREE CPUS", "WAIT", "WORST", "AUTHORIZATION", "CONTACT"]
        print_table(titles, rows, numeric=titles[2:6])


def _print_rejections(result: MatchResult) -> None:
    if result.matches and result.rejections:
        print()
    for one in result.rejections:
        print(shown(f"Rejected: {one.site} {one.queue} ({one.jobmanager})"))
        for reason in one.reasons:
            print(shown(f"  {reason.clause}: {reason.found}"))


def _no_match(result: MatchResult, *, explained: bool) -> GisfarmError:
    if not result.rejections:
        return GisfarmError(
            "no queue matches: the directory holds none",
            remedy="run `gisfarm publish`, or name another directory with --ldap",
        )
    if explained:
        return GisfarmError("no queue matches")
    failures = Counter(reason.clause for one in result.rejections for reason in one.reasons)
    lines = [
        f"  {count} of {len(result.rejections)} fail {shown(clause)}"
        for clause, count in failures.most_common(_COMMONEST_REASONS)
    ]
    return GisfarmError("\n".join(["no queue matches; --explain gives the values", *lines]))
