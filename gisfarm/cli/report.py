"""`gisfarm report`: send one report about a job."""

from __future__ import annotations

import argparse
import os
import shlex
import sys

from gisfarm.cli._arguments import NO_DESTINATION, add_job_arguments, add_list
from gisfarm.config import load_settings
from gisfarm.errors import EXIT_OK, GisfarmError, UsageError
from gisfarm.monitor import channel
from gisfarm.monitor.keys import describe, typed
from gisfarm.monitor.reporter import JOB_VARIABLE, Reporter, checked_key


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument(
        "--new",
        action="store_true",
        help="make a unique job id, and print the shell commands that export it",
    )
    parser.add_argument(
        "--status",
        help="Submitted, FailedToSubmit, DataSetNotAvailable, 'Terminated by the User', "
        "or one of your own",
    )
    add_list(parser, "values", nargs="*", metavar="KEY=VALUE", help="a value to report")


def run(args: argparse.Namespace) -> int:

    texts = _texts(args)
    is_own_job = not (args.new or args.to or args.task or args.job)
    if is_own_job and channel.append(os.environ.get(channel.FILE_VARIABLE, ""), texts):
        return EXIT_OK
    if not (args.new or args.job or os.environ.get(JOB_VARIABLE)):
        raise UsageError("no job to report on", remedy=f"give --job or --new, or ${JOB_VARIABLE}")
    settings = load_settings(args.config)
    if args.new:
        reporter = Reporter.new_job(args.task, to=args.to, settings=settings)
        # If this is itself a monitored job, later reports are not meant for its monitor.
        for name, value in {**reporter.environment(), channel.FILE_VARIABLE: ""}.items():
            print(f"export {name}={shlex.quote(value)}")
        sys.stdout.flush()
    else:
        reporter = Reporter(args.task, args.job, to=args.to, settings=settings)
    if texts and not reporter.to:
        raise UsageError(NO_DESTINATION)
    values = {name: typed(describe(name), text) for name, text in texts.items()}
    if values and not reporter.send(values):
        raise GisfarmError(f"the report was not sent: {reporter.error}")
    return EXIT_OK


def _texts(args: argparse.Namespace) -> dict[str, str]:

    if args.new and args.job:
        raise UsageError("--new makes the job id, so --job cannot give one")
    texts = {}
    for word in args.values:
        name, equals, text = word.partition("=")
        if not equals:
            raise UsageError(f"{word!r} is not KEY=VALUE", remedy="give a status with --status")
        texts[checked_key(name)] = text
    if args.status:
        texts["Status"] = args.status
    if not texts and not args.new:
        raise UsageError("nothing to report", remedy="give --status or KEY=VALUE")
    return texts
