"""Settings of job lifecycle events."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EventSettings:
    pass
