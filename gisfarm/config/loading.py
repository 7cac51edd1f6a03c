"""Finds the configuration file and reads it."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from gisfarm.config.settings import Settings
from gisfarm.errors import ConfigError
from gisfarm.textfiles import read_text

MAX_FILE_BYTES = 1024 * 1024
SYSTEM_FILE = Path("/etc/gisfarm/gisfarm.yaml")


def user_file() -> Path:
    return Path.home() / ".config/gisfarm/gisfarm.yaml"


def load_settings(path: str | os.PathLike[str] | None = None) -> Settings:
    """Read `path`, $GISFARM_CONFIG, the user's file or the system's; with none, the defaults."""
    file = _find(path or os.environ.get("GISFARM_CONFIG"))
    if file is None:
        return Settings()
    # With no file, a run is spared the import of PyYAML.
    from gisfarm.config.yaml_reader import read_section

    settings = read_section(Settings, read_text(file, MAX_FILE_BYTES, ConfigError), file)
    return dataclasses.replace(settings, source=file.absolute())


def _find(named: str | os.PathLike[str] | None) -> Path | None:
    if named:
        return Path(named)
    # os.path.exists, unlike Path.exists, takes a home folder that we may not enter as a no.
    if os.path.exists(user_file()):  # noqa: PTH110
        return user_file()
    # The site's settings must not give way to the defaults because their folder is closed to us.
    folder = SYSTEM_FILE.parent
    is_closed = folder.is_dir() and not os.access(folder, os.X_OK)
    return SYSTEM_FILE if is_closed or SYSTEM_FILE.exists() else None
