"""Streams logs of any size: compressed or not, and however they were saved."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import sys
import tarfile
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
_OTHERS = {
    b"PK\x03\x04": "a ZIP file or a workbook; unpack it, or save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed by zstd; unpack it, or pipe it through zstdcat",
}
# A longer name or list of attributes is no file's, and tarfile would read it whole.
_MAX_TAR_HEADER_BYTES = 32 * 1024
_LONG_HEADERS = (b"L", b"K", b"x", b"X", b"g")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a file that are not blank, with their numbers. Raises InputError."""
    with open_bytes(path) as file:
        for number, line in lines_of(decompressed(file, str(path)), str(path)):
            yield number, line.lstrip(" \t")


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
        if packing := next(
            (kind for magic, kind in _OTHERS.items() if start.startswith(magic)), None
        ):
            raise InputError(f"{name}: is {packing}")
        for magic, decompressor in _DECOMPRESSORS.items():
            if start.startswith(magic):
                file = io.BufferedReader(_Decompressed(decompressor(file)))
        file.peek()
    except READ_ERRORS as error:
        raise unreadable(name, error) from None
    return file


def lines_of(file: io.BufferedReader, name: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers and without the blanks that end them."""
    number = 0
    try:
        for number, line in enumerate(decoded_lines(file, MAX_LINE_CHARACTERS + 1), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{name}:{number}: a line of more than {MAX_LINE_CHARACTERS:,} characters; "
                    "the file is not read any further"
                )
            if line := line.rstrip(" \t\n\x1a"):
                yield number, line
    except READ_ERRORS as error:
        raise unreadable(f"{name}:{number + 1}", error) from None


def tar_members(
    file: io.BufferedReader, name: str
) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """Stream the members of a tar file. Nothing is unpacked. Raises InputError."""
    try:
        with tarfile.open(fileobj=_Finite(file), mode="r|", tarinfo=_Member) as archive:
            while member := archive.next():
                yield archive, member
                # tarfile would remember every member.
                archive.members.clear()  # type: ignore[attr-defined]
    except (tarfile.TarError, ValueError, RecursionError, *READ_ERRORS) as error:
        raise unreadable(name, error) from None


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


class _Finite(io.RawIOBase):
    """Fails at the end of the data, where tarfile would go on for all that a header claims."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        if data := self._file.read1(size):
            return data
        raise EOFError("the tar file ends too soon")


class _Member(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.InvalidHeaderError as error:  # type: ignore[attr-defined]
            # tarfile would take this for the end, and pass over the rest.
            raise tarfile.ReadError(f"a header of the tar file is damaged: {error}") from None

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses, between a header and what follows it."""
        if self.size < 0 or (self.type in _LONG_HEADERS and self.size > _MAX_TAR_HEADER_BYTES):
            raise tarfile.ReadError(
                f"a header of the tar file claims {self.size:,} bytes; "
                f"the limit for a name and its attributes is {_MAX_TAR_HEADER_BYTES:,}"
            )
        return super()._proc_member(archive)  # type: ignore[misc]
