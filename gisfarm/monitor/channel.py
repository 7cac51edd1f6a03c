"""The file through which an application adds its own values: one KEY=VALUE a line.

A plain file, unlike a pipe or a socket, neither blocks nor kills its writer if the monitor dies.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from gisfarm.monitor.keys import MAX_NAME_BYTES, Value, describe, is_name, typed
from gisfarm.textfiles import decode

FILE_VARIABLE = "GISFARM_REPORT_FILE"
# Of more than this between two readings, the older part is skipped.
MAX_READ_BYTES = 256 * 1024
# Well above the receiver's limit, so that it is the receiver that refuses keys and counts them.
MAX_KEYS = 1000
# Each costs a datagram.
MAX_STATUSES = 10
_REMEMBERED_BYTES = 256


class Written(NamedTuple):
    # The latest of each key but Status.
    values: dict[str, Value]
    # Oldest first.
    statuses: list[str]


def append(path: str, values: Mapping[str, str]) -> bool:
    """Hand values to the monitor. False if its file is not on this machine."""
    text = "".join(f"{name}={' '.join(value.splitlines())}\n" for name, value in values.items())
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(text.encode("utf-8", "replace"))
    except OSError:
        return False
    return True


class Channel:
    def __init__(self, path: str | None) -> None:
        self._path = path
        self._offset = 0
        # The bytes before the offset. If they change, the file was written anew.
        self._tail = b""

    def read(self, *, to_the_end: bool = False) -> Written:
        """What was written since the last call."""
        try:
            data = self._new_bytes(to_the_end)
        except OSError:
            data = b""
        values: dict[str, Value] = {}
        statuses: list[str] = []
        for line in decode(data).split("\n"):
            name, _, text = (part.strip() for part in line.partition("="))
            if is_name(name, MAX_NAME_BYTES) and not name.startswith("#"):
                key = describe(name)
                if (value := typed(key, text)) is None:
                    continue
                if key.name == "Status":
                    statuses.append(text)
                elif len(values) < MAX_KEYS or key.name in values:
                    values[key.name] = value
        return Written(values, statuses[-MAX_STATUSES:])

    def _new_bytes(self, to_the_end: bool) -> bytes:
        if self._path is None:
            return b""
        with os.fdopen(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            file.seek(self._offset - len(self._tail))
            if file.read(len(self._tail)) != self._tail:
                self._offset, self._tail = 0, b""
            start = max(self._offset, file.seek(0, os.SEEK_END) - MAX_READ_BYTES)
            file.seek(start)
            data = file.read(MAX_READ_BYTES)
        if not to_the_end:
            data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
        if not data:
            return b""
        skipped = start > self._offset
        self._offset, self._tail = start + len(data), data[-_REMEMBERED_BYTES:]
        return data.partition(b"\n")[2] if skipped else data
