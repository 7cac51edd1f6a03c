"""The names that `provider` may have."""

from __future__ import annotations

import sys

BUILT_IN = ("slurm", "pbs", "lsf")
ENTRY_POINT_GROUP = "gisfarm.providers"


def plugins() -> dict[str, str]:
    """By name, the `module:class` of each provider that another package has added."""
    from importlib import metadata

    if sys.version_info >= (3, 10):
        points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    else:
        points = metadata.entry_points().get(ENTRY_POINT_GROUP, ())
    return {point.name.lower(): point.value for point in points}


def parse_provider(text: str) -> str:
    name = text.strip().lower()
    if name in BUILT_IN or name in plugins():
        return name
    known = ", ".join([*BUILT_IN, *plugins()])
    raise ValueError(f"there is no provider '{name}'; the installed ones are {known}")
