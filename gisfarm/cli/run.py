"""`gisfarm run`: run a command and report on it from inside the job."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

from gisfarm.cli._arguments import NO_DESTINATION, add_job_arguments
from gisfarm.errors import GisfarmError, UsageError

if TYPE_CHECKING:
    from gisfarm.monitor.watcher import Plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="-- COMMAND",
        help="the command and its arguments; it runs even if it cannot be monitored",
    )


def run(args: argparse.Namespace) -> int:
    from gisfarm.monitor.processes import warn
    from gisfarm.monitor.supervisor import run_monitored, run_unmonitored

    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise UsageError("no command to run", remedy="gisfarm run -- COMMAND [ARGUMENT ...]")
    try:
        plan = _plan(args)
    except Exception as error:  # The command must run even if the monitor has a bug.
        warn(f"running without a monitor: {error}")
        run_unmonitored(command)
    run_monitored(command, plan)


def _plan(args: argparse.Namespace) -> Plan:
    from gisfarm.config import load_settings
    from gisfarm.config.providers import own_job
    from gisfarm.config.settings import Settings
    from gisfarm.monitor.keys import PARENT
    from gisfarm.monitor.processes import warn
    from gisfarm.monitor.reporter import DESTINATION_VARIABLE, Reporter
    from gisfarm.monitor.watcher import Plan

    try:
        settings = load_settings(args.config)
    except GisfarmError as error:
        if not (args.to or os.environ.get(DESTINATION_VARIABLE)):
            raise
        warn(f"monitoring with default settings: {error}")
        settings = Settings()
    system, batch = own_job() or ("", None)
    job, parent = (args.job, None) if args.job else _command_id(batch.rank if batch else None)
    reporter = Reporter(args.task, job, to=args.to, settings=settings)
    if not reporter.to:
        raise UsageError(NO_DESTINATION)
    values = {PARENT: parent} if parent else {}
    if batch:
        values.update(BatchSystem=system, LocalJobID=batch.local_id)
        if cluster := settings.monitor.cluster or batch.cluster:
            values["BatchCluster"] = cluster
    return Plan(reporter, settings.monitor.interval, values)


def _command_id(rank: str | None) -> tuple[str | None, str | None]:
    """The id to report under, and the one from the submission if that is another."""
    from gisfarm.monitor.channel import FILE_VARIABLE
    from gisfarm.monitor.reporter import inherited_job

    job, array = inherited_job()
    # Below another monitor the id is taken: `report` on other nodes could not tell the two apart.
    if job and os.environ.get(FILE_VARIABLE, "") not in ("", os.devnull):
        return f"{job}+{os.urandom(4).hex()}", array or job
    return (f"{job}.{rank}", array or job) if job and rank else (job, array)
