"""The file that `publish` leaves for node_exporter's textfile collector."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from gisfarm.config import Settings
from gisfarm.errors import GisfarmError
from gisfarm.model import Farm, Queue, Snapshot
from gisfarm.web.metrics import Sample, Usage, format_metrics, jobmanager_samples, queue_samples


def write_metrics(settings: Settings, snapshots: Iterable[Snapshot], exit_code: int) -> None:
    """Replace the file `web.textfile`, if that is set, or raise GisfarmError."""
    if not (path := settings.web.textfile):
        return
    samples = [
        Sample("publish_exit_code", exit_code),
        Sample("publish_timestamp_seconds", int(time.time())),
        *(sample for snapshot in snapshots for sample in _samples(snapshot)),
    ]
    try:
        _replace(path, format_metrics(samples))
    except OSError as error:
        raise GisfarmError(
            f"{path}: cannot write the metrics: {error.strerror}",
            remedy="make its folder, writable for this user, or change web.textfile",
        ) from None


def _samples(snapshot: Snapshot) -> Iterator[Sample]:
    labels, farm = {"site": snapshot.site, "jobmanager": snapshot.id}, snapshot.farm
    usage = Usage() if snapshot.collected_at is None or snapshot.expired else _usage(farm, None)
    times = snapshot.collected_at, snapshot.valid_until
    yield from jobmanager_samples(labels, snapshot.health, *times, usage)
    for queue in farm.queues:
        yield from queue_samples(
            {**labels, "queue": queue.name},
            snapshot.status_of(queue),
            _usage(farm, queue),
            queue.estimated_wait_seconds,
            queue.worst_wait_seconds,
        )


def _usage(farm: Farm, queue: Queue | None) -> Usage:
    return Usage(*farm.capacity(queue)[:4], *(farm.job_counts(queue) or ())[:4])


def _replace(path: Path, text: str) -> None:
    """The collector runs as another user, and must never see half a file."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with draft.open("x", encoding="utf-8", errors="replace") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(text)
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
