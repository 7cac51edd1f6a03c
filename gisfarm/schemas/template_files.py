"""Finds a template by its name, among the site's and the bundled ones."""

from __future__ import annotations

import zlib
from functools import cached_property
from pathlib import Path

from gisfarm.errors import ConfigError
from gisfarm.textfiles import read_text

BUNDLED = Path(__file__).parents[1] / "templates"
MAX_TEMPLATE_BYTES = 1024 * 1024


class TemplateFiles:
    def __init__(self, site_folder: Path | None) -> None:
        if site_folder and not site_folder.is_dir():
            raise ConfigError(f"templates: {site_folder} is not a folder")
        self._site_folder = site_folder

    def is_of_site(self, name: str) -> bool:
        return bool(self._site_folder and (self._site_folder / name).is_file())

    def path(self, name: str) -> Path:
        if self._site_folder and self.is_of_site(name):
            return self._site_folder / name
        return BUNDLED / name.removeprefix("bundled/")

    @cached_property
    def bundled_checksum(self) -> int:
        return _checksum(BUNDLED, 0)

    def checksum(self) -> str:
        """Text that changes when any template does."""
        bundled = self.bundled_checksum
        return f"{_checksum(self._site_folder, bundled) if self._site_folder else bundled:08x}"


def read_template(file: Path) -> str:
    return read_text(file, MAX_TEMPLATE_BYTES, ConfigError)


def _checksum(folder: Path, checksum: int) -> int:
    for file in sorted(folder.glob("**/*.j2")):
        checksum = zlib.crc32(read_template(file).encode(), checksum)
    return checksum
