"""The batch systems that a run is about, and how they are chosen."""

from __future__ import annotations

import time
from pathlib import Path

from gisfarm.config import Settings
from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.config.providers import built_in
from gisfarm.cycle.backlog import FIRST_LOOK_BACK_SECONDS
from gisfarm.cycle.last_good import last_published_provider
from gisfarm.errors import CollectionError, GisfarmError, UsageError
from gisfarm.frozen import frozen, replace
from gisfarm.model import Farm
from gisfarm.providers.base import Provider
from gisfarm.providers.registry import installed_batch_systems, load_provider
from gisfarm.runner import Runner
from gisfarm.runner.live import LiveRunner
from gisfarm.runner.replay import ReplayRunner


@frozen
class BatchSystem:
    """A batch system to read, live or from a recording."""

    settings: JobManagerSettings
    provider: str
    replay: Path | None = None
    # What it answered when it was detected, so that it need not be asked twice.
    first_answer: Farm | None = None

    @property
    def name(self) -> str:
        return self.settings.name or f"jobmanager-{self.provider}"

    def new_runner(self) -> Runner:
        if self.replay:
            return ReplayRunner(self.replay)
        return LiveRunner(self.settings, load_provider(self.provider).removed_variables)

    def new_provider(self, runner: Runner) -> Provider:
        return load_provider(self.provider)(runner, self.settings)

    def collect(
        self, runner: Runner, finished_since: int | None, finished_until: int | None = None
    ) -> Farm:
        """Read the farm. A fault in a provider is a failure of its jobmanager alone."""
        provider = self.new_provider(runner)
        provider.finished_until = finished_until
        try:
            return provider.collect(finished_since)
        except GisfarmError:
            raise
        except Exception as error:
            raise CollectionError(
                f"the {self.provider} provider failed on what it read",
                detail=repr(error),
                remedy="record it with `gisfarm capture --anonymize DIR`, and report the fault",
            ) from error
        finally:
            runner.close()


def choose_batch_systems(
    settings: Settings,
    provider: str | None = None,
    replay: Path | None = None,
    *,
    with_finished_jobs: bool = False,
    state_dir: Path | None = None,
) -> list[BatchSystem]:
    """Those of the configuration, narrowed by `provider`; with none, the one that answers."""
    configured = settings.jobmanagers or (JobManagerSettings(),)
    provider = provider.lower() if provider else _recorded_provider(replay) if replay else None
    if provider:
        load_provider(provider)
        matching = [one for one in configured if one.provider in (None, provider)]
        chosen = [BatchSystem(one, provider, replay) for one in matching or [JobManagerSettings()]]
        return chosen[:1] if replay else chosen
    if configured[0].provider:
        return [BatchSystem(one, str(one.provider)) for one in configured]
    # Once a batch system has been published, its silence is a failure, not a reason to try another.
    if published := last_published_provider(state_dir or settings.state_path):
        return [BatchSystem(configured[0], published)]
    return [_detect(configured[0], with_finished_jobs)]


def _recorded_provider(folder: Path) -> str:
    runner = ReplayRunner(folder)
    if provider := runner.provider or next(installed_batch_systems(runner), None):
        return provider
    raise UsageError(f"{folder} holds the commands of no known batch system")


def _detect(settings: JobManagerSettings, with_finished_jobs: bool) -> BatchSystem:
    since = int(time.time()) - FIRST_LOOK_BACK_SECONDS if with_finished_jobs else None
    failures = []
    for name in installed_batch_systems(LiveRunner(settings)):
        candidate = BatchSystem(settings, name)
        try:
            return replace(candidate, first_answer=candidate.collect(candidate.new_runner(), since))
        except CollectionError as error:
            failures.append(f"\n  {name}: {error}")
    if failures:
        raise CollectionError(
            f"no batch system answers{''.join(failures)}",
            remedy="check that its server is up, and that its commands work for this user",
        )
    programs = ", ".join(point.program for point in built_in().values())
    raise CollectionError(
        f"no batch system found: none of {programs} is on PATH",
        remedy="run `gisfarm init` in a shell where they are, so that cron finds them too",
    )
