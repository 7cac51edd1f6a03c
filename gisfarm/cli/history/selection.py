"""The options that choose among the finished jobs."""

from __future__ import annotations

import argparse

from gisfarm.cli._arguments import checked
from gisfarm.config.values import parse_instant, parse_name
from gisfarm.errors import UsageError
from gisfarm.history import queries
from gisfarm.history.record import OUTCOMES


def add_selection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("which jobs").add_argument
    for name in ("cluster", "queue", "user"):
        add(f"--{name}", type=checked(parse_name), help=f"only those of this {name}")
    states = (*OUTCOMES, queries.UNSUCCESSFUL)
    text = f"only those that ended in this way: {', '.join(states)}"
    add("--state", type=str.lower, choices=states, metavar="STATE", help=text)
    add(
        "--since",
        type=checked(parse_instant),
        metavar="TIME",
        help="only those that ended at or after 2026-03-01, 2026-03-01T08:00 or 7d (ago)",
    )
    add("--until", type=checked(parse_instant), metavar="TIME", help="only those that ended before")


def selection_of(args: argparse.Namespace) -> queries.Selection:
    return queries.Selection(
        args.cluster, args.queue, args.user, args.state, since=args.since, until=args.until
    )


def add_period(parser: argparse.ArgumentParser, what: str) -> None:
    for flag, text in (
        ("--since", "at or after 2026-03-01, 2026-03-01T08:00, yesterday or 7d (ago)"),
        ("--until", "before"),
    ):
        parser.add_argument(
            flag, type=checked(parse_instant), metavar="TIME", help=f"only {what} {text}"
        )


def period_of(args: argparse.Namespace) -> tuple[int | None, int | None]:
    if args.since is not None and args.until is not None and args.since >= args.until:
        raise UsageError("--since must be earlier than --until")
    return args.since, args.until
