"""Finds providers by name, and imports only those that are asked for."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from gisfarm.config.providers import parse_provider, plugins
from gisfarm.errors import ConfigError
from gisfarm.providers.base import Provider
from gisfarm.runner import Runner

if TYPE_CHECKING:
    from gisfarm.history.formats.reader import Reader


class _BuiltIn(NamedTuple):
    target: str
    # The class's `program`, repeated so that detection need not import it.
    program: str


BUILT_IN = {
    "slurm": _BuiltIn("gisfarm.providers.slurm:SlurmProvider", "squeue"),
    "pbs": _BuiltIn("gisfarm.providers.pbs:PbsProvider", "qstat"),
    "lsf": _BuiltIn("gisfarm.providers.lsf:LsfProvider", "bjobs"),
}


def load_provider(name: str) -> type[Provider]:
    """The provider class of this name, built in or from a plugin."""
    try:
        name = parse_provider(name)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    target = BUILT_IN[name].target if name in BUILT_IN else plugins()[name]
    module, _, attribute = target.partition(":")
    try:
        provider = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise ConfigError(f"the provider '{name}' ({target}) cannot be loaded: {error}") from error
    if not (isinstance(provider, type) and issubclass(provider, Provider)):
        raise ConfigError(f"the provider '{name}' ({target}) is not a gisfarm.Provider")
    return provider


def log_readers() -> list[type[Reader]]:
    """The readers of every batch system's logs. A plugin that cannot be loaded has none."""
    readers: list[type[Reader]] = []
    for name in dict.fromkeys([*BUILT_IN, *plugins()]):
        with suppress(ConfigError):
            readers += load_provider(name).log_readers()
    return readers


def installed_batch_systems(runner: Runner) -> Iterator[str]:
    """Names of the providers whose commands are there. Plugins load only if asked that far."""
    yield from (name for name, entry in BUILT_IN.items() if runner.has(entry.program))
    yield from (name for name in plugins() if runner.has(load_provider(name).program))
