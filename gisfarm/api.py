"""The calls that collect a farm and query a directory from Python."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from gisfarm.config import Settings, load_settings
from gisfarm.cycle import Request
from gisfarm.cycle.run import run
from gisfarm.directory.reader import JobFilter, PublishedJob, PublishedQueue, Reader
from gisfarm.errors import CollectionError
from gisfarm.model import Snapshot


def collect(
    settings: Settings | None = None,
    *,
    provider: str | None = None,
    replay: str | os.PathLike[str] | None = None,
) -> list[Snapshot]:
    """One snapshot for each jobmanager, as `gisfarm ldif` prints it. Nothing is written.

    A jobmanager that fails has the health `stale`. Raises CollectionError if none has any data.
    """
    request = Request("collect", provider, Path(replay) if replay else None)
    _, messages, snapshots = run(settings or load_settings(), request)
    if all(snapshot.collected_at is None for snapshot in snapshots):
        raise CollectionError("; ".join(map(str, messages)))
    return list(snapshots)


def read_queues(
    urls: str | Sequence[str] = (), *, settings: Settings | None = None, site: str | None = None
) -> list[PublishedQueue]:
    """The queues in the first of `urls` that answers; by default, in the configured directory."""
    return _reader(urls, settings).listing(site).queues


def read_jobs(
    urls: str | Sequence[str] = (),
    *,
    settings: Settings | None = None,
    site: str | None = None,
    queue: str | None = None,
    user: str | None = None,
    state: str | None = None,
) -> list[PublishedJob]:
    """The jobs that pass every filter given, from the same server as `read_queues`."""
    queues, users, states = ([value] if value else [] for value in (queue, user, state))
    return _reader(urls, settings).jobs(JobFilter(site, queues=queues, users=users, states=states))


def _reader(urls: str | Sequence[str], settings: Settings | None) -> Reader:
    return Reader.of(settings or load_settings(), [urls] if isinstance(urls, str) else urls)
