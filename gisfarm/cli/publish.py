from __future__ import annotations

import argparse
import sys

from gisfarm.cli import _sources
from gisfarm.cli._progress import progress
from gisfarm.config import Settings, load_settings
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
    from gisfarm.cycle.publishing import publish

    settings = load_settings(args.config)
    schemas = _sources.chosen_schemas(args, settings)
    with progress() as report:
        request = Request(
            schemas, bool(args.schema), args.provider, args.replay, args.ldap, args.verify, report
        )
        if args.dry_run:
            return _dry_run(settings, request)
        outcome = publish(settings, request)
    return _sources.report(outcome)


def _dry_run(settings: Settings, request: Request) -> int:
    from gisfarm.cycle.delivery import Delivery
    from gisfarm.cycle.detection import choose_jobmanagers
    from gisfarm.cycle.observing import observe
    from gisfarm.cycle.outcome import outcome_of
    from gisfarm.ldif import format_change

    observations = observe(settings, choose_jobmanagers(settings, request.provider, request.replay))
    sys.stdout.writelines(map(format_change, Delivery(settings, request).preview(observations)))
    return _sources.report(outcome_of(observations))
