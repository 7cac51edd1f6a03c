"""Streams logs of any size: compressed or not, and however they were saved."""

from __future__ import annotations

import bz2
import codecs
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

STANDARD_INPUT = Path("-")
MAX_LINE_CHARACTERS = 8_000_000
# What a damaged or cut-off file raises in mid-stream.
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)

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
    """Lines without the blanks at their ends. Each is UTF-8 or, failing that, Windows-1252."""
    if file.peek().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = io.TextIOWrapper(file, "utf-16", "replace")
    else:
        text = io.TextIOWrapper(file, "utf-8", "surrogateescape")
    number = 0
    try:
        while line := text.readline(MAX_LINE_CHARACTERS + 1):
            number += 1
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{name}:{number}: a line of more than {MAX_LINE_CHARACTERS:,} characters; "
                    "the file is not read any further"
                )
            if line := (line if line.isascii() else _repaired(line)).strip(" \t\n\x1a"):
                yield number, line
    except READ_ERRORS as error:
        raise unreadable(f"{name}:{number + 1}", error) from None
    finally:
        # The file is the caller's to close.
        with contextlib.suppress(ValueError):
            text.detach()


def unreadable(place: str, error: Exception) -> InputError:
    return InputError(f"{place}: cannot be read: {getattr(error, 'strerror', None) or error}")


def _repaired(line: str) -> str:
    try:
        line.encode()
    except UnicodeEncodeError:
        line = line.encode("utf-8", "surrogateescape").decode("cp1252", "replace")
    # Files that were joined with `cat` have a BOM at the start of each part.
    return line.lstrip("\ufeff")


class _Decompressed(io.RawIOBase):
    """Hands over each piece as it comes, so that a cut-off file yields all before the cut."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._stream.readinto1(buffer)
