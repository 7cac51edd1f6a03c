"""What one run has found, kept for the next. Without it a run is slower, and forgets requeues."""

from __future__ import annotations

import contextlib
import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any

from gisfarm.errors import StateError
from gisfarm.state import locked, replacing

VERSION = 1


class Cache:
    """Named sections of JSON data. Whatever a run does not put back is dropped."""

    def __init__(self, state: Path, jobmanager_id: str) -> None:
        self._file = state / "grid" / f"{digest(jobmanager_id.encode())[:16]}.cache"
        self._sections: dict[str, dict[str, Any]] = {}
        self._is_newer = False

    def section(self, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """What the last run kept under this name, and the dict in which to keep things now."""
        return self._previous.get(name, {}), self._sections.setdefault(name, {})

    def save(self) -> None:
        if not self._sections or self._sections == self._previous or self._is_newer:
            return
        body = json.dumps(self._sections, separators=(",", ":")).encode()
        lock = self._file.with_suffix(".lock")
        with contextlib.suppress(StateError), locked(lock), replacing(self._file) as file:
            file.write(f"{VERSION} {digest(body)}\n".encode())
            file.write(body)

    @cached_property
    def _previous(self) -> dict[str, dict[str, Any]]:
        with contextlib.suppress(OSError, ValueError), self._file.open("rb") as file:
            version, _, stated = file.readline().decode().strip().partition(" ")
            self._is_newer = int(version) > VERSION
            if int(version) == VERSION and digest(body := file.read()) == stated:
                return dict(json.loads(body))
        return {}


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
