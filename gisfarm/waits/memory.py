"""What the estimators of one jobmanager keep between runs.

All but the scores can be learnt again from the history, so a damaged file is simply replaced.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Callable
from itertools import compress, count
from pathlib import Path
from typing import Any

from gisfarm.errors import StateError
from gisfarm.frozen import field, mutable
from gisfarm.model import Snapshot
from gisfarm.model.codec import encode
from gisfarm.state import DamagedError, StoredFile
from gisfarm.waits.estimator import Estimate, Estimator
from gisfarm.waits.job_estimator import ClassMemory, JobEstimator, Line, Promise, Witness
from gisfarm.waits.replay import Poll
from gisfarm.waits.table import JobClass

VERSION = 2


@mutable
class QueueMemory:
    estimator: Estimator = field(default_factory=Estimator)
    # When jobs that were held became free to run, by their submit time. An array is one entry.
    releases: dict[int, int] = field(default_factory=dict)
    # The history's import mark when it was last consulted.
    import_mark: int | None = None
    by_job: JobEstimator = field(default_factory=JobEstimator)

    def observe(self, poll: Poll) -> None:
        self.estimator.observe(poll.now, poll.started, poll.waiting)
        self.by_job.observe(poll.now, poll.started_by_class, poll.waiting_by_class, self.estimator)


class WaitMemory:
    """One jobmanager's file. No failure of the state folder is passed on."""

    def __init__(self, state_dir: Path, snapshot: Snapshot) -> None:
        digest = hashlib.sha256(json.dumps([snapshot.id, snapshot.cluster]).encode()).hexdigest()
        self._file = StoredFile(memory_folder(state_dir) / f"{digest[:16]}.json", VERSION)
        self.learnt: dict[str, QueueMemory] = {}
        self._may_replace = True

    def load(self) -> dict[str, QueueMemory]:
        try:
            return load_memory(self._file.path)
        except StateError:
            self._may_replace = False
            return {}

    def keep(self, queues: dict[str, QueueMemory]) -> None:
        """Note what `save` is to write."""
        self.learnt = queues

    def save(self) -> None:
        if self.learnt and self._may_replace:
            stored = {name: _encode(one) for name, one in self.learnt.items()}
            with contextlib.suppress(StateError):
                self._file.write(encode(stored))


def memory_folder(state_dir: Path) -> Path:
    return state_dir / "waits"


def memory_files(state_dir: Path) -> list[Path]:
    return sorted(memory_folder(state_dir).glob("[!.]*.json"))


def load_memory(path: Path) -> dict[str, QueueMemory]:
    """Empty for a missing or damaged file. A StateError means that it must not be replaced."""
    try:
        stored = StoredFile(path, VERSION).read()
    except DamagedError:
        return {}
    return {name: _decode(one) for name, one in json.loads(stored[1]).items()} if stored else {}


def _encode(memory: QueueMemory) -> dict[str, Any]:
    return {
        "estimator": vars(memory.estimator),
        "releases": memory.releases,
        "import_mark": memory.import_mark,
        "by_class": _plain(memory.by_job),
    }


def _decode(stored: dict[str, Any]) -> QueueMemory:
    estimator = Estimator(**stored["estimator"])
    histograms = _numbered(stored["estimator"]["histograms"])
    estimator.histograms = {level: _numbered(bins) for level, bins in histograms.items()}
    releases = _numbered(stored["releases"])
    if "by_class" not in stored:
        # Format 1. With no mark, the history is consulted again, for the classes of jobs.
        return QueueMemory(estimator, releases)
    return QueueMemory(
        estimator, releases, stored["import_mark"], _job_estimator(stored["by_class"])
    )


def _plain(by_job: JobEstimator) -> dict[str, Any]:
    """JSON has no keys but strings, so a dictionary is stored as a list of pairs."""

    classes = [
        (
            key,
            {
                **vars(one),
                "by_backlog": _trimmed(one.by_backlog),
                "by_crowd": _trimmed(one.by_crowd),
            },
        )
        for key, one in by_job.classes.items()
    ]
    rest = {
        key: [*one.items()] if isinstance(one, dict) else one for key, one in vars(by_job).items()
    }
    return {**rest, "classes": classes, "pooled": _trimmed(by_job.pooled)}


def _trimmed(witnesses: dict[Any, Witness]) -> list[tuple[Any, int, list[int]]]:
    """Where waits are long, most weights are leading zeros. Those are only counted."""
    return [
        (key, zeros := next(compress(count(), one.weights), 0), one.weights[zeros:])
        for key, one in witnesses.items()
    ]


def _witnesses(stored: list[Any], make_key: Callable[[Any], Any]) -> dict[Any, Witness]:
    return {make_key(key): Witness([0] * zeros + weights) for key, zeros, weights in stored}


def _job_estimator(stored: dict[str, Any]) -> JobEstimator:
    def by_class(name: str, make: Callable[[Any], Any]) -> dict[JobClass, Any]:
        return {JobClass._make(key): make(value) for key, value in stored[name]}

    return JobEstimator(
        seen_until=stored["seen_until"],
        classes=by_class("classes", _class_memory),
        pooled=_witnesses(stored["pooled"], tuple),
        corrections={tuple(size): value for size, value in stored["corrections"]},
        scores=dict(stored["scores"]),
        scored_from=stored["scored_from"],
        table=by_class("table", Estimate._make),
        made_at=stored["made_at"],
        lines=by_class("lines", Line._make),
        due=stored["due"],
        overridden=by_class("overridden", Estimate._make),
    )


def _class_memory(stored: dict[str, Any]) -> ClassMemory:
    own = ClassMemory(**stored)
    own.by_backlog = _witnesses(stored["by_backlog"], int)
    own.by_crowd = _witnesses(stored["by_crowd"], int)
    own.promises = [one and Promise._make(one) for one in stored["promises"]]
    return own


def _numbered(stored: dict[str, Any]) -> dict[int, Any]:
    return dict(zip(map(int, stored), stored.values()))
