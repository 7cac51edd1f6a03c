"""What one run has found, kept for the next. Without it a run is slower, and forgets requeues."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from gisfarm.errors import StateError
from gisfarm.state import StoredFile

VERSION = 1


class Cache:
    """Named sections of JSON data. Whatever a run does not put back is dropped."""

    def __init__(self, state: Path, jobmanager_id: str) -> None:
        name = f"{digest(jobmanager_id.encode())[:16]}.cache"
        self._file = StoredFile(state / "grid" / name, VERSION)
        self._sections: dict[str, dict[str, Any]] = {}
        self._writers: list[Callable[[], None]] = []

    def file_beside(self, name: str) -> Path:
        return self._file.path.with_suffix(f".{digest(os.fsencode(name))[:16]}.sqlite3")

    def on_save(self, write: Callable[[], None]) -> None:
        """For what is too large for a section."""
        self._writers.append(write)

    def section(self, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """What the last run kept under this name, and the dict in which to keep things now."""
        return self._previous.get(name, {}), self._sections.setdefault(name, {})

    def save(self) -> None:
        """The caller must hold a lock."""
        while self._writers:
            self._writers.pop()()
        if self._sections and self._sections != self._previous:
            with contextlib.suppress(StateError):
                self._file.write(json.dumps(self._sections, separators=(",", ":")).encode())

    @cached_property
    def _previous(self) -> dict[str, dict[str, Any]]:
        with contextlib.suppress(StateError):
            if stored := self._file.read():
                return dict(json.loads(stored[1]))
        return {}


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
