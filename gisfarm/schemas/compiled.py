"""Keeps compiled templates between runs: compiling is a tenth of a small farm's run.

A file has a line with the format version and a checksum, then what Jinja2 stores. One that is
missing, damaged or of another release is simply made anew.
"""

from __future__ import annotations

import contextlib
import zlib
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from gisfarm import __version__
from gisfarm.errors import StateError
from gisfarm.state import replacing

FORMAT_VERSION = 1


class CompiledTemplates(jinja2.BytecodeCache):
    """Jinja2 itself notices a changed template or another Python. The caller must hold a lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            header, _, code = (self._folder / bucket.key).read_bytes().partition(b"\n")
            if header == _header(code):
                bucket.bytecode_from_string(code)

    def dump_bytecode(self, bucket: Bucket) -> None:
        code = bucket.bytecode_to_string()
        with contextlib.suppress(StateError), replacing(self._folder / bucket.key) as file:
            file.write(_header(code) + b"\n" + code)


def _header(code: bytes) -> bytes:
    return f"{FORMAT_VERSION} {__version__} {jinja2.__version__} {zlib.crc32(code)}".encode()
