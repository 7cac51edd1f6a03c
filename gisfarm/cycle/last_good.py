"""Keeps each jobmanager's last good snapshot in the state folder.

The file has lines of JSON: a header, the farm, and one for each block of jobs. The header has the
format version and a checksum of it all. Jobs and nodes are stored by column, and a column
with few distinct values as a table and indexes into it: that loads several times faster than
rows do, and into shared strings.
"""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar, get_type_hints
from urllib.parse import quote

from gisfarm.errors import StateError
from gisfarm.model import (
    AccessList,
    Farm,
    GridIdentity,
    Job,
    JobCounts,
    Node,
    Problem,
    Queue,
    Snapshot,
    Window,
)
from gisfarm.state import replacing

FORMAT_VERSION = 1
_FOLDER = "snapshots"
# Work on a longer column would keep other threads waiting, such as the one that feeds slapd.
_JOBS_PER_BLOCK = 2000

_Row = TypeVar("_Row", Job, Node)
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "queues": tuple,
    "hosts": tuple,
    "grid": lambda fields: fields and GridIdentity(*fields),
}


class LastGood(NamedTuple):
    snapshot: Snapshot
    # Names this set of jobs, so that a ledger can say which set a directory holds.
    serial: str
    provider: str
    # When all jobs were last seen: the next run asks for those that have finished since.
    all_seen_at: int


class _Header(NamedTuple):
    version: int
    serial: str
    provider: str
    all_seen_at: int
    checksum: int


def last_published_provider(state_dir: Path) -> str | None:
    headers = map(_readable_header, (state_dir / _FOLDER).glob("*.jsonl"))
    latest = max(filter(None, headers), key=lambda header: header.all_seen_at, default=None)
    return latest.provider if latest else None


class LastGoodFile:
    def __init__(self, state_dir: Path, jobmanager_id: str) -> None:
        self.path = state_dir / _FOLDER / f"{quote(jobmanager_id, safe='')}.jsonl"

    def all_seen_at(self) -> int | None:
        """That of the stored snapshot, without loading it."""
        header = _readable_header(self.path)
        return header.all_seen_at if header else None

    def load(self) -> LastGood | None:
        """None where there is none yet. Raises StateError for a damaged or a newer file."""
        try:
            with self.path.open("rb") as file:
                header, farm, jobs = _read_header(file), file.readline(), file.readlines()
            if _checksum(header, farm, jobs) != header.checksum:
                raise ValueError("its checksum is wrong")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            raise StateError(f"{self.path}: the last good data cannot be read: {error}") from None
        rows = chain.from_iterable(_rows(Job, json.loads(block)) for block in jobs)
        snapshot = _decode(json.loads(farm), tuple(rows))
        return LastGood(snapshot, header.serial, header.provider, header.all_seen_at)

    def save(self, last_good: LastGood) -> None:
        # A newer release's file is refused here, and so never overwritten.
        with contextlib.suppress(OSError, ValueError), self.path.open("rb") as old:
            _read_header(old)
        snapshot = last_good.snapshot
        farm = _dumps(_encode_without_jobs(snapshot)) + b"\n"
        jobs = list(_encode_jobs(snapshot.farm.jobs))
        header = _Header(FORMAT_VERSION, *last_good[1:], checksum=0)
        header = header._replace(checksum=_checksum(header, farm, jobs))
        with replacing(self.path) as file:
            file.writelines([_dumps(header._asdict()), b"\n", farm, *jobs])


def _read_header(file: BinaryIO) -> _Header:
    line = file.readline(512)
    fields = json.loads(line) if line.startswith(b'{"version":') else {}
    if isinstance(fields.get("version"), int) and fields["version"] > FORMAT_VERSION:
        raise StateError(
            f"{file.name}: written by a newer gisfarm (format {fields['version']})",
            remedy="upgrade gisfarm, or remove this file",
        )
    if {name: type(value) for name, value in fields.items()} != get_type_hints(_Header):
        raise ValueError("it has no header")
    return _Header(**fields)


def _readable_header(path: Path) -> _Header | None:
    with contextlib.suppress(OSError, ValueError, StateError), path.open("rb") as file:
        return _read_header(file)
    return None


def _checksum(header: _Header, farm: bytes, jobs: Iterable[bytes]) -> int:
    return zlib.crc32(b"".join([_dumps(header[:-1]), farm, *jobs]))


def _dumps(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), check_circular=False).encode()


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
        column = columns[name]
        values = column["values"]
        if name in _DECODERS:
            values = list(map(_DECODERS[name], values))
        if "at" in column:
            return map(values.__getitem__, column["at"])
        return list(values * column.get("times", 1))

    return tuple(map(partial(tuple.__new__, kind), zip(*map(expand, kind._fields))))


def _encode_jobs(jobs: Sequence[Job]) -> Iterator[bytes]:
    for first in range(0, len(jobs), _JOBS_PER_BLOCK):
        yield _dumps(dict(_columns(Job, jobs[first : first + _JOBS_PER_BLOCK]))) + b"\n"


def _encode_without_jobs(snapshot: Snapshot) -> dict[str, Any]:
    farm = snapshot.farm
    node_sets = {names: at for at, names in enumerate({q.node_names for q in farm.queues})}
    # Subjects are left out for their size; they are read again from the site's files.
    queues = [
        {**vars(replace(queue, authorized_subjects=())), "node_names": node_sets[queue.node_names]}
        for queue in farm.queues
    ]
    return {
        "snapshot": {**vars(snapshot), "farm": None},
        "lrms_type": farm.lrms_type,
        "lrms_version": farm.lrms_version,
        "cluster_name": farm.cluster_name,
        "sees_all_jobs": farm.sees_all_jobs,
        "problems": farm.problems,
        "account_users": farm.account_users,
        "node_sets": list(node_sets),
        "queues": queues,
        "nodes": dict(_columns(Node, farm.nodes)),
    }


def _decode(stored: dict[str, Any], jobs: tuple[Job, ...]) -> Snapshot:
    node_sets = list(map(tuple, stored["node_sets"]))
    farm = Farm(
        lrms_type=stored["lrms_type"],
        lrms_version=stored["lrms_version"],
        cluster_name=stored["cluster_name"],
        sees_all_jobs=stored["sees_all_jobs"],
        problems=tuple(Problem(*fields) for fields in stored["problems"]),
        account_users=_frozen(stored["account_users"]),
        queues=tuple(_decode_queue(fields, node_sets) for fields in stored["queues"]),
        nodes=_rows(Node, stored["nodes"]),
        jobs=jobs,
    )
    return Snapshot(**{**stored["snapshot"], "farm": farm})


def _decode_queue(stored: dict[str, Any], node_sets: list[tuple[str, ...]]) -> Queue:
    fields = {name: _frozen(value) for name, value in stored.items()}
    fields["node_names"] = node_sets[stored["node_names"]]
    fields["run_windows"] = tuple(Window(*window) for window in fields["run_windows"])
    fields["access"] = tuple(AccessList(*rules) for rules in fields["access"])
    fields["vo_job_counts"] = tuple((vo, JobCounts(*n)) for vo, n in fields["vo_job_counts"])
    return Queue(**fields)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
