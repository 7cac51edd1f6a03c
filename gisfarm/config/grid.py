"""Settings of the site's grid files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GridSettings:
    pass
