from __future__ import annotations

import argparse
import sys

from gisfarm.cli import _sources
from gisfarm.config import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _sources.add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from gisfarm.cycle.detection import choose_jobmanagers
    from gisfarm.cycle.observing import observe
    from gisfarm.cycle.outcome import outcome_of
    from gisfarm.cycle.printing import ldif_of

    _sources.pause_garbage_collection()
    settings = load_settings(args.config)
    observations = observe(settings, choose_jobmanagers(settings, args.provider, args.replay))
    if any(seen.has_data for seen in observations):
        snapshots = [seen.snapshot for seen in observations]
        sys.stdout.writelines(ldif_of(snapshots, _sources.chosen_schemas(args, settings), settings))
    return _sources.report(outcome_of(observations))
