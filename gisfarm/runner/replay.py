"""Answers commands from a recording.

A recording is a folder. `commands.tsv` has a row for each command, with the columns `file`,
`command`, `exit_code` (`killed` after a hang) and `stderr_file` (`-` for none). `recording.json`,
where present, has `version`, `provider`, `time`, `zone` and `token`.
"""

from __future__ import annotations

import json
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Optional

from gisfarm.errors import InputError
from gisfarm.model.windows import time_zone
from gisfarm.runner.base import Command, Runner
from gisfarm.textfiles import read_text

FORMAT_VERSION = 1
INDEX_FILE = "commands.tsv"
FACTS_FILE = "recording.json"
COLUMNS = ("file", "command", "exit_code", "stderr_file")
NOT_RECORDED_EXIT_CODE = 127
_MAX_INDEX_BYTES = 1024 * 1024


class Answer(NamedTuple):
    stdout_file: Path
    stderr_file: Optional[Path]
    # None for a command that hung.
    exit_code: Optional[int]


class ReplayRunner(Runner):
    def __init__(self, folder: Path) -> None:
        self.answers = _read_index(folder)
        facts = _read_facts(folder / FACTS_FILE)
        self.provider: str | None = facts.get("provider")
        self.now = facts.get("time", int(time.time()))
        self.zone = facts.get("zone", "UTC")
        self.token = facts.get("token", "token")

    def has(self, program: str) -> bool:
        return any(argv[0] == program for argv in self.answers)

    def start(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Command:
        return _ReplayedCommand(argv, self.answers.get(tuple(argv)))


class _ReplayedCommand(Command):
    def __init__(self, argv: Sequence[str], answer: Answer | None) -> None:
        super().__init__(argv)
        self._answer = answer

    def raw_chunks(self) -> Iterator[bytes]:
        if self._answer is None:
            self.stderr, self.exit_code = "not in the recording", NOT_RECORDED_EXIT_CODE
            return
        try:
            with self._answer.stdout_file.open("rb") as file:
                yield from iter(lambda: file.read(256 * 1024), b"")
            if self._answer.stderr_file:
                self.stderr = self._answer.stderr_file.read_text("utf-8", "replace")
        except OSError as error:
            raise self.failure("is missing from the recording", str(error)) from None
        if self._answer.exit_code is None:
            raise self.failure("gave no full answer when it was recorded")
        self.exit_code = self._answer.exit_code


def parse_exit_code(text: str) -> int | None:
    return None if text.startswith("killed") else int(text)


def _read_index(folder: Path) -> dict[tuple[str, ...], Answer]:
    index = folder / INDEX_FILE
    lines = enumerate(read_text(index, _MAX_INDEX_BYTES).split("\n"), 1)
    rows = [(n, [cell.strip() for cell in line.split("\t")]) for n, line in lines if line.strip()]
    header = [name.lower() for name in rows[0][1]] if rows else []
    if missing := [name for name in COLUMNS if name not in header]:
        raise InputError(f"{index}:1: has no tab-separated column '{missing[0]}'")
    answers = []
    for number, cells in rows[1:]:
        try:
            file, command, exit_code, stderr = (cells[header.index(name)] for name in COLUMNS)
            argv = tuple(shlex.split(command))
            stderr_file = None if stderr in ("", "-") else _inside(folder, stderr)
            answer = Answer(_inside(folder, file), stderr_file, parse_exit_code(exit_code))
        except IndexError:
            raise InputError(f"{index}:{number}: has too few columns") from None
        except ValueError as error:
            raise InputError(f"{index}:{number}: {error}") from None
        answers.append((file.count("/"), argv, answer))
    # The first row for a command wins, and subfolders (other scenarios) come last.
    answers.sort(key=lambda row: row[0])
    return {argv: answer for _, argv, answer in reversed(answers) if argv}


def _inside(folder: Path, name: str) -> Path:
    """Recordings come from strangers, and must not be able to publish local files."""
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"'{name}' is outside the recording")
    return folder / name


def _read_facts(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    try:
        facts = json.loads(read_text(file, 64 * 1024))
        if not isinstance(facts, dict) or facts.get("version") != FORMAT_VERSION:
            raise ValueError(f"not a recording of format version {FORMAT_VERSION}")
        for key, kind in {"provider": str, "time": int, "zone": str, "token": str}.items():
            if key in facts and not isinstance(facts[key], kind):
                raise ValueError(f"'{key}' must be of type {kind.__name__}")
        time_zone(facts.get("zone", "UTC"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: {error}") from None
    return facts
