"""Reads the small text files that people write, however their editor saved them."""

from __future__ import annotations

import codecs
from pathlib import Path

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
