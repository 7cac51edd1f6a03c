"""Settings of the job monitor and its receiver."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MonitorSettings:
    pass
