"""Makes one recording, as it is or anonymized."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from gisfarm.cycle.detection import FIRST_LOOK_BACK_SECONDS, JobManager
from gisfarm.errors import CollectionError, GisfarmError
from gisfarm.model import Farm
from gisfarm.providers.base import Aliases
from gisfarm.runner import Runner
from gisfarm.runner.capture import RecordingRunner
from gisfarm.runner.replay import ReplayRunner
from gisfarm.runner.rewriting import RewritingRunner
from gisfarm.state import private_folder

_BY_HAND = "capture without --anonymize, and edit the files before you pass them on"


def record(jobmanager: JobManager, folder: Path) -> Farm | CollectionError:
    """Record one collection, whether it works or not, and return how it went."""
    return _record(jobmanager, jobmanager.new_runner(), folder)


def record_anonymously(
    jobmanager: JobManager, folder: Path, aliases: Aliases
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

        anonymous = _record(jobmanager, RewritingRunner(ReplayRunner(real_folder), rewrite), draft)
        if _counts(anonymous) != _counts(real):
            raise GisfarmError("anonymizing would change what the recording shows", remedy=_BY_HAND)
        for file in draft.iterdir():
            shutil.move(file, folder / file.name)
    return real


def _record(jobmanager: JobManager, runner: Runner, folder: Path) -> Farm | CollectionError:
    recorder = RecordingRunner(runner, folder, jobmanager.provider)
    try:
        return jobmanager.collect(recorder, runner.now - FIRST_LOOK_BACK_SECONDS)
    except CollectionError as error:
        return error


def _counts(farm: Farm | CollectionError) -> object:
    if isinstance(farm, CollectionError):
        return None
    return [(farm.job_counts(queue), farm.capacity(queue)) for queue in (None, *farm.queues)]
