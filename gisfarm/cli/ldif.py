from __future__ import annotations

import argparse
import sys

from gisfarm.cli import prepare_process
from gisfarm.cli.publish import add_source_arguments, chosen_schemas, report_outcome
from gisfarm.config import load_settings
from gisfarm.cycle import Request
from gisfarm.cycle import run as cycle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument(
        "--bdii",
        action="store_true",
        help="act as a BDII provider: print GLUE for a resource, and keep the last good data",
    )


def run(args: argparse.Namespace) -> int:
    prepare_process()
    settings = load_settings(args.config)
    schemas = chosen_schemas(args, settings)
    if args.bdii and not args.schema:
        schemas = [schema for schema in schemas if schema != "farm"] or ["glue2", "glue1"]
    request = Request(
        "bdii" if args.bdii else "ldif",
        args.provider,
        args.replay,
        schemas,
        output=sys.stdout.write,
    )
    return report_outcome(cycle.run(settings, request))
