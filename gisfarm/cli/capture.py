"""`gisfarm capture`: record the batch system's answers."""

from __future__ import annotations

import argparse
import shlex
import shutil
import tempfile
from pathlib import Path
from urllib.parse import quote

from gisfarm.cli import print_error
from gisfarm.config import Settings, load_settings
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.cycle.backlog import FIRST_LOOK_BACK_SECONDS
from gisfarm.cycle.batch_systems import BatchSystem, choose_batch_systems
from gisfarm.errors import EXIT_FAILED, EXIT_OK, CollectionError, GisfarmError, UsageError
from gisfarm.model import Farm
from gisfarm.providers.base import Aliases
from gisfarm.providers.registry import installed_batch_systems
from gisfarm.runner import Runner
from gisfarm.runner.capture import RecordingRunner, RewritingRunner
from gisfarm.runner.live import LiveRunner
from gisfarm.runner.replay import ReplayRunner
from gisfarm.state import private_folder

_BY_HAND = "capture without --anonymize, and edit the files before you pass them on"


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


def _choose(settings: Settings, provider: str | None) -> list[BatchSystem]:
    """Where no batch system answers, those that are installed: their failure is worth recording."""

    try:
        return choose_batch_systems(settings, provider)
    except CollectionError:
        configured = (*settings.jobmanagers, JobManagerSettings())[0]
        names = list(installed_batch_systems(LiveRunner(configured)))
        if not names:
            raise
        return [BatchSystem(configured, name) for name in names]


def record(jobmanager: BatchSystem, folder: Path) -> Farm | CollectionError:
    """Record one collection, whether it works or not, and return how it went."""
    return _record(jobmanager, jobmanager.new_runner(), folder)


def record_anonymously(
    jobmanager: BatchSystem, folder: Path, aliases: Aliases
) -> Farm | CollectionError:
    """Record, then record a replay of that in which the provider rewrites every answer.

    So the command lines, too, are made from nothing but anonymous answers.
    """
    with tempfile.TemporaryDirectory(prefix="gisfarm-") as scratch:
        real_folder, draft = (private_folder(Path(scratch, name)) for name in ("real", "draft"))
        real = record(jobmanager, real_folder)
        provider = jobmanager.new_provider(ReplayRunner(real_folder))

        def rewrite(argv: tuple[str, ...], output: str) -> str:
            anonymous = provider.anonymize(argv, output, aliases)
            if anonymous is None:
                message = f"the {jobmanager.provider} provider cannot anonymize `{argv[0]}`"
                raise GisfarmError(message, remedy=_BY_HAND)
            return anonymous

        words = (jobmanager.provider, *provider.error_words)
        rewriting = RewritingRunner(
            ReplayRunner(real_folder), rewrite, words, aliases.with_real_hosts
        )
        anonymous = _record(jobmanager, rewriting, draft)
        if _counts(anonymous) != _counts(real):
            raise GisfarmError("anonymizing would change what the recording shows", remedy=_BY_HAND)
        for file in draft.iterdir():
            shutil.move(file, folder / file.name)
    return real


def _record(jobmanager: BatchSystem, runner: Runner, folder: Path) -> Farm | CollectionError:
    recorder = RecordingRunner(runner, folder, jobmanager.provider)
    try:
        return jobmanager.collect(recorder, runner.now - FIRST_LOOK_BACK_SECONDS)
    except CollectionError as error:
        return error


def _counts(farm: Farm | CollectionError) -> object:
    if isinstance(farm, CollectionError):
        return None
    return [(farm.job_counts(queue), farm.capacity(queue)) for queue in (None, *farm.queues)]
