"""Finds a template by its name, among the site's and the bundled ones."""

from __future__ import annotations

import os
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
        # Each run reads them all, and `glob` and `read_template` would take four times as long.
        checksum = 0
        for folder, _, names in sorted(os.walk(BUNDLED)):
            for name in sorted(name for name in names if name.endswith(".j2")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                    checksum = zlib.crc32(file.read(), checksum)
        return checksum

    def checksum(self) -> str:
        """Text that changes when any template does."""
        checksum = self.bundled_checksum
        for file in sorted(self._site_folder.glob("**/*.j2")) if self._site_folder else ():
            checksum = zlib.crc32(read_template(file).encode(), checksum)
        return f"{checksum:08x}"


def read_template(file: Path) -> str:
    return read_text(file, MAX_TEMPLATE_BYTES, ConfigError)
