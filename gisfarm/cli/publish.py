from __future__ import annotations

import argparse
import sys

from gisfarm.cli import _sources
from gisfarm.cli._progress import progress
from gisfarm.config import load_settings
from gisfarm.cycle import run as cycle
from gisfarm.cycle.request import Request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _sources.add_source_arguments(parser)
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
    _sources.prepare_process()
    settings = load_settings(args.config)
    with progress() as report:
        request = Request(
            "dry-run" if args.dry_run else "publish",
            args.provider,
            args.replay,
            _sources.chosen_schemas(args, settings),
            schemas_by_flag=bool(args.schema),
            url=args.ldap,
            verify=args.verify,
            output=sys.stdout.write,
            progress=report,
        )
        outcome = cycle.run(settings, request)
    return _sources.report(outcome)
