"""What `ldif` and `publish` share: where the data comes from, and how the run is reported."""

from __future__ import annotations

import argparse
import atexit
import gc
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from gisfarm.cli import print_error
from gisfarm.config import Settings
from gisfarm.config.providers import built_in
from gisfarm.config.settings import SchemaName

if TYPE_CHECKING:
    from gisfarm.cycle.run import Outcome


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


def prepare_process() -> None:
    # A run is short, and the collector would scan its 100,000 jobs again and again.
    gc.disable()
    # The interpreter collects all the same as it ends, but not what is frozen.
    atexit.register(gc.freeze)
    # A thread that feeds or reads a command must not wait 5 ms for each turn.
    sys.setswitchinterval(0.0005)
    # Unwind, so that batch commands, which have sessions of their own, are not left running.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def report(outcome: Outcome) -> int:
    for message in outcome.messages:
        print_error(message)
    return outcome.exit_code
