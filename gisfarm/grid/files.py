"""Opens files that others write, without being led elsewhere or made to wait."""

from __future__ import annotations

import os
import stat
from typing import BinaryIO

from gisfarm.errors import InputError


def check_regular(status: os.stat_result) -> None:
    if stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_nlink > 1):
        raise InputError("is a link")
    if not stat.S_ISREG(status.st_mode):
        raise InputError("is not a regular file")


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
