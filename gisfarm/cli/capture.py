"""`gisfarm capture`: record the batch system's answers."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from gisfarm.cli import print_error
from gisfarm.config import Settings, load_settings
from gisfarm.errors import EXIT_FAILED, EXIT_OK, CollectionError, GisfarmError, UsageError

if TYPE_CHECKING:
    from gisfarm.cycle.detection import JobManager


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")
    parser.add_argument("--provider", metavar="NAME", help="record only this batch system")
    parser.add_argument(
        "--anonymize",
        action="store_true",
        help="replace the names of users, groups, accounts, jobs and hosts, and leave out job "
        "environments and all else that gisfarm does not read",
    )


def run(args: argparse.Namespace) -> int:
    from gisfarm.cli._recording import record, record_anonymously
    from gisfarm.providers.base import Aliases

    top: Path = args.folder
    if top.exists() and (not top.is_dir() or any(top.iterdir())):
        raise UsageError(f"{top} is not an empty folder", remedy="name a new one")
    jobmanagers = _choose(load_settings(args.config), args.provider)
    top.mkdir(mode=0o700, parents=True, exist_ok=True)
    exit_code = EXIT_OK
    for jobmanager in jobmanagers:
        folder = top if len(jobmanagers) == 1 else top / quote(jobmanager.name, safe="")
        folder.mkdir(mode=0o700, exist_ok=True)
        if args.anonymize:
            farm = record_anonymously(jobmanager, folder, Aliases())
        else:
            farm = record(jobmanager, folder)
        if isinstance(farm, CollectionError):
            message = f"{jobmanager.name} failed, and {folder} has a recording of that: {farm}"
            print_error(GisfarmError(message, remedy=farm.remedy))
            exit_code = EXIT_FAILED
        else:
            print(f"Recorded {jobmanager.name}: {len(farm.queues)} queues, {len(farm.jobs)} jobs.")
            print(f"Replay it with: gisfarm ldif --replay {shlex.quote(str(folder))}")
    if not args.anonymize:
        print("The recording names users, jobs and hosts. For a bug report, use --anonymize.")
    return exit_code


def _choose(settings: Settings, provider: str | None) -> list[JobManager]:
    """Where no batch system answers, those that are installed: their failure is worth recording."""
    from gisfarm.config.jobmanagers import JobManagerSettings
    from gisfarm.cycle.detection import JobManager, choose_jobmanagers
    from gisfarm.providers.registry import installed_batch_systems
    from gisfarm.runner.live import LiveRunner

    try:
        return choose_jobmanagers(settings, provider)
    except CollectionError:
        configured = (*settings.jobmanagers, JobManagerSettings())[0]
        names = list(installed_batch_systems(LiveRunner(configured)))
        if not names:
            raise
        return [JobManager(configured, name) for name in names]
