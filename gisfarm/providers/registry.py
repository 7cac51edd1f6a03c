"""Finds providers by name, and imports only those that are asked for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from gisfarm.config.providers import built_in, plugins, provider_class, provider_names
from gisfarm.errors import ConfigError
from gisfarm.providers.base import Provider
from gisfarm.runner import Runner

if TYPE_CHECKING:
    from gisfarm.history.formats.reader import Reader


def load_provider(name: str) -> type[Provider]:
    """The provider class of this name, built in or from a plugin."""
    provider = provider_class(name)
    if not (isinstance(provider, type) and issubclass(provider, Provider)):
        raise ConfigError(f"the provider '{name}' ({provider!r}) is not a gisfarm.Provider")
    return provider


def log_readers() -> list[type[Reader]]:
    """The readers of every batch system's logs. A plugin that cannot be loaded has none."""
    readers: list[type[Reader]] = []
    for name in provider_names():
        with suppress(ConfigError):
            readers += load_provider(name).log_readers()
    return readers


def installed_batch_systems(runner: Runner) -> Iterator[str]:
    """Names of the providers whose commands are there. Plugins load only if asked that far."""
    yield from (name for name, entry in built_in().items() if runner.has(entry.program))
    yield from (name for name in plugins() if runner.has(load_provider(name).program))
