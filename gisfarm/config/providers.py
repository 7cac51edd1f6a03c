"""The names that `provider` may have, and the classes behind them.

A built-in batch system is a folder of gisfarm/providers whose `__init__.py` holds its
`ENTRY_POINT`. Listing those folders takes 0.3 ms, where importlib.metadata takes 25 ms, and works
in a checkout that is not installed. So the metadata is read only to look for a plugin.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Optional

from gisfarm.errors import ConfigError

if TYPE_CHECKING:
    from gisfarm.providers import EntryPoint

ENTRY_POINT_GROUP = "gisfarm.providers"


class OwnJob(NamedTuple):
    """The job that a process is in, as `own_job` of a folder's environment.py tells it."""

    # As farmLocalJobID and the history have it.
    local_id: str
    cluster: Optional[str] = None
    array_index: Optional[str] = None
    # Of a process other than the first of a parallel step.
    rank: Optional[str] = None


@cache
def built_in() -> dict[str, EntryPoint]:
    """By name, in the order in which they are tried."""
    names = (file.parent.name for file in Path(__file__).parents[1].glob("providers/*/__init__.py"))
    found = {name: importlib.import_module(f"gisfarm.providers.{name}") for name in names}
    points = ((name, package.ENTRY_POINT) for name, package in found.items())
    return dict(sorted(points, key=lambda item: (item[1].order, item[0])))


def grid_name(name: str) -> str:
    """A batch system's name in GLUE, from which clients such as DIRAC make those of queues."""
    return (name in built_in() and built_in()[name].grid_name) or name


def own_job() -> tuple[str, OwnJob] | None:
    """The batch system and the job that this process is in. No provider is imported for it."""
    for name in built_in():
        module = f"gisfarm.providers.{name}.environment"
        if importlib.util.find_spec(module) and (
            job := importlib.import_module(module).own_job(os.environ)
        ):
            return name, job
    return None


def plugins() -> dict[str, str]:
    """By name, the `module:class` of each provider that another package has added."""
    from importlib import metadata

    if sys.version_info >= (3, 10):
        points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    else:
        points = metadata.entry_points().get(ENTRY_POINT_GROUP, ())
    return {point.name.lower(): point.value for point in points}


def provider_names() -> list[str]:
    """All of them, the built-in ones first."""
    return list(dict.fromkeys([*built_in(), *plugins()]))


def parse_provider(text: str) -> str:
    name = text.strip().lower()
    if name in built_in() or name in plugins():
        return name
    known = ", ".join(provider_names())
    raise ValueError(f"there is no provider '{name}'; the installed ones are {known}")


def provider_class(name: str) -> Any:
    """Import what the entry point of this name points to. Raises ConfigError."""
    try:
        name = parse_provider(name)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    target = built_in()[name].target if name in built_in() else plugins()[name]
    module, _, attribute = target.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise ConfigError(f"the provider '{name}' ({target}) cannot be loaded: {error}") from error


def settings_class(name: str) -> type | None:
    """The section that a provider of this name declares for itself, if there is one."""
    if name not in built_in() and name not in plugins():
        return None
    return getattr(provider_class(name), "settings_class", None)


def settings_classes() -> dict[str, type]:
    """All such sections by name. This imports every provider; one that fails has none."""
    classes = {}
    for name in provider_names():
        with suppress(ConfigError):
            if kind := settings_class(name):
                classes[name] = kind
    return classes
