from __future__ import annotations

import argparse
import sys

from gisfarm.cli import _sources
from gisfarm.config import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _sources.add_source_arguments(parser)
    parser.add_argument(
        "--bdii",
        action="store_true",
        help="act as a BDII provider: print GLUE for a resource, and keep the last good data",
    )


def run(args: argparse.Namespace) -> int:
    from gisfarm.cycle.detection import choose_jobmanagers
    from gisfarm.cycle.printing import bdii_state_dir, print_for_bdii, print_ldif

    _sources.prepare_process()
    settings = load_settings(args.config)
    schemas = _sources.chosen_schemas(args, settings)
    if args.bdii and not args.schema:
        schemas = [schema for schema in schemas if schema != "farm"] or ["glue2", "glue1"]
    state_dir = bdii_state_dir(settings) if args.bdii else None
    jobmanagers = choose_jobmanagers(settings, args.provider, args.replay, state_dir=state_dir)
    write = print_for_bdii if args.bdii else print_ldif
    return _sources.report(write(settings, jobmanagers, schemas, sys.stdout))
