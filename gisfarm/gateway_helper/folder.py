"""A gateway's folder, read without being led elsewhere, flooded or made to wait."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from gisfarm.errors import InputError

MAX_FILE_BYTES = 1024 * 1024


class File(NamedTuple):
    # Bytes that are not UTF-8 are written as \xHH, as gateways write them in subjects.
    text: str
    owner: int
    modified_at: int
    # Another user could have moved it here, so its owner may not have meant it as a record.
    is_exposed: bool
    is_whole: bool


def cause_of(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


def check_regular(status: os.stat_result) -> None:
    if stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_nlink > 1):
        raise InputError("is a link")
    if not stat.S_ISREG(status.st_mode):
        raise InputError("is not a regular file")


class Folder:
    """Paths are relative to it. Each part is opened from its parent, so none can be a link."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self.owner = os.fstat(self._descriptor).st_uid
        self._buffer = bytearray(MAX_FILE_BYTES)

    def close(self) -> None:
        os.close(self._descriptor)

    def entries(self, path: str = "") -> list[os.DirEntry[str]]:
        """For their names and inodes alone. What is missing or no real folder has none."""
        parts = path.split("/") if path else []
        gone = contextlib.suppress(FileNotFoundError, NotADirectoryError)
        with gone, self._opened(parts) as chain, os.scandir(chain[-1]) as listing:
            return [one for one in listing if one.name[0] != "."]
        return []

    def names(self, path: str = "") -> list[str]:
        return [one.name for one in self.entries(path)]

    def owner_of(self, path: str) -> int | None:
        *parts, name = path.split("/")
        with contextlib.suppress(OSError), self._opened(parts) as chain:
            return os.lstat(name, dir_fd=chain[-1]).st_uid
        return None

    def read(self, path: str, *, may_cut: bool = False) -> File:
        """Raises InputError, or OSError: BlockingIOError while the gateway is writing it."""
        *parts, name = path.split("/")
        with self._opened(parts) as chain:
            check_regular(os.lstat(name, dir_fd=chain[-1]))
            # The name may lead to another file by now: the flags and the second check see to that.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
            folders = list(map(os.fstat, chain))
            descriptor = os.open(name, flags, dir_fd=chain[-1])
        try:
            status = os.fstat(descriptor)
            check_regular(status)
            if status.st_size > MAX_FILE_BYTES and not may_cut:
                raise InputError(f"larger than the limit of {MAX_FILE_BYTES:,} bytes")
            fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            data = self._buffer[: os.readv(descriptor, [self._buffer])]
        finally:
            os.close(descriptor)
        safe = (0, self.owner, status.st_uid)
        if status.st_mode & 0o022 or any(one.st_uid not in safe for one in folders):
            raise InputError("another user may write it, or owns its folder")
        is_exposed = any(one.st_mode & 0o022 for one in folders)
        text = data.decode(errors="backslashreplace").removeprefix("\ufeff").replace("\r\n", "\n")
        is_whole = status.st_size <= MAX_FILE_BYTES
        # Its owner may set any time, even one too large to store.
        modified_at = int(max(0, min(status.st_mtime, time.time())))
        return File(text, status.st_uid, modified_at, is_exposed, is_whole)

    @contextlib.contextmanager
    def _opened(self, parts: list[str]) -> Iterator[list[int]]:
        chain = [self._descriptor]
        try:
            for part in parts:
                if part in ("", ".", ".."):
                    raise FileNotFoundError(part)
                flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                chain.append(os.open(part, flags, dir_fd=chain[-1]))
            yield chain
        finally:
            for descriptor in chain[1:]:
                os.close(descriptor)
