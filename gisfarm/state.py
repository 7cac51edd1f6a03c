"""The state folder: private files that are replaced whole, their one header, and locks."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from gisfarm.errors import StateError

WRITABLE_REMEDY = "make the state folder writable and give it room, or set GISFARM_STATE_DIR"
_LONGEST_HEADER = 512

Header = dict[str, Any]


def private_folder(path: Path) -> Path:
    """Make a folder, and any missing parents, for its owner alone."""
    with state_errors(path):
        for folder in reversed([path, *path.parents]):
            if not folder.is_dir():
                folder.mkdir(mode=0o700, exist_ok=True)
    return path


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open` that makes a file for its owner alone."""
    return os.open(path, flags, 0o600)


@contextlib.contextmanager
def state_errors(path: Path) -> Iterator[None]:
    """Turn a failure of the file system into a StateError that names `path`."""
    try:
        yield
    except OSError as error:
        raise StateError(f"{path}: {error.strerror}", remedy=WRITABLE_REMEDY) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a private file so that a reader, or a run after a kill, finds all or none of it.

    Writers of one file must hold a lock: they share one draft, so that kills leave no litter.
    """
    private_folder(path.parent)
    draft = path.with_name(f".{path.name}.new")
    with state_errors(path):
        try:
            with open(draft, "wb", opener=open_private) as file:
                yield file
            draft.replace(path)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


class DamagedError(StateError):
    """A stored file is not as it was written."""


class NewerFormatError(StateError):
    """A later release wrote this file, so it is neither read nor replaced."""


class StoredFile:
    """A file whose first line, in JSON, has its format's version, any notes, and a checksum.

    Notes are what a run wants to know without reading the rest.
    """

    def __init__(self, path: Path, version: int) -> None:
        self.path, self._version = path, version

    def read(self) -> tuple[Header, bytes] | None:
        """The header and the body, or None where there is no file. Raises StateError."""
        with state_errors(self.path):
            try:
                with self.path.open("rb") as file:
                    header, body = self._header_of(file), file.read()
            except (FileNotFoundError, NotADirectoryError):
                return None
        if not _is_sound(header, body):
            raise DamagedError(f"{self.path}: its checksum is wrong")
        return header, body

    def peek(self) -> Header:
        """The header, unchecked; empty where it cannot be read."""
        with contextlib.suppress(OSError, StateError), self.path.open("rb") as file:
            return self._header_of(file)
        return {}

    def write(self, body: bytes, **notes: object) -> None:
        with contextlib.suppress(OSError, DamagedError), self.path.open("rb") as old:
            self._header_of(old)
        _write(self.path, {"version": self._version, **notes}, body)

    def _header_of(self, file: BinaryIO) -> Header:
        header = _parse_header(file.readline(_LONGEST_HEADER))
        if not isinstance(version := header.get("version"), int):
            raise DamagedError(f"{self.path}: it has no header")
        if version > self._version:
            raise NewerFormatError(
                f"{self.path}: a newer gisfarm wrote this (format {version}; "
                f"this release reads up to {self._version})",
                remedy="upgrade gisfarm, or remove the file",
            )
        return header


def save_disposable(path: Path, version: int | str, body: bytes) -> None:
    """Write a stored file that only saves time, and so may replace one of any release."""
    _write(path, {"version": version}, body)


def load_disposable(path: Path, version: int | str) -> bytes | None:
    """None for a file that is missing, unreadable, damaged or of another version.

    Some hold code, so one that another user could have written counts as missing.
    """
    with contextlib.suppress(OSError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            return None
        header, body = _parse_header(file.readline(_LONGEST_HEADER)), file.read()
        if header.get("version") == version and _is_sound(header, body):
            return body
    return None


def _write(path: Path, header: Header, body: bytes) -> None:
    line = _compact({**header, "checksum": _checksum(header, body)})
    with replacing(path) as file:
        file.writelines([line, b"\n", body])


def _parse_header(line: bytes) -> Header:
    with contextlib.suppress(ValueError):
        if line.startswith(b'{"version":'):
            return dict(json.loads(line))
        # Format 1 of the grid cache.
        version, digest = line.decode().split()
        return {"version": int(version), "sha256": digest}
    return {}


def _is_sound(header: Header, body: bytes) -> bool:
    if "sha256" in header:
        import hashlib

        return bool(header["sha256"] == hashlib.sha256(body).hexdigest())
    signed = dict(header)
    # Format 1 of the waits' memory has the other name.
    stated = signed.pop("crc32" if "crc32" in signed else "checksum", None)
    return bool(stated == _checksum(signed, body))


def _checksum(header: Header, body: bytes) -> int:
    """It covers the header too, where that has notes."""
    return zlib.crc32(body, zlib.crc32(_compact([*header.values()])) if len(header) > 1 else 0)


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


class LockedError(StateError):
    """Another process holds the lock."""


@contextlib.contextmanager
def locked(path: Path, wait_seconds: float = 0) -> Iterator[int]:
    """Hold a lock that ends with the process, and yield its file descriptor."""
    private_folder(path.parent)
    with state_errors(path):
        try:
            descriptor = open_private(str(path), os.O_RDWR | os.O_CREAT)
        except OSError:
            # A folder that has become read-only can still keep runs apart.
            if not path.exists():
                raise
            descriptor = os.open(path, os.O_RDONLY)
    try:
        deadline = time.monotonic() + wait_seconds
        while not _try_lock(path, descriptor):
            if time.monotonic() >= deadline:
                raise LockedError(f"{path}: held by another run")
            time.sleep(0.05)
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(path: Path, descriptor: int) -> bool:
    with state_errors(path):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
