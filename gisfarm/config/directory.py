"""Settings of the private directory."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DirectorySettings:
    pass
