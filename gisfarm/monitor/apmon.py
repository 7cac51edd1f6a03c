"""ApMon datagrams: XDR over UDP, as MonALISA's clients send them."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Optional

from gisfarm.monitor.keys import Value

# Of the protocol, not of this program: a server expects a sequence number from 2.2 on.
VERSION = "2.2.0-gisfarm"
SPLIT_BYTES = 1440
MAX_BYTES = 8192
LAST_SEQUENCE = 2_000_000_000

STRING, INT32, INT64, FLOAT32, FLOAT64 = 0, 2, 3, 4, 5
_INT = struct.Struct(">i")
_SIZE = struct.Struct(">I")
_NUMBERS = {
    INT32: _INT,
    INT64: struct.Struct(">q"),
    FLOAT32: struct.Struct(">f"),
    FLOAT64: struct.Struct(">d"),
}
_HEADER = re.compile(r"v:(.*?)p:(.*)", re.DOTALL)
_RELEASE = re.compile(r"([0-9]{1,6})(?:\.([0-9]{1,6}))?")
_ELLIPSIS = "..."


class MalformedError(ValueError):
    """The bytes are not an ApMon datagram."""


class Parameter(NamedTuple):
    name: str
    type: int
    value: Value

    @classmethod
    def of(cls, name: str, value: Value) -> Parameter:
        """Choose among the types that every server has seen."""
        if isinstance(value, str):
            return cls(name, STRING, value)
        if isinstance(value, int) and abs(value) > 2**53:
            return cls(name, STRING, str(value))
        if isinstance(value, int) and -(2**31) <= value < 2**31:
            return cls(name, INT32, int(value))
        return cls(name, FLOAT64, float(value))


class Datagram(NamedTuple):
    # ApMon calls these two the cluster and the node.
    task: str
    job: str
    parameters: tuple[Parameter, ...] = ()
    timestamp: Optional[int] = None
    # None for the oldest clients, which send no header.
    version: Optional[str] = VERSION
    password: str = ""
    # Both are None before version 2.2.
    instance: Optional[int] = None
    sequence: Optional[int] = None


def encode(datagram: Datagram) -> bytes:
    parts = []
    if datagram.version is not None:
        parts.append(_string(f"v:{datagram.version}p:{datagram.password}"))
        if _is_numbered(datagram.version):
            parts += [_INT.pack(datagram.instance or 0), _INT.pack(datagram.sequence or 0)]
    parts += [_string(datagram.task), _string(datagram.job), _INT.pack(len(datagram.parameters))]
    parts += map(_parameter, datagram.parameters)
    if datagram.timestamp is not None:
        parts.append(_SIZE.pack(datagram.timestamp))
    return b"".join(parts)


def split(envelope: Datagram, parameters: Iterable[Parameter]) -> Iterator[Datagram]:
    """Fill copies of an empty datagram. A text too long for one of them is cut short."""
    room = SPLIT_BYTES - len(encode(envelope))
    filled: list[Parameter] = []
    used = 0
    for parameter in parameters:
        fitted = _fitted(parameter, room)
        size = len(_parameter(fitted))
        if filled and used + size > room:
            yield envelope._replace(parameters=tuple(filled))
            filled, used = [], 0
        filled.append(fitted)
        used += size
    if filled:
        yield envelope._replace(parameters=tuple(filled))


def decode(data: bytes) -> Datagram:
    """Read a datagram. Whatever the bytes, the only error is MalformedError."""
    if len(data) > MAX_BYTES:
        raise MalformedError(f"longer than {MAX_BYTES} bytes")
    try:
        return _decode(data)
    except struct.error:
        raise MalformedError("ends too soon") from None


def _decode(data: bytes) -> Datagram:
    version, password, instance, sequence = None, "", None, None
    task, at = _string_at(data, 0)
    if header := _HEADER.match(task):
        version, password = header[1], header[2]
        if _is_numbered(version):
            instance, sequence = struct.unpack_from(">ii", data, at)
            at += 8
        task, at = _string_at(data, at)
    job, at = _string_at(data, at)
    (count,) = _SIZE.unpack_from(data, at)
    at += 4
    parameters = []
    for _ in range(count):
        (size,) = _SIZE.unpack_from(data, at)
        if not size:
            # MonALISA stops at an empty name too. What follows is no timestamp.
            at = len(data)
            break
        start, at = at, at + 8 + size + -size % 4
        name, kind, number = _name_and_type(data[start:at])
        value: Value
        if number:
            (value,) = number.unpack_from(data, at)
            at += number.size
        else:
            value, at = _string_at(data, at)
        parameters.append(Parameter(name, kind, value))
    timestamp = _SIZE.unpack_from(data, at)[0] if at < len(data) else None
    return Datagram(task, job, tuple(parameters), timestamp, version, password, instance, sequence)


@functools.lru_cache(maxsize=1024)
def _name_and_type(data: bytes) -> tuple[str, int, struct.Struct | None]:
    """What precedes a value, and how to read it if a number. Reports repeat a few of these."""
    name, at = _string_at(data, 0)
    (kind,) = _INT.unpack_from(data, at)
    if kind != STRING and kind not in _NUMBERS:
        raise MalformedError(f"unknown type {kind}")
    return name, kind, _NUMBERS.get(kind)


def _string_at(data: bytes, at: int) -> tuple[str, int]:
    (size,) = _SIZE.unpack_from(data, at)
    end = at + 4 + size
    padded_end = end + -size % 4
    if padded_end > len(data):
        raise MalformedError("a string runs past the end")
    return data[at + 4 : end].decode("utf-8", "replace"), padded_end


@functools.lru_cache(maxsize=16)
def _is_numbered(version: str) -> bool:
    release = _RELEASE.match(version)
    return release is not None and (int(release[1]), int(release[2] or 0)) >= (2, 2)


def _string(text: str) -> bytes:
    data = text.encode("utf-8", "replace")
    return _SIZE.pack(len(data)) + data + bytes(-len(data) % 4)


def _parameter(parameter: Parameter) -> bytes:
    name, kind, value = parameter
    packed = _string(str(value)) if kind == STRING else _NUMBERS[kind].pack(value)
    return _string(name) + _INT.pack(kind) + packed


def _fitted(parameter: Parameter, room: int) -> Parameter:
    if parameter.type != STRING or len(_parameter(parameter)) <= room:
        return parameter
    size = max(0, room - len(_parameter(parameter._replace(value=""))) - len(_ELLIPSIS))
    kept = str(parameter.value).encode("utf-8", "replace")[:size].decode("utf-8", "ignore")
    return parameter._replace(value=kept + _ELLIPSIS)
