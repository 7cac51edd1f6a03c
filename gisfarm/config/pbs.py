"""Settings of the pbs provider."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PbsSettings:
    pass
