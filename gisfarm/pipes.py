"""Reads a command's long output without slowing the command down."""

from __future__ import annotations

import contextlib
import fcntl
import time

PIPE_BYTES = 1024 * 1024
# Python names it only from 3.10 on.
_F_SETPIPE_SZ = 1031
_SMALL_READ_BYTES = 32 * 1024
_FILLING_SECONDS = 0.002


def widen(descriptor: int) -> None:
    """With room in its pipe, a command goes on printing while we parse."""
    with contextlib.suppress(OSError):
        fcntl.fcntl(descriptor, _F_SETPIPE_SZ, PIPE_BYTES)


def let_fill(read_in_all: int, read_last: int) -> None:
    """Pause between small reads of a long output: waking us for each costs its printer a fifth."""
    if read_in_all > PIPE_BYTES and 0 < read_last < _SMALL_READ_BYTES:
        time.sleep(_FILLING_SECONDS)
