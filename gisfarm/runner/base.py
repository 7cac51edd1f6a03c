"""What a provider sees of commands, whether they run or are replayed."""

from __future__ import annotations

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gisfarm.errors import CollectionError

# Output that is not read as a stream, and one record of a stream, must fit in memory.
MAX_TEXT_CHARACTERS = 64 * 1024 * 1024
CUT_OFF = "printed output that is cut off or in an unknown shape"
_QUOTED_CHARACTERS = 300


class Result(NamedTuple):
    stdout: str
    stderr: str
    exit_code: int


class Command(ABC):
    """A command that has been started. Read it once, by `text`, `result`, `records` or `chunks`.

    Every way raises CollectionError for a time-out, too much output or death by a signal.
    Bytes that are not UTF-8 become U+FFFD.
    """

    def __init__(self, argv: Sequence[str]) -> None:
        self.argv = tuple(argv)
        # Both are set once the output has been read to its end.
        self.stderr = ""
        self.exit_code = 0

    @abstractmethod
    def raw_chunks(self) -> Iterator[bytes]:
        """Yield standard output as it comes, then set `stderr` and `exit_code`."""

    def chunks(self) -> Iterator[str]:
        """Yield standard output as it comes. The caller judges the outcome, as by `check`."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for chunk in self.raw_chunks():
            yield decoder.decode(chunk)
        yield decoder.decode(b"", final=True)

    def records(self, terminator: str = "\n", *, check: bool = True) -> Iterator[str]:
        """Yield records without their terminator. Output that stops inside one is a failure."""
        rest = yield from self.pieces(self.chunks(), lambda text: text.split(terminator))
        if check:
            self.check()
        if rest.strip():
            raise self.failure(CUT_OFF)

    def pieces(
        self, chunks: Iterable[str], split: Callable[[str], list[str]]
    ) -> Generator[str, None, str]:
        """Yield the pieces of this command's `chunks` that are complete, and return the rest."""
        rest = ""
        for chunk in chunks:
            *complete, rest = split(rest + chunk)
            yield from complete
            if len(rest) > MAX_TEXT_CHARACTERS:
                raise self.failure("printed a record of more than 64 MB")
        return rest

    def result(self) -> Result:
        """Wait for the command, whatever its exit code."""
        parts, size = [], 0
        for chunk in self.chunks():
            parts.append(chunk)
            size += len(chunk)
            if size > MAX_TEXT_CHARACTERS:
                raise self.failure("printed more than 64 MB")
        return Result("".join(parts), self.stderr, self.exit_code)

    def text(self) -> str:
        """Wait for the command, `check` it and return its standard output."""
        stdout = self.result().stdout
        self.check()
        return stdout

    def check(self) -> None:
        """Raise unless the command exited with 0."""
        if self.exit_code:
            raise self.failure(f"exited with {self.exit_code}")

    def failure(self, what: str, detail: str = "", remedy: str | None = None) -> CollectionError:
        """An error that names this command. `what` is public, `detail` is for the admin."""
        words = [word for word in self.argv[:5] if len(word) < 20]
        # A command may give its reason and still exit with 0.
        detail = detail or self.stderr
        detail = " ".join(detail[: 4 * _QUOTED_CHARACTERS].split())[:_QUOTED_CHARACTERS]
        printable = "".join(letter if letter.isprintable() else "?" for letter in detail)
        return CollectionError(f"`{' '.join(words)}` {what}", detail=printable, remedy=remedy)


class Runner(ABC):
    """A provider's only way to the batch system, so that all of it can be recorded."""

    # The time of this collection, and the batch system's time zone.
    now: int
    zone: str
    # Random for each collection: a separator that no job's owner can guess.
    token: str

    @abstractmethod
    def has(self, program: str) -> bool:
        """Whether a program may be there to run."""

    @abstractmethod
    def start(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Command:
        """Start a command and return at once, so that several can run together."""

    def read_file(self, path: str) -> str | None:
        """A text file of the batch system's, or None where it cannot be read."""
        try:
            return self.run(["cat", "--", path])
        except CollectionError:
            return None

    def run(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> str:
        """Run a command that must succeed, and return its standard output."""
        return self.start(argv, env).text()

    def close(self) -> None:  # noqa: B027 - only live commands need ending
        """End whatever is still running."""
