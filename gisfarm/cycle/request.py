"""What one run of `publish` was asked to do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gisfarm.config.settings import SchemaName


@dataclass(frozen=True)
class Request:
    schemas: Sequence[SchemaName]
    # Whether --schema chose them, rather than the configuration.
    schemas_by_flag: bool
    provider: str | None
    replay: Path | None
    url: str | None
    verify: bool
    # Called with what is being done, how much of it is done, and the total where that is known.
    progress: Callable[[str, int, int | None], None]
