"""Settings of the job history."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HistorySettings:
    pass
