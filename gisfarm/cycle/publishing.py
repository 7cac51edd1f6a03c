"""One cron run, from the lock to the exit code."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gisfarm.background import Background
from gisfarm.config import Settings
from gisfarm.cycle.detection import choose_jobmanagers
from gisfarm.cycle.observing import Observation, observe
from gisfarm.cycle.outcome import Outcome, outcome_of
from gisfarm.cycle.request import Request
from gisfarm.errors import GisfarmError, StateError
from gisfarm.state import LockedError, locked

if TYPE_CHECKING:
    from gisfarm.cycle.delivery import Delivery

# How long to wait for an ldapmodify that a killed run has left to finish its batch.
_ORPHAN_SECONDS = 5


def publish(settings: Settings, request: Request) -> Outcome:
    """Publish every jobmanager. A step that fails spares the steps that do not need it."""
    failures: list[GisfarmError] = []
    observations: list[Observation] = []
    with contextlib.ExitStack() as locks:
        writers_lock = _take_locks(settings, locks, failures)
        preparing = Background(lambda: _prepare_delivery(settings, request, writers_lock))
        with _noting(failures):
            jobmanagers = choose_jobmanagers(
                settings, request.provider, request.replay, with_finished_jobs=True
            )
            observations = observe(settings, jobmanagers, learn=True)
        keeping = Background(lambda: _keep(settings, observations))
        with _noting(failures):
            failures += preparing.result().deliver(observations)
        failures += keeping.result()
        if settings.web.textfile:
            from gisfarm.web.textfile import write_metrics

            outcome = outcome_of(observations, failures)
            with _noting(failures):
                write_metrics(settings, outcome.snapshots, outcome.exit_code)
    return outcome_of(observations, failures)


def _take_locks(
    settings: Settings, locks: contextlib.ExitStack, failures: list[GisfarmError]
) -> list[int]:
    """Keep other runs out, and return the descriptors that tools which write must hold."""
    try:
        locks.enter_context(locked(settings.state_path / "publish.lock"))
    except LockedError:
        raise LockedError(
            f"another publish is still running with {settings.state_path}, so this one is skipped"
        ) from None
    except StateError as error:
        # Schedulers need fresh numbers more than they need our state.
        failures.append(error)
    with contextlib.suppress(StateError):
        return [locks.enter_context(locked(settings.state_path / "writers.lock", _ORPHAN_SECONDS))]
    return []


def _prepare_delivery(settings: Settings, request: Request, writers_lock: list[int]) -> Delivery:
    """Jinja2 and the rest are imported here, while the batch system answers."""
    from gisfarm.directory.tools import find_tool

    # Each is run once, to tell its version.
    tools = Background(lambda: list(map(find_tool, ("ldapsearch", "ldapmodify"))))
    from gisfarm.cycle.delivery import Delivery

    delivery = Delivery(settings, request, writers_lock)
    tools.result()
    return delivery


def _keep(settings: Settings, observations: Sequence[Observation]) -> list[GisfarmError]:
    """Store what later runs need."""
    from gisfarm.history.recording import record_ended_jobs

    failures: list[GisfarmError] = []
    for seen in observations:
        if seen.snapshot.failure:
            continue
        with _noting(failures):
            # The history comes first: until the snapshot is saved, a later run sees the same
            # jobs end again.
            record_ended_jobs(settings, seen.snapshot, seen.lifecycle)
            if settings.events.broker and not seen.jobmanager.replay:
                _emit_events(settings, seen)
            seen.save()
    return failures


def _emit_events(settings: Settings, seen: Observation) -> None:
    """A broker that is down is worth a word, but fails no run."""
    from gisfarm.events.emitting import emit_events

    with _noting(seen.complaints):
        emit_events(settings, seen.snapshot, seen.lifecycle)


@contextlib.contextmanager
def _noting(failures: list[GisfarmError]) -> Iterator[None]:
    try:
        yield
    except GisfarmError as error:
        failures.append(error)
