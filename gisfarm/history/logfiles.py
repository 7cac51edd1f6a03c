"""Streams logs of any size: compressed or not, and however they were saved."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

from gisfarm.errors import InputError
from gisfarm.textfiles import decoded_lines

STANDARD_INPUT = Path("-")
MAX_LINE_CHARACTERS = 8_000_000
# What a damaged or cut-off file raises in mid-stream.
READ_ERRORS = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError)

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a file that are not blank, with their numbers. Raises InputError."""
    with open_bytes(path) as file:
        yield from lines_of(decompressed(file, str(path)), str(path))


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    piped = path == STANDARD_INPUT
    try:
        file = open(sys.stdin.fileno() if piped else path, "rb", closefd=not piped)  # noqa: SIM115
    except OSError as error:
        raise unreadable(str(path), error) from None
    with file:
        yield file


def decompressed(file: io.BufferedReader, name: str) -> io.BufferedReader:
    """The file's content, with its first bytes ready for `peek`."""
    try:
        start = file.peek()
        for magic, decompressor in _DECOMPRESSORS.items():
            if start.startswith(magic):
                file = io.BufferedReader(_Decompressed(decompressor(file)))
        file.peek()
    except READ_ERRORS as error:
        raise unreadable(name, error) from None
    return file


def lines_of(file: io.BufferedReader, name: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers and without the blanks at their ends."""
    number = 0
    try:
        for number, line in enumerate(decoded_lines(file, MAX_LINE_CHARACTERS + 1), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{name}:{number}: a line of more than {MAX_LINE_CHARACTERS:,} characters; "
                    "the file is not read any further"
                )
            if line := line.strip(" \t\n\x1a"):
                yield number, line
    except READ_ERRORS as error:
        raise unreadable(f"{name}:{number + 1}", error) from None


def unreadable(place: str, error: Exception) -> InputError:
    return InputError(f"{place}: cannot be read: {getattr(error, 'strerror', None) or error}")


class _Decompressed(io.RawIOBase):
    """Hands over each piece as it comes, so that a cut-off file yields all before the cut."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._stream.readinto1(buffer)
