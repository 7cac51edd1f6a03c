"""Keeps each jobmanager's last good snapshot in the state folder.

The file has three lines: a header, the farm, and the jobs, each as JSON. The header has the
format version and a checksum of the rest. Jobs and nodes are stored by column, and a column
with few distinct values as a table and indexes into it: that loads several times faster than
rows do, and into shared strings.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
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


class LastGoodFile:
    def __init__(self, state_dir: Path, jobmanager_id: str) -> None:
        self.path = state_dir / "snapshots" / f"{quote(jobmanager_id, safe='')}.jsonl"

    def collected_at(self) -> int | None:
        """The time of the stored snapshot, without loading it."""
        try:
            with self.path.open("rb") as file:
                return int(self._header(file.readline(4096))["collected_at"])
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def load(self) -> LastGood | None:
        """None where there is none yet. Raises ValueError for a damaged file."""
        try:
            with self.path.open("rb") as file:
                header, farm, jobs = self._header(file.readline(4096)), file.readline(), file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise ValueError(error.strerror) from None
        if zlib.crc32(jobs, zlib.crc32(farm)) != header.get("checksum") or "serial" not in header:
            raise ValueError("its checksum is wrong")
        return LastGood(_decode(json.loads(farm), json.loads(jobs)), header["serial"])

    def save(self, last_good: LastGood) -> None:
        snapshot = last_good.snapshot
        farm = _dumps(_encode_without_jobs(snapshot)) + b"\n"
        columns = _columns(Job, snapshot.farm.jobs)
        jobs = b"{%s}\n" % b",".join(_dumps(name) + b":" + _dumps(one) for name, one in columns)
        header = {
            "version": FORMAT_VERSION,
            "serial": last_good.serial,
            "collected_at": snapshot.collected_at,
            "checksum": zlib.crc32(jobs, zlib.crc32(farm)),
        }
        with replacing(self.path) as file:
            file.writelines([_dumps(header), b"\n", farm, jobs])

    def _header(self, line: bytes) -> dict[str, Any]:
        header = json.loads(line) if line.startswith(b'{"version":') else {}
        if not isinstance(header.get("version"), int):
            raise ValueError("it has no header")
        if header["version"] > FORMAT_VERSION:
            raise StateError(
                f"{self.path}: written by a newer gisfarm (format {header['version']})",
                remedy="upgrade gisfarm, or remove this file",
            )
        return header


def _dumps(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), check_circular=False).encode()


def _columns(kind: type[_Row], rows: Sequence[_Row]) -> Iterator[tuple[str, dict[str, Any]]]:
    for position, name in enumerate(kind._fields):
        column = list(map(itemgetter(position), rows))
        sample = column[:: len(column) // 1000 + 1]
        if len(set(sample)) > 0.9 * len(sample):
            yield name, {"values": column}
            continue
        index_of = {value: index for index, value in enumerate(dict.fromkeys(column))}
        if len(index_of) == 1:
            yield name, {"values": column[:1], "times": len(column)}
        else:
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


def _decode(stored: dict[str, Any], jobs: dict[str, Any]) -> Snapshot:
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
        jobs=_rows(Job, jobs),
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
