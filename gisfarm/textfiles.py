"""Text files: read however an editor saved them, and written whole or not at all."""

from __future__ import annotations

import codecs
import contextlib
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from gisfarm.errors import GisfarmError, InputError


def decode(data: bytes) -> str:
    """The text in some bytes, with LF at the ends of its lines."""
    text = data.decode() if data.isascii() else _as_a_browser_reads(data)[0]
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decoded_lines(file: io.BufferedReader, max_characters: int = -1) -> Iterator[str]:
    """Stream a file of many writers, where one line's encoding says nothing of the next one's.

    A longer line comes in pieces. UTF-16 that is cut off raises UnicodeError.
    """
    # Only a byte order mark speaks for the whole file.
    _, encoding = _as_a_browser_reads(file.peek()[:2])
    encoding = encoding if encoding.startswith("utf-16") else "utf-8"
    text = io.TextIOWrapper(file, encoding, "surrogateescape")
    try:
        while line := text.readline(max_characters):
            yield line if line.isascii() else decode(line.encode("utf-8", "surrogateescape"))
    finally:
        # The file is the caller's to close.
        with contextlib.suppress(ValueError):
            text.detach()


def _as_a_browser_reads(data: bytes) -> tuple[str, str]:
    """The text and its encoding: that of a byte order mark, else what Firefox's detector finds.

    Unlike charset_normalizer, it never takes valid UTF-8 for something else, which would garble
    a password or a subject. The domain `fr` makes Windows-1252 the likeliest of the others.
    """
    # Loading these takes 2 ms, which a cron run with ASCII files is spared.
    import chardetng_py
    import webencodings

    name = chardetng_py.detect(data, allow_utf8=True, tld=b"fr")
    text, encoding = webencodings.decode(data, webencodings.Encoding(name, codecs.lookup(name)))
    return text, encoding.name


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
