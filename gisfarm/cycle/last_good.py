"""Keeps each jobmanager's last good snapshot in the state folder.

Below its header the file has lines of JSON: the farm, and one for each block of jobs. Jobs and
nodes are stored by column, and a column with few distinct values as a table and indexes into it:
that loads several times faster than rows do, and into shared strings. A column that the file
lacks takes its field's default.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from gisfarm.cycle.backlog import Cursor
from gisfarm.errors import StateError
from gisfarm.model import Farm, Job, Node, Queue, Snapshot
from gisfarm.model.codec import decode, decode_column, encode, plain
from gisfarm.state import DamagedError, Header, NewerFormatError, StoredFile

FORMAT_VERSION = 2
_FOLDER = "snapshots"
# Work on a longer column would keep other threads waiting, such as the one that feeds slapd.
_JOBS_PER_BLOCK = 2000

_Row = TypeVar("_Row", Job, Node)


class LastGood(NamedTuple):
    snapshot: Snapshot
    # Names this set of jobs, so that a ledger can say which set a directory holds.
    serial: str
    provider: str
    cursor: Cursor


def last_published_provider(state_dir: Path) -> str | None:
    files = (state_dir / _FOLDER).glob("*.jsonl")
    headers = [StoredFile(path, FORMAT_VERSION).peek() for path in files]
    published = [
        (cursor.seen_at, str(header["provider"]))
        for header in headers
        if (cursor := _cursor(header)) and "provider" in header
    ]
    return max(published)[1] if published else None


class LastGoodFile(StoredFile):
    def __init__(self, state_dir: Path, jobmanager_id: str) -> None:
        name = f"{quote(jobmanager_id, safe='')}.jsonl"
        super().__init__(state_dir / _FOLDER / name, FORMAT_VERSION)

    def cursor(self) -> Cursor | None:
        """That of the stored snapshot, without loading it."""
        return _cursor(self.peek())

    def load(self) -> LastGood | None:
        """None where there is none yet. Raises StateError for a damaged or a newer file."""
        try:
            if not (stored := self.read()):
                return None
            header, body = stored
            if not (cursor := _cursor(header)) or not header.keys() >= {"serial", "provider"}:
                raise DamagedError(f"{self.path}: its header is incomplete")
        except NewerFormatError:
            raise
        except StateError as error:
            raise StateError(f"the last good data cannot be read: {error}") from None
        farm, *blocks = body.splitlines()
        jobs = chain.from_iterable(_rows(Job, json.loads(block)) for block in blocks)
        snapshot = _decode(json.loads(farm), tuple(jobs))
        return LastGood(snapshot, header["serial"], header["provider"], cursor)

    def save(self, last_good: LastGood) -> None:
        snapshot, serial, provider, cursor = last_good
        lines = [encode(_encode_without_jobs(snapshot)), b"\n", *_encode_jobs(snapshot.farm.jobs)]
        self.write(b"".join(lines), serial=serial, provider=provider, **cursor._asdict())


def _cursor(header: Header) -> Cursor | None:
    # Format 1 has one time for both.
    if isinstance(time := header.get("all_seen_at"), int):
        return Cursor(time, time)
    values: list[Any] = [header.get(name) for name in Cursor._fields]
    return Cursor(*values) if all(isinstance(value, int) for value in values) else None


def _columns(kind: type[_Row], rows: Sequence[_Row]) -> Iterator[tuple[str, dict[str, Any]]]:
    values = list(chain.from_iterable(rows))
    for position, name in enumerate(kind._fields):
        column = values[position :: len(kind._fields)]
        sample = column[:: len(column) // 200 + 1]
        distinct = len(set(sample))
        if distinct == 1 and column.count(column[0]) == len(column):
            yield name, {"values": column[:1], "times": len(column)}
        elif distinct > 0.9 * len(sample):
            yield name, {"values": column}
        else:
            index_of = {value: index for index, value in enumerate(dict.fromkeys(column))}
            yield name, {"values": list(index_of), "at": list(map(index_of.__getitem__, column))}


def _rows(kind: type[_Row], columns: dict[str, Any]) -> tuple[_Row, ...]:
    def expand(name: str) -> Iterable[Any]:
        if name not in columns:
            return repeat(kind._field_defaults[name])
        column = columns[name]
        values = decode_column(kind, name, column["values"])
        if "at" in column:
            return map(values.__getitem__, column["at"])
        return values * int(column.get("times", 1))

    return tuple(map(partial(tuple.__new__, kind), zip(*map(expand, kind._fields))))


def _encode_jobs(jobs: Sequence[Job]) -> Iterator[bytes]:
    for first in range(0, len(jobs), _JOBS_PER_BLOCK):
        yield encode(dict(_columns(Job, jobs[first : first + _JOBS_PER_BLOCK]))) + b"\n"


def _encode_without_jobs(snapshot: Snapshot) -> dict[str, Any]:
    farm = snapshot.farm
    node_sets = {names: at for at, names in enumerate({q.node_names for q in farm.queues})}
    # Subjects are left out for their size; they are read again from the site's files.
    queues = [
        {**plain(queue), "authorized_subjects": (), "node_names": node_sets[queue.node_names]}
        for queue in farm.queues
    ]
    return {
        **plain(replace(farm, jobs=(), finished_jobs=())),
        "snapshot": {**plain(snapshot), "farm": None},
        "node_sets": list(node_sets),
        "queues": queues,
        "nodes": dict(_columns(Node, farm.nodes)),
    }


def _decode(stored: dict[str, Any], jobs: tuple[Job, ...]) -> Snapshot:
    node_sets = list(map(tuple, stored["node_sets"]))
    queues = tuple(
        decode(Queue, queue, node_names=node_sets[queue["node_names"]])
        for queue in stored["queues"]
    )
    farm = decode(Farm, stored, queues=queues, nodes=_rows(Node, stored["nodes"]), jobs=jobs)
    snapshot: Snapshot = decode(Snapshot, stored["snapshot"], farm=farm)
    return snapshot
