"""What `doctor` says about the wait estimates."""

from __future__ import annotations

import os
from collections.abc import Iterator

from gisfarm.config.settings import Settings
from gisfarm.errors import Finding, StateError
from gisfarm.waits.estimates import ENOUGH_STARTS
from gisfarm.waits.memory import load_memory, memory_files, memory_folder


def check_waits(settings: Settings) -> Iterator[Finding]:
    folder = memory_folder(settings.state_path)
    if not os.path.lexists(folder):
        return
    if not (folder.is_dir() and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
        message = f"{folder}: not a writable folder, so the wait estimates learn nothing"
        yield Finding("warning", message, "make it a folder that this user can write to")
        return
    starts: list[int] = []
    for path in memory_files(settings.state_path):
        try:
            starts += [memory.estimator.starts for memory in load_memory(path).values()]
        except StateError as error:
            yield Finding("warning", f"the wait estimates learn nothing: {error}", error.remedy)
    if starts:
        learnt = sum(count >= ENOUGH_STARTS for count in starts)
        yield Finding("ok", f"waits are learnt for {learnt} of {len(starts)} queues")
