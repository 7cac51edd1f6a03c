"""Keeps compiled templates between runs: compiling is a tenth of a small farm's run."""

from __future__ import annotations

import contextlib
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from gisfarm import __version__
from gisfarm.errors import StateError
from gisfarm.state import load_disposable, save_disposable

# Compiled code depends on both releases.
_VERSION = f"gisfarm {__version__}, Jinja2 {jinja2.__version__}"


class CompiledTemplates(jinja2.BytecodeCache):
    """Jinja2 itself notices a changed template or another Python."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._new: list[Bucket] = []

    def load_bytecode(self, bucket: Bucket) -> None:
        if code := load_disposable(self._folder / bucket.key, _VERSION):
            bucket.bytecode_from_string(code)

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._new.append(bucket)

    def save(self) -> None:
        """Write those that had to be compiled. The caller must hold a lock."""
        with contextlib.suppress(StateError):
            for bucket in self._new:
                save_disposable(self._folder / bucket.key, _VERSION, bucket.bytecode_to_string())
