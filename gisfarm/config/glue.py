"""Settings of the GLUE trees."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GlueSettings:
    pass
