"""One run: collect, enrich, compare, plan, apply."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gisfarm.background import Background
from gisfarm.config import Settings
from gisfarm.cycle import Request
from gisfarm.cycle.batch_systems import choose_batch_systems
from gisfarm.cycle.observation import Observation
from gisfarm.cycle.overrides import unknown_queues
from gisfarm.cycle.reservations import unknown_in_downtimes
from gisfarm.errors import EXIT_FAILED, EXIT_OK, EXIT_UNHEALTHY, GisfarmError, StateError
from gisfarm.model import Farm, Snapshot
from gisfarm.state import LockedError, locked

if TYPE_CHECKING:
    from gisfarm.cycle.delivery import Delivery

# How long to wait for an ldapmodify that a killed run has left to finish its batch.
_ORPHAN_SECONDS = 5
_BDII_LOCK_SECONDS = 10


class Outcome(NamedTuple):
    exit_code: int
    messages: Sequence[GisfarmError]
    snapshots: Sequence[Snapshot]


def run(settings: Settings, request: Request) -> Outcome:
    """Go as far as the request's goal. A step that fails spares those that do not need it.

    Nothing is written before the last step. Only `publish` prepares for it: it takes its locks, and
    restarts a private directory that still has an earlier release's schema.
    """
    goal = request.goal
    # BDII deletes whatever is not printed, so its runs keep last good data. They must not replace
    # that of `publish`, which would then miss the ends of jobs.
    state_dir = settings.state_path / "bdii" if goal == "bdii" else settings.state_path
    failures: list[GisfarmError] = []
    with contextlib.ExitStack() as held:
        writers_lock = _take_locks(state_dir, held, failures) if goal == "publish" else []

        # Collect: ask all batch systems at once, and meanwhile load what the last run stored.
        wants_ends = goal in ("dry-run", "publish")
        observations: list[Observation] = []
        asked: list[tuple[Observation, Background[Farm]]] = []
        sparing = partial(_noting, failures) if goal == "publish" else contextlib.nullcontext
        with sparing():
            systems = choose_batch_systems(
                settings,
                request.provider,
                request.replay,
                with_finished_jobs=wants_ends,
                state_dir=state_dir,
            )
            started = [Observation(settings, system, state_dir, wants_ends) for system in systems]
            asked = [(seen, Background(held.enter_context(seen).ask)) for seen in started]
        if goal in ("dry-run", "publish"):
            # The LDAP side gets ready while the batch systems answer.
            tools = Background(_find_ldap_tools)
            preparation = Background(partial(_new_delivery, settings, request, writers_lock))
        with sparing():
            for seen, answer in asked:
                seen.load_previous()
                seen.take(answer.result)
            observations = [seen for seen, _ in asked]
        fresh = [seen for seen in observations if not seen.snapshot.failure]

        # Enrich: add what the site's settings and grid files say.
        for seen in fresh:
            seen.enrich()
        answered = [(seen.system.settings, seen.collected) for seen in fresh]
        farms = {seen.system.name: seen.collected for seen in fresh}
        remarks = [
            GisfarmError(finding.message, remedy=finding.remedy)
            for finding in (
                *unknown_queues(settings, answered),
                *unknown_in_downtimes(settings, farms),
            )
        ]

        # Compare: find what has happened since the last run. The waits learn from that.
        for seen in fresh:
            seen.compare()
            seen.estimate_waits()
        outcome = partial(_outcome, observations, remarks, failures)
        if goal == "collect":
            return outcome()

        # Plan: work out the changes to each tree. `ldif` prints whole trees instead.
        if goal in ("ldif", "bdii"):
            if any(seen.has_data for seen in observations):
                _print_trees(settings, request, [seen.snapshot for seen in observations])
            if goal == "bdii":
                failures += _store_for_bdii(fresh, state_dir)
            return outcome()
        delivery = None
        with _noting(failures):
            tools.result()
            delivery = preparation.result()
            delivery.plan(observations)
        if goal == "dry-run":
            if delivery:
                delivery.print()
                failures += delivery.failures
            return outcome()

        # Apply: write the directory and, beside that, the state folder.
        storing = Background(partial(_store, settings, observations))
        if delivery:
            delivery.apply()
            failures += delivery.failures
        failures += storing.result()
        with _noting(failures):
            _write_metrics(settings, outcome())
        return outcome()


def _take_locks(
    state_dir: Path, held: contextlib.ExitStack, failures: list[GisfarmError]
) -> list[int]:
    """Keep other runs out, and return the descriptors that tools which write must hold."""
    try:
        held.enter_context(locked(state_dir / "publish.lock"))
    except LockedError:
        raise LockedError(
            f"another publish is still running with {state_dir}, so this one is skipped"
        ) from None
    except StateError as error:
        # The directory is still published where the state folder cannot be written.
        failures.append(error)
    with contextlib.suppress(StateError):
        return [held.enter_context(locked(state_dir / "writers.lock", _ORPHAN_SECONDS))]
    return []


# The next three import what they need, so that the batch commands start before that has loaded.
def _find_ldap_tools() -> None:
    """ldapsearch is run once, to tell the version of both."""
    from gisfarm.directory.tools import find_tool

    find_tool("ldapsearch")


def _new_delivery(settings: Settings, request: Request, writers_lock: list[int]) -> Delivery:
    from gisfarm.cycle.delivery import Delivery
    from gisfarm.slapd.upgrade import upgrade_running_directory

    if request.goal == "publish":
        upgrade_running_directory(settings)
    return Delivery(settings, request, writers_lock)


def _print_trees(settings: Settings, request: Request, snapshots: list[Snapshot]) -> None:
    from gisfarm.schemas.bdii import format_for_bdii
    from gisfarm.schemas.tree import format_trees

    format_all = format_for_bdii if request.goal == "bdii" else format_trees
    for text in format_all(settings, snapshots, request.schemas):
        request.output(text)


def _store(settings: Settings, observations: Sequence[Observation]) -> list[GisfarmError]:
    # SQLite and the history load while the directory is written.
    from gisfarm.history.recorder import record_farm

    failures: list[GisfarmError] = []
    for seen in observations:
        if seen.snapshot.failure:
            continue
        with _noting(failures):
            # The snapshot comes last: until it is saved, a later run sees the same jobs end again.
            failures += seen.record_ends()
            seen.emit_events()
            seen.save_waits()
            seen.save()
    for seen in observations:
        # After a failure the history may be locked, and the run must not wait for it twice.
        if not (failures or seen.system.replay):
            # A failed collection has no sample to lose, so only that failure is reported.
            with _noting([] if seen.snapshot.failure else failures):
                record_farm(settings, seen.snapshot, is_degraded=bool(seen.collected.problems))
    return failures


def _store_for_bdii(observations: Sequence[Observation], state_dir: Path) -> list[GisfarmError]:
    failures: list[GisfarmError] = []
    with _noting(failures), locked(state_dir / "lock", _BDII_LOCK_SECONDS):
        for seen in observations:
            seen.save()
    return failures


def _write_metrics(settings: Settings, outcome: Outcome) -> None:
    if settings.web.textfile:
        from gisfarm.metrics import history_samples, write_textfile

        past = history_samples(settings)
        write_textfile(settings.web.textfile, outcome.snapshots, outcome.exit_code, past)


def _outcome(
    observations: Sequence[Observation],
    remarks: Sequence[GisfarmError],
    failures: Sequence[GisfarmError],
) -> Outcome:
    """Only `failures`, which are what went wrong beyond collection, make a run with data fail."""
    messages = [*(one for seen in observations for one in seen.complaints), *remarks, *failures]
    # A server that is down fails each jobmanager and schema in the same words.
    messages = list({str(message): message for message in messages}.values())
    snapshots = [seen.snapshot for seen in observations]
    if failures:
        exit_code = max(failure.exit_code for failure in failures)
    elif not any(seen.has_data for seen in observations):
        exit_code = EXIT_FAILED
    else:
        exit_code = EXIT_OK if all(one.health == "ok" for one in snapshots) else EXIT_UNHEALTHY
    return Outcome(exit_code, messages, snapshots)


@contextlib.contextmanager
def _noting(failures: list[GisfarmError]) -> Iterator[None]:
    try:
        yield
    except GisfarmError as error:
        failures.append(error)
