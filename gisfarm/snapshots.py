"""The file in which a jobmanager's last good snapshot is stored.

Below its header the file has lines of JSON: the farm, and one for each block of jobs. Jobs and
nodes are stored by column, and a column with few distinct values as a table and indexes into it:
that loads several times faster than rows do, and into shared strings. A column that the file
lacks takes its field's default.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count, repeat
from typing import Any, TypeVar

from gisfarm.model import Farm, Job, Node, Queue, Snapshot
from gisfarm.model.codec import decode, decode_column, encode, plain

FORMAT_VERSION = 2
FOLDER = "snapshots"
# Work on a longer column would keep other threads waiting, such as the one that feeds slapd.
_JOBS_PER_BLOCK = 2000

_Row = TypeVar("_Row", Job, Node)


def encode_snapshot(snapshot: Snapshot) -> bytes:
    farm = encode(_encode_without_jobs(snapshot))
    return b"".join([farm, b"\n", *_encode_jobs(snapshot.farm.jobs)])


def decode_snapshot(body: bytes) -> Snapshot:
    farm, *blocks = body.splitlines()
    jobs = chain.from_iterable(_rows(Job, json.loads(block)) for block in blocks)
    return _decode(json.loads(farm), tuple(jobs))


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
            # A value gets the next index when it is first looked up.
            index_of: dict[Any, int] = defaultdict(count().__next__)
            indexes = list(map(index_of.__getitem__, column))
            yield name, {"values": list(index_of), "at": indexes}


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
