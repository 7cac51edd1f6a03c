"""Settings of the lsf provider."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LsfSettings:
    pass
