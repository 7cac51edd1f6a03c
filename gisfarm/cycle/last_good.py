"""Keeps each jobmanager's last good snapshot in the state folder.

The file has lines of JSON: a header, the farm, and one for each block of jobs. The header has the
format version and a checksum of it all. Jobs and nodes are stored by column, and a column
with few distinct values as a table and indexes into it: that loads several times faster than
rows do, and into shared strings.

The model's annotations say how to read each field back, so a new field needs no line here. One
that the file lacks takes its default; a named tuple therefore grows at its end only.
"""

from __future__ import annotations

import contextlib
import json
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints
from urllib.parse import quote

from gisfarm.errors import StateError
from gisfarm.model import Farm, Job, Node, Queue, Snapshot
from gisfarm.state import replacing

FORMAT_VERSION = 1
_FOLDER = "snapshots"
# Work on a longer column would keep other threads waiting, such as the one that feeds slapd.
_JOBS_PER_BLOCK = 2000

_Row = TypeVar("_Row", Job, Node)
_Decoder = Callable[[Any], Any]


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
    found = json.loads(line) if line.startswith(b'{"version":') else {}
    if isinstance(found.get("version"), int) and found["version"] > FORMAT_VERSION:
        raise StateError(
            f"{file.name}: written by a newer gisfarm (format {found['version']})",
            remedy="upgrade gisfarm, or remove this file",
        )
    if {name: type(value) for name, value in found.items()} != get_type_hints(_Header):
        raise ValueError("it has no header")
    return _Header(**found)


def _readable_header(path: Path) -> _Header | None:
    with contextlib.suppress(OSError, ValueError, StateError), path.open("rb") as file:
        return _read_header(file)
    return None


def _checksum(header: _Header, farm: bytes, jobs: Iterable[bytes]) -> int:
    return zlib.crc32(b"".join([_dumps(header[:-1]), farm, *jobs]))


def _dumps(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), check_circular=False, default=_plain).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, frozenset):
        return list(value)
    return {field.name: getattr(value, field.name) for field in fields(value)}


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
        values = column["values"]
        if (decode := _field_decoders(kind)[name]) is not _unchanged:
            values = list(map(decode, values))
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
        {**_plain(queue), "authorized_subjects": (), "node_names": node_sets[queue.node_names]}
        for queue in farm.queues
    ]
    return {
        **_plain(replace(farm, jobs=(), finished_jobs=())),
        "snapshot": {**_plain(snapshot), "farm": None},
        "node_sets": list(node_sets),
        "queues": queues,
        "nodes": dict(_columns(Node, farm.nodes)),
    }


def _decode(stored: dict[str, Any], jobs: tuple[Job, ...]) -> Snapshot:
    node_sets = list(map(tuple, stored["node_sets"]))
    queues = tuple(
        _record(Queue, queue, node_names=node_sets[queue["node_names"]])
        for queue in stored["queues"]
    )
    farm = _record(Farm, stored, queues=queues, nodes=_rows(Node, stored["nodes"]), jobs=jobs)
    snapshot: Snapshot = _record(Snapshot, stored["snapshot"], farm=farm)
    return snapshot


def _record(kind: type, stored: dict[str, Any] | list[Any], /, **decoded: Any) -> Any:
    """Make a dataclass from a JSON object, or a named tuple from a list."""
    decoders = _field_decoders(kind)
    for name, value in stored.items() if isinstance(stored, dict) else zip(decoders, stored):
        if name in decoders and name not in decoded:
            decoded[name] = decoders[name](value)
    return kind(**decoded)


@cache
def _field_decoders(kind: type) -> dict[str, _Decoder]:
    decoders = {}
    for base in reversed(kind.__mro__):
        for name, annotation in getattr(base, "__annotations__", {}).items():
            hint = getattr(annotation, "__forward_arg__", annotation)
            if isinstance(hint, str):
                # Not `get_type_hints`: Python 3.9 cannot evaluate `X | None`.
                hint = eval(hint.replace(" | None", ""), vars(sys.modules[base.__module__]))
            decoders[name] = _decoder(hint)
    return decoders


def _decoder(hint: Any) -> _Decoder:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Union:
        return _decoder(arguments[0])
    if origin is frozenset or (origin is tuple and arguments[-1] is Ellipsis):
        each = _decoder(arguments[0])
        if each is _unchanged:
            return lambda value: None if value is None else origin(value)
        return lambda value: None if value is None else origin(map(each, value))
    if origin is tuple:
        parts = list(map(_decoder, arguments))
        return lambda value: value and tuple(part(one) for part, one in zip(parts, value))
    if is_dataclass(hint) or hasattr(hint, "_fields"):
        if hasattr(hint, "_fields") and set(_field_decoders(hint).values()) == {_unchanged}:
            # The quick way, for what each of 100,000 jobs may hold.
            return lambda value: value and hint(*value[: len(hint._fields)])
        return lambda value: value and _record(hint, value)
    return _unchanged


def _unchanged(value: Any) -> Any:
    return value
