"""Where an export goes."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from gisfarm.errors import GisfarmError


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
                shutil.copymode(path, draft)
            yield file
        if not in_place:
            draft.replace(path)
    except OSError as error:
        raise GisfarmError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        if not in_place:
            with contextlib.suppress(OSError):
                draft.unlink()
