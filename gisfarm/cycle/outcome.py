"""How a run went."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gisfarm.cycle.observing import Observation
from gisfarm.errors import EXIT_FAILED, EXIT_OK, EXIT_UNHEALTHY, GisfarmError


class Outcome(NamedTuple):
    exit_code: int
    messages: Sequence[GisfarmError]


def outcome_of(
    observations: Sequence[Observation], failures: Sequence[GisfarmError] = ()
) -> Outcome:
    """`failures` are what went wrong after collection."""
    messages = [*(one for seen in observations for one in seen.complaints), *failures]
    if failures:
        return Outcome(max(failure.exit_code for failure in failures), messages)
    if not any(seen.has_data for seen in observations):
        return Outcome(EXIT_FAILED, messages)
    healthy = all(seen.snapshot.health == "ok" for seen in observations)
    return Outcome(EXIT_OK if healthy else EXIT_UNHEALTHY, messages)
