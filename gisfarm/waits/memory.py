"""What the estimators of one jobmanager keep between runs.

A file has two lines of JSON: its version and a checksum, then the content. All of it can be
learnt again from the history, so a damaged file is simply replaced.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gisfarm.config.settings import Settings
from gisfarm.errors import StateError
from gisfarm.state import replacing, state_errors
from gisfarm.waits.estimator import Estimator

VERSION = 1


@dataclass
class QueueMemory:
    estimator: Estimator = field(default_factory=Estimator)
    # When jobs that were held became free to run, by their submit time. An array is one entry.
    releases: dict[int, int] = field(default_factory=dict)
    # The history's import mark when it was last consulted.
    import_mark: int | None = None


def memory_folder(settings: Settings) -> Path:
    return settings.state_path / "waits"


def memory_path(settings: Settings, jobmanager_id: str, cluster: str) -> Path:
    digest = hashlib.sha256(json.dumps([jobmanager_id, cluster]).encode()).hexdigest()
    return memory_folder(settings) / f"{digest[:16]}.json"


def load_memory(path: Path) -> dict[str, QueueMemory]:
    """Empty for a missing or damaged file. A StateError means that it must not be replaced."""
    with state_errors(path):
        try:
            first_line, _, content = path.read_bytes().partition(b"\n")
        except FileNotFoundError:
            return {}
    try:
        header = json.loads(first_line)
        if header["version"] > VERSION:
            raise StateError(
                f"{path}: a newer gisfarm wrote this (format {header['version']}; "
                f"this release reads up to {VERSION})",
                remedy="upgrade gisfarm, or remove the file",
            )
        if header["crc32"] != zlib.crc32(content):
            return {}
        return {name: _decode(stored) for name, stored in json.loads(content).items()}
    except (ValueError, KeyError, TypeError, RecursionError):
        return {}


def save_memory(path: Path, queues: dict[str, QueueMemory]) -> None:
    stored = {name: {**vars(one), "estimator": vars(one.estimator)} for name, one in queues.items()}
    content = json.dumps(stored, separators=(",", ":")).encode()
    header = json.dumps({"version": VERSION, "crc32": zlib.crc32(content)}).encode()
    with replacing(path) as file:
        file.write(header + b"\n" + content)


def _decode(stored: dict[str, Any]) -> QueueMemory:
    estimator = Estimator(**stored["estimator"])
    histograms = _numbered(stored["estimator"]["histograms"])
    estimator.histograms = {level: _numbered(bins) for level, bins in histograms.items()}
    return QueueMemory(estimator, _numbered(stored["releases"]), stored["import_mark"])


def _numbered(stored: dict[str, Any]) -> dict[int, Any]:
    return dict(zip(map(int, stored), stored.values()))
