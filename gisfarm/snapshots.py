"""The file in which a jobmanager's last good snapshot is stored.

Below its header the file has lines of JSON: the farm, and one for each block of jobs. Jobs and
nodes are stored by column, and a column with few distinct values as a table and indexes into it:
that loads several times faster than rows do, and into shared strings. A column that the file
lacks takes its field's default.

Grid identities are columns too. Their descriptions, which can be most of the file, follow their
block's line as they are, since escaping them would take longer than all the rest.
"""

from __future__ import annotations

import io
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate, chain, count, repeat
from typing import Any, TypeVar

from gisfarm.frozen import replace
from gisfarm.model import Farm, GridIdentity, Job, Node, Queue, Snapshot
from gisfarm.model.codec import decode, decode_column, encode, plain

FORMAT_VERSION = 3
FOLDER = "snapshots"
# Work on a longer column would keep other threads waiting, such as the one that feeds slapd.
_JOBS_PER_BLOCK = 2000

_Row = TypeVar("_Row", Job, Node, GridIdentity)
_NO_IDENTITY = GridIdentity()


def encode_snapshot(snapshot: Snapshot) -> bytes:
    body, jobs = io.BytesIO(), snapshot.farm.jobs
    body.write(encode(_encode_without_jobs(snapshot)) + b"\n")
    for first in range(0, len(jobs), _JOBS_PER_BLOCK):
        body.writelines(_encode_jobs(jobs[first : first + _JOBS_PER_BLOCK]))
    return body.getvalue()


def decode_snapshot(body: bytes) -> Snapshot:
    file = io.BytesIO(body)
    farm = json.loads(file.readline())
    jobs = chain.from_iterable(_decode_jobs(json.loads(line), file) for line in file)
    return _decode(farm, tuple(jobs))


def _columns(kind: type[_Row], rows: Sequence[_Row]) -> dict[str, list[Any]]:
    values, width = list(chain.from_iterable(rows)), len(kind._fields)
    return {name: values[position::width] for position, name in enumerate(kind._fields)}


def _packed(columns: dict[str, list[Any]]) -> dict[str, Any]:
    return {name: _pack(column) for name, column in columns.items()}


def _pack(column: list[Any]) -> dict[str, Any]:
    sample = column[:: len(column) // 200 + 1]
    distinct = len(set(sample))
    if distinct == 1 and column.count(column[0]) == len(column):
        return {"values": column[:1], "times": len(column)}
    if distinct > 0.9 * len(sample):
        return {"values": column}
    # A value gets the next index when it is first looked up.
    index_of: dict[Any, int] = defaultdict(count().__next__)
    indexes = list(map(index_of.__getitem__, column))
    # As hexadecimal bytes they are written many times faster than as numbers.
    at = bytes(indexes).hex() if len(index_of) <= 256 else indexes
    return {"values": list(index_of), "at": at}


def _rows(kind: type[_Row], columns: dict[str, Any], **decoded: list[Any]) -> tuple[_Row, ...]:
    def expand(name: str) -> Iterable[Any]:
        if name in decoded:
            return decoded[name]
        if name not in columns:
            return repeat(kind._field_defaults[name])
        column = columns[name]
        values = decode_column(kind, name, column["values"])
        if at := column.get("at"):
            return map(values.__getitem__, bytes.fromhex(at) if isinstance(at, str) else at)
        return values * int(column.get("times", 1))

    return tuple(map(partial(tuple.__new__, kind), zip(*map(expand, kind._fields))))


def _encode_jobs(jobs: Sequence[Job]) -> list[bytes]:
    columns = _columns(Job, jobs)
    if not any(columns.get("grid", ())):
        return [encode(_packed(columns)), b"\n"]
    identities = columns.pop("grid")
    of_grid = _columns(GridIdentity, [one or _NO_IDENTITY for one in identities])
    descriptions = of_grid.pop("description")
    texts = "".join(filter(None, descriptions)).encode(errors="surrogatepass")
    grid = {
        "columns": _packed(of_grid),
        "lacking": [at for at, one in enumerate(identities) if one is None],
        "lengths": [None if one is None else len(one) for one in descriptions],
        "bytes": len(texts),
    }
    return [encode({**_packed(columns), "identities": grid}), b"\n", texts]


def _decode_jobs(columns: dict[str, Any], rest: io.BytesIO) -> tuple[Job, ...]:
    if not (grid := columns.get("identities")):
        return _rows(Job, columns)
    texts, lengths = rest.read(grid["bytes"]).decode(errors="surrogatepass"), grid["lengths"]
    descriptions = [
        None if length is None else texts[end - length : end]
        for length, end in zip(lengths, accumulate(length or 0 for length in lengths))
    ]
    identities: list[GridIdentity | None]
    identities = list(_rows(GridIdentity, grid["columns"], description=descriptions))
    for at in grid["lacking"]:
        identities[at] = None
    return _rows(Job, columns, grid=identities)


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
        "nodes": _packed(_columns(Node, farm.nodes)),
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
