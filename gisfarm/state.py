"""The state folder: private files that are replaced whole, and locks."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gisfarm.errors import StateError

WRITABLE_REMEDY = "make the state folder writable and give it room, or set GISFARM_STATE_DIR"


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


def save_disposable(path: Path, version: int | str, body: bytes) -> None:
    """Write what a run can do without, below a line with its version and its checksum."""
    with replacing(path) as file:
        file.write(_header(version, body) + b"\n" + body)


def load_disposable(path: Path, version: int | str) -> bytes | None:
    """None for a file that is missing, unreadable, damaged or of another version."""
    with contextlib.suppress(OSError):
        header, _, body = path.read_bytes().partition(b"\n")
        if header == _header(version, body):
            return body
    return None


def _header(version: int | str, body: bytes) -> bytes:
    return json.dumps({"version": version, "checksum": zlib.crc32(body)}).encode()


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
