"""Opens files that others write, without being led elsewhere or made to wait."""

from __future__ import annotations

import io
import os
import stat
import threading
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

from gisfarm.errors import InputError
from gisfarm.gateway_helper.folder import check_regular
from gisfarm.textfiles import decode, decoded_lines

# A site's paths are often on network file systems, which hang when their server is away.
PATIENCE_SECONDS = 10.0
_MAX_LINKS = 40

_Found = TypeVar("_Found")


def open_regular(path: str, owner_uid: int | None = None) -> BinaryIO:
    """Open a regular file that is no link. Raises OSError or InputError."""
    check_regular(os.lstat(path))
    # The name may lead to another file by now: the flags and the second check see to that.
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        check_regular(status)
        if owner_uid not in (None, status.st_uid):
            raise InputError("changed its owner while it was read")
    except BaseException:
        os.close(descriptor)
        raise
    return os.fdopen(descriptor, "rb")


def through_own_links(path: Path) -> Path:
    """Follow links that root or this user has made. Another's could lead to a secret."""
    for _ in range(_MAX_LINKS):
        status = path.lstat()
        if not stat.S_ISLNK(status.st_mode):
            return path
        if status.st_uid not in (0, os.geteuid()):
            raise InputError("is a link of another user")
        path = path.parent / path.readlink()
    raise InputError("is a loop of links")


def text_of(data: bytes, max_bytes: int) -> str:
    """Decode a file of many writers: a line in another encoding must not garble the rest."""
    if len(data) > max_bytes:
        raise InputError(f"larger than the limit of {max_bytes:,} bytes")
    if data.isascii():
        return decode(data)
    try:
        return "".join(decoded_lines(io.BufferedReader(io.BytesIO(data))))
    except UnicodeError:
        raise InputError("is cut off or damaged") from None


def patiently(read: Callable[[Path], _Found], path: Path) -> _Found:
    """Call `read`, and raise InputError if it takes too long."""
    results: list[_Found] = []
    errors: list[Exception] = []

    def work() -> None:
        try:
            results.append(read(path))
        except Exception as error:
            errors.append(error)

    # An executor would wait at exit for a thread that hangs.
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(PATIENCE_SECONDS)
    if results:
        return results[0]
    raise errors[0] if errors else InputError(f"no answer in {PATIENCE_SECONDS:g} s")
