"""What the estimators of one jobmanager keep between runs.

All of it can be learnt again from the history, so a damaged file is simply replaced.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gisfarm.errors import StateError
from gisfarm.model import Snapshot
from gisfarm.state import DamagedError, StoredFile
from gisfarm.waits.estimator import Estimator

VERSION = 1


@dataclass
class QueueMemory:
    estimator: Estimator = field(default_factory=Estimator)
    # When jobs that were held became free to run, by their submit time. An array is one entry.
    releases: dict[int, int] = field(default_factory=dict)
    # The history's import mark when it was last consulted.
    import_mark: int | None = None


class WaitMemory:
    """One jobmanager's file. No failure of the state folder is passed on."""

    def __init__(self, state_dir: Path, snapshot: Snapshot) -> None:
        digest = hashlib.sha256(json.dumps([snapshot.id, snapshot.cluster]).encode()).hexdigest()
        self._file = StoredFile(memory_folder(state_dir) / f"{digest[:16]}.json", VERSION)
        self._learnt: dict[str, QueueMemory] | None = None
        self._may_replace = True

    def load(self) -> dict[str, QueueMemory]:
        try:
            return load_memory(self._file.path)
        except StateError:
            self._may_replace = False
            return {}

    def keep(self, queues: dict[str, QueueMemory]) -> None:
        """Note what `save` is to write."""
        self._learnt = queues

    def save(self) -> None:
        if self._learnt is not None and self._may_replace:
            stored = {
                name: {**vars(one), "estimator": vars(one.estimator)}
                for name, one in self._learnt.items()
            }
            with contextlib.suppress(StateError):
                self._file.write(json.dumps(stored, separators=(",", ":")).encode())


def memory_folder(state_dir: Path) -> Path:
    return state_dir / "waits"


def load_memory(path: Path) -> dict[str, QueueMemory]:
    """Empty for a missing or damaged file. A StateError means that it must not be replaced."""
    try:
        stored = StoredFile(path, VERSION).read()
    except DamagedError:
        return {}
    return {name: _decode(one) for name, one in json.loads(stored[1]).items()} if stored else {}


def _decode(stored: dict[str, Any]) -> QueueMemory:
    estimator = Estimator(**stored["estimator"])
    histograms = _numbered(stored["estimator"]["histograms"])
    estimator.histograms = {level: _numbered(bins) for level, bins in histograms.items()}
    return QueueMemory(estimator, _numbered(stored["releases"]), stored["import_mark"])


def _numbered(stored: dict[str, Any]) -> dict[int, Any]:
    return dict(zip(map(int, stored), stored.values()))
