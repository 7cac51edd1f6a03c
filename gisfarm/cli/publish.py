"""`gisfarm publish`, and what `ldif` shares with it."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import get_args

from gisfarm.cli import prepare_process, print_error
from gisfarm.cli._progress import progress
from gisfarm.config import Settings, load_settings
from gisfarm.config.providers import built_in
from gisfarm.config.settings import SchemaName, keep_parsed
from gisfarm.cycle import Request
from gisfarm.cycle import run as cycle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument(
        "--ldap", metavar="URL", help="the server (default: ldap.url, or the private directory)"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print the changes as LDIF, and write nothing"
    )
    parser.add_argument(
        "--verify", action="store_true", help="read everything back, and repair what differs"
    )


def run(args: argparse.Namespace) -> int:
    prepare_process()
    settings = load_settings(args.config)
    with progress() as report:
        request = Request(
            "dry-run" if args.dry_run else "publish",
            args.provider,
            args.replay,
            chosen_schemas(args, settings),
            schemas_by_flag=bool(args.schema),
            url=args.ldap,
            verify=args.verify,
            output=sys.stdout.write,
            progress=report,
        )
        outcome = cycle.run(settings, request)
    if not args.dry_run:
        keep_parsed(settings)
    return report_outcome(outcome)


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--provider",
        metavar="NAME",
        help=f"read this batch system: {', '.join(built_in())} or a plugin",
    )
    parser.add_argument(
        "--replay", metavar="DIR", type=Path, help="read a recording instead of the batch system"
    )
    parser.add_argument(
        "--schema",
        action="append",
        type=str.lower,
        choices=get_args(SchemaName),
        help="the tree to make; may repeat (default: the 'schemas' setting, or farm)",
    )


def chosen_schemas(args: argparse.Namespace, settings: Settings) -> list[SchemaName]:
    return list(dict.fromkeys(args.schema or settings.schemas or ["farm"]))


def report_outcome(outcome: cycle.Outcome) -> int:
    for message in outcome.messages:
        print_error(message)
    return outcome.exit_code
