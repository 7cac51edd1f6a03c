"""Text files: read however an editor saved them, and written whole or not at all."""

from __future__ import annotations

import codecs
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from gisfarm.errors import GisfarmError, InputError


def decode(data: bytes) -> str:
    """Decode UTF-8 or UTF-16 with or without a BOM, else Windows-1252; line ends become LF."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, max_bytes: int, error: type[GisfarmError] = InputError) -> str:
    """Read a whole file, and raise `error` if that fails or the file is larger than stated."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as cause:
        raise error(f"{path}: cannot be read: {cause.strerror}") from None
    if len(data) > max_bytes:
        raise error(f"{path}: larger than the limit of {max_bytes:,} bytes")
    return decode(data)


def read_secret(path: Path, error: type[GisfarmError] = InputError) -> str:
    """Read a password: the first line of a file that is not empty."""
    secret = read_text(path, 4096, error).strip("\n").partition("\n")[0]
    if not secret:
        raise error(f"{path}: holds no password")
    return secret


@contextlib.contextmanager
def writing(path: Path | None) -> Iterator[TextIO]:
    """UTF-8 to standard output or a file. A file is replaced only once the new one is whole."""
    if path is None or str(path) == "-":
        with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as file:
            yield file
        return
    # A link, a pipe or a device is written through.
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    draft = path if in_place else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            if not in_place and path.exists():
                draft.chmod(path.stat().st_mode)
            yield file
        if not in_place:
            draft.replace(path)
    except OSError as error:
        raise GisfarmError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        if not in_place:
            with contextlib.suppress(OSError):
                draft.unlink()
