"""Records what another runner answers, as it is or rewritten, in the format that `replay` reads."""

from __future__ import annotations

import contextlib
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, Callable

from gisfarm.errors import CollectionError, GisfarmError
from gisfarm.runner.base import Command, Runner
from gisfarm.runner.replay import (
    COLUMNS,
    FACTS_FILE,
    FORMAT_VERSION,
    INDEX_FILE,
    NOT_RECORDED_EXIT_CODE,
)
from gisfarm.state import open_private

_NO_ANSWER = "killed"

# Given a command line and its standard output, returns the output to show in its place.
Rewrite = Callable[[tuple[str, ...], str], str]

# An error message may name anyone, so only these words of it are kept.
_ERROR_WORDS = """
    a access again allowed and answer are at authentication bad batch be been busy by can cannot
    closed command communication configuration connect connection contact controller could
    credential daemon database defunct denied deprecated directory does down end errno error exist
    expired failed failure fatal file for found from full gave group has host ignoring illegal in
    invalid is job jobs killed list load longer match matching message more munge no node nodes not
    obsolete of on once open operation option or out partition permission permitted persistent
    please protocol queue recording recv refused removed request responding run send server signal
    socket such supported system than the time timed timeout to transmitted try unable unauthorized
    unfinished unknown unrecognized usage user version wait warning was were with within
"""


class WrappingRunner(Runner):
    """Leaves everything but `start` and `read_file` to another runner."""

    def __init__(self, inner: Runner) -> None:
        self.inner = inner
        self.now, self.zone, self.token = inner.now, inner.zone, inner.token

    def has(self, program: str) -> bool:
        return self.inner.has(program)

    def close(self) -> None:
        self.inner.close()


class RecordingRunner(WrappingRunner):
    """Writes private files into an existing folder. The recording is whole after `close`."""

    def __init__(self, inner: Runner, folder: Path, provider: str) -> None:
        super().__init__(inner)
        self._folder, self._provider = folder, provider
        self._commands: list[_RecordedCommand] = []

    def start(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Command:
        program = re.sub(r"\W", "_", Path(argv[0]).name)
        command = _RecordedCommand(argv, self._folder / f"{len(self._commands) + 1:02}-{program}")
        self._commands.append(command)
        command.launch(self.inner, env)
        return command

    def close(self) -> None:
        super().close()
        rows = [COLUMNS, *(command.finish() for command in self._commands)]
        facts = {
            "version": FORMAT_VERSION,
            "provider": self._provider,
            "time": self.now,
            "zone": self.zone,
            "token": self.token,
        }
        _write(self._folder / FACTS_FILE, json.dumps(facts, indent=2) + "\n")
        _write(self._folder / INDEX_FILE, "".join("\t".join(row) + "\n" for row in rows))


class _RecordedCommand(Command):
    def __init__(self, argv: Sequence[str], stem: Path) -> None:
        super().__init__(argv)
        self._stdout_file, self._stderr_file = stem.with_suffix(".txt"), stem.with_suffix(".err")
        self._outcome = _NO_ANSWER
        _write(self._stdout_file, "")

    def launch(self, runner: Runner, env: Mapping[str, str] | None) -> None:
        try:
            self._inner = runner.start(self.argv, env)
        except CollectionError as error:
            self.stderr, self._outcome = str(error), str(NOT_RECORDED_EXIT_CODE)
            raise

    def raw_chunks(self) -> Iterator[bytes]:
        try:
            with _private_file(self._stdout_file) as file:
                for chunk in self._inner.raw_chunks():
                    file.write(chunk)
                    yield chunk
        except CollectionError as error:
            self.stderr = str(error)
            raise
        self.stderr, self.exit_code = self._inner.stderr, self._inner.exit_code
        self._outcome = str(self.exit_code)

    def finish(self) -> tuple[str, str, str, str]:
        """Write the standard error, and return the row of the index."""
        if self.stderr:
            _write(self._stderr_file, self.stderr)
        stderr_name = self._stderr_file.name if self.stderr else "-"
        return self._stdout_file.name, shlex.join(self.argv), self._outcome, stderr_name


@contextlib.contextmanager
def _private_file(path: Path) -> Iterator[BinaryIO]:
    try:
        with open(path, "wb", opener=open_private) as file:
            yield file
    except OSError as error:
        raise GisfarmError(f"{path}: {error.strerror}") from None


def _write(path: Path, text: str) -> None:
    with _private_file(path) as file:
        file.write(text.encode(errors="replace"))


class RewritingRunner(WrappingRunner):
    """`error_words` are kept in error messages, beside the usual ones and the programs' names.

    `restore` undoes the rewriting in a word of a command line.
    """

    def __init__(
        self,
        inner: Runner,
        rewrite: Rewrite,
        error_words: Iterable[str] = (),
        restore: Callable[[str], str] = str,
    ) -> None:
        super().__init__(inner)
        self.rewrite, self._restore = rewrite, restore
        self._kept_words = {*_ERROR_WORDS.split(), *error_words}

    def start(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Command:
        self._kept_words.add(argv[0])
        return _RewrittenCommand(argv, self.inner.start(list(map(self._restore, argv)), env), self)

    def without_names(self, message: str) -> str:
        """Replace each word that is not usual in errors, and each number, by `x`."""
        kept = self._kept_words
        return re.sub(r"\w+", lambda word: word[0] if word[0].lower() in kept else "x", message)


class _RewrittenCommand(Command):
    def __init__(self, argv: Sequence[str], inner: Command, runner: RewritingRunner) -> None:
        super().__init__(argv)
        self._inner, self._runner = inner, runner

    def raw_chunks(self) -> Iterator[bytes]:
        inner, runner = self._inner, self._runner
        try:
            output = "".join(inner.chunks())
        except CollectionError:
            raise self.failure("gave no full answer", runner.without_names(inner.stderr)) from None
        self.stderr, self.exit_code = runner.without_names(inner.stderr), inner.exit_code
        if output:
            yield runner.rewrite(self.argv, output).encode()
