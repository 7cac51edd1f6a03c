"""Opens the history and writes to it. `queries` reads it."""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Optional

from gisfarm.config.settings import Settings
from gisfarm.database import transaction
from gisfarm.history import database
from gisfarm.history.record import JobRecord
from gisfarm.history.statements import group_by_run, merge
from gisfarm.model import Job, Node

_WRITER_CACHE_KB = 32_000
_DROPS_PER_TRANSACTION = 10_000
# Stands in for the type of batch system of a cluster that only the bundled recording has shown.
DEMO = "demo"


class Added(NamedTuple):
    """What `History.add` did. Records that were known already count in neither."""

    new: int
    changed: int


class _Row(NamedTuple):
    job: JobRecord
    # None for a job that is new.
    id: Optional[int]
    statements: list[JobRecord]


# The statements behind each row, by cluster and local id, and by the row's id.
_Stored = dict[tuple[str, str], dict[int, list[JobRecord]]]


def history_path(settings: Settings) -> Path:
    return settings.state_path / "history.sqlite3"


@contextlib.contextmanager
def open_history(
    settings: Settings, *, create: bool = False, upgrade: bool = True
) -> Iterator[History]:
    """Open the history for one thread. Any failure of it, in the block too, is a StateError.

    Writers pass `create`. For others, a history that does not exist yet reads as empty.
    """
    path = history_path(settings)
    with database.FORMAT.open(path, create=create, upgrade=upgrade) as connection:
        if create:
            # Room for the pages of one transaction, so that none is written twice.
            connection.execute(f"PRAGMA cache_size = -{_WRITER_CACHE_KB}")
        yield History(path, connection)


class History:
    """An open history. Each write is one transaction, which is on disk when the call returns."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self.connection = connection

    def add(self, records: Sequence[JobRecord], *, imported: bool = False) -> Added:
        """Merge records in. `imported` moves `queries.import_mark` if anything changes."""
        if not records:
            return Added(0, 0)
        with database.FORMAT.errors(self.path):
            try:
                return self._add(records, imported)
            except (UnicodeEncodeError, OverflowError):
                return self._add([database.storable(record) for record in records], imported)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """All queries in the block see the same history, whatever is written meanwhile."""
        self.connection.execute("BEGIN")
        with self.connection:
            yield

    def drop_before(self, instant: int) -> None:
        """Forget the jobs that ended before `instant`, without locking others out for long."""
        old = "SELECT id FROM jobs WHERE latest_time > 0 AND latest_time < ? LIMIT ?"
        while self.connection.execute(old, (instant, 1)).fetchall():
            with transaction(self.connection):
                self.connection.execute(
                    f"DELETE FROM jobs WHERE id IN ({old})", (instant, _DROPS_PER_TRANSACTION)
                )

    def drop_vanished(self, cluster: str, alive: Sequence[Job]) -> None:
        """Take back the records that said of these runs no more than that they had gone."""
        if alive:
            with transaction(self.connection):
                self.connection.executemany(
                    "DELETE FROM jobs WHERE local_id = ? AND cluster = ? AND submit_time IS ?"
                    " AND source = 'vanished' AND (start_time IS NULL OR start_time IS ?)",
                    ((job.local_id, cluster, job.submit_time, job.start_time) for job in alive),
                )

    def drop_demo(self) -> None:
        """Forget what the bundled recording has left."""
        demo = f"SELECT name FROM clusters WHERE lrms_type = '{DEMO}'"
        if self.connection.execute(demo).fetchall():
            with transaction(self.connection):
                self.connection.execute(
                    f"DELETE FROM jobs WHERE source = 'batch' AND cluster IN ({demo})"
                )
                self.connection.execute(f"DELETE FROM clusters WHERE name IN ({demo})")

    def note_cluster(self, name: str, lrms_type: str, nodes: Iterable[Node]) -> None:
        """Remember a published cluster. Nodes that have left stay, since old jobs name them."""
        query = "SELECT lrms_type, nodes FROM clusters WHERE name = ?"
        known_type, text = self.connection.execute(query, (name,)).fetchone() or (None, "{}")
        known = database.load_json(text)
        news = {
            node.name: shape
            for node in nodes
            if (shape := [node.cpus, node.memory_mb, node.gpus, node.architecture])
            != known.get(node.name)
            # A node that is down may not tell its size.
            and (node.cpus or node.name not in known)
        }
        if news or known_type != lrms_type:
            with transaction(self.connection):
                self.connection.execute(
                    "INSERT OR REPLACE INTO clusters VALUES (?, ?, ?)",
                    (name, lrms_type, json.dumps({**known, **news})),
                )

    def _add(self, records: Sequence[JobRecord], imported: bool) -> Added:
        local_ids = list(dict.fromkeys([record.local_id for record in records]))
        with transaction(self.connection):
            stored = self._stored(local_ids)
            if stored or len(local_ids) < len(records):
                added = self._merge(records, stored)
            else:
                database.insert(self.connection, records)
                added = Added(len(records), 0)
            if imported and any(added):
                self.connection.execute(
                    "UPDATE counters SET value = value + 1 WHERE name = 'imports'"
                )
        return added

    def _merge(self, records: Sequence[JobRecord], stored: _Stored) -> Added:
        by_id: dict[tuple[str, str], list[JobRecord]] = defaultdict(list)
        for record in records:
            by_id[record.cluster, record.local_id].append(record)
        replaced: list[int] = []
        written: list[_Row] = []
        for key, news in by_id.items():
            if len(news) == 1 and key not in stored:
                written.append(_Row(news[0], None, news))
            else:
                _revise(stored.get(key, {}), news, replaced, written)
        # Revised rows go first, or a new row could take the id of one of them.
        written.sort(key=lambda row: row.id is None)
        self.connection.executemany("DELETE FROM jobs WHERE id = ?", zip(replaced))
        if written:
            database.insert(self.connection, *zip(*written))
        new = sum(row.id is None for row in written)
        return Added(new, len(written) - new)

    def _stored(self, local_ids: list[str]) -> _Stored:
        stored: _Stored = defaultdict(dict)
        wanted = f"id, statements, {database.RECORD_COLUMNS}"
        for row_id, stated, *columns in database.with_ids(self.connection, wanted, local_ids):
            stored[columns[0], columns[1]][row_id] = database.statements_of(stated, columns)
        return stored


def _revise(
    stored: dict[int, list[JobRecord]],
    news: list[JobRecord],
    replaced: list[int],
    written: list[_Row],
) -> None:
    """Work out the rows of one id anew. A job keeps its row id, and so its place in an export."""
    row_of = {one: row_id for row_id, statements in stored.items() for one in statements}
    if all(one in row_of for one in news):
        return
    unclaimed, unchanged = set(stored), set()
    for statements in group_by_run(dict.fromkeys([*row_of, *news])):
        row_id = min(
            (row_of[one] for one in statements if row_of.get(one) in unclaimed), default=None
        )
        if row_id is not None:
            unclaimed.remove(row_id)
            if stored[row_id] == statements:
                unchanged.add(row_id)
                continue
        written.append(_Row(merge(statements), row_id, statements))
    replaced.extend(stored.keys() - unchanged)
