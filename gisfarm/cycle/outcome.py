"""How a run went."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gisfarm.cycle.observing import Observation
from gisfarm.errors import EXIT_FAILED, EXIT_OK, EXIT_UNHEALTHY, GisfarmError
from gisfarm.model import Snapshot


class Outcome(NamedTuple):
    exit_code: int
    messages: Sequence[GisfarmError]
    snapshots: Sequence[Snapshot]


def outcome_of(
    observations: Sequence[Observation], failures: Sequence[GisfarmError] = ()
) -> Outcome:
    """`failures` are what went wrong after collection."""
    messages = [*(one for seen in observations for one in seen.complaints), *failures]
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
