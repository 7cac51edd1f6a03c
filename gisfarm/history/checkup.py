"""What `gisfarm doctor` says of the history."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from gisfarm.config.settings import Settings
from gisfarm.errors import Finding, StateError
from gisfarm.history import queries
from gisfarm.history.database import FORMAT
from gisfarm.history.store import History, history_path, open_history

# Reading every page of a larger file would keep a monitoring probe waiting.
_MAX_BYTES_TO_VERIFY = 200 * 1024**2
_RECENT_JOBS = 100
_ENOUGH_TO_JUDGE = 10


def check_history(settings: Settings) -> Iterable[Finding]:
    try:
        with open_history(settings) as history:
            return list(_findings(history)) if history_path(settings).exists() else [_EMPTY]
    except StateError as error:
        return [Finding("critical", str(error), error.remedy)]


_EMPTY = Finding("ok", "history: no finished jobs yet")


def _findings(history: History) -> Iterator[Finding]:
    path, size = history.path, history.path.stat().st_size
    if size <= _MAX_BYTES_TO_VERIFY:
        (verdict,) = history.connection.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise FORMAT.damaged(path, " ".join(verdict.split()))
    if not os.access(path, os.W_OK):
        yield Finding("critical", f"{path}: not writable", "give it to the user that publishes")
    jobs = queries.count_jobs(history)
    noun = "job" if jobs == 1 else "jobs"
    yield Finding("ok", f"history: {jobs:,} finished {noun} in {size / 1024**2:,.1f} MB")
    for cluster in queries.published_clusters(history):
        recent = queries.recent_jobs(history, queries.Selection(cluster), _RECENT_JOBS)
        vanished = sum(job.source == "vanished" for job in recent)
        if len(recent) >= _ENOUGH_TO_JUDGE and vanished > len(recent) / 2:
            yield Finding(
                "warning",
                f"history: the outcome of {vanished} of the last {len(recent)} jobs "
                f"of {cluster} is not known",
                "publish more often than the batch system forgets finished jobs (the manual's "
                "page on the history names the setting), "
                "or import its accounting log with `gisfarm history import`",
            )
