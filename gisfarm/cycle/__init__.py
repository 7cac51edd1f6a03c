"""The run, in `run`, and what it can be asked to do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from gisfarm.config.settings import SchemaName
from gisfarm.frozen import frozen


@frozen
class Request:
    goal: Literal["collect", "ldif", "bdii", "dry-run", "publish"]
    provider: str | None = None
    replay: Path | None = None
    schemas: Sequence[SchemaName] = ()
    # Whether --schema chose them, rather than the configuration.
    schemas_by_flag: bool = False
    url: str | None = None
    verify: bool = False
    # Takes the LDIF of a run that prints.
    output: Callable[[str], object] = lambda text: None
    # Called with what is being done, how much of it is done, and the total where that is known.
    progress: Callable[[str, int, int | None], None] = lambda what, done, total: None
