"""Passes another runner's answers through a filter, as anonymizing a recording needs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Callable

from gisfarm.errors import CollectionError
from gisfarm.runner.base import Command, Runner
from gisfarm.runner.capture import WrappingRunner

# Given a command line and its standard output, returns the output to show in its place.
Rewrite = Callable[[tuple[str, ...], str], str]

# An error message may name anyone, so only these words of it are kept.
_ERROR_WORDS = """
    a access again allowed and answer are at authentication bad batch be been bhosts bjobs bqueues
    busy by can cannot closed command communication configuration connect connection contact
    controller could credential daemon database defunct denied deprecated directory does down end
    errno error exist expired failed failure fatal file for found from full gave group has host
    ignoring illegal in invalid is job jobs killed lim list load longer lsf match matching mbatchd
    message more munge no node nodes not obsolete of on once open operation option or out
    partition pbs pbsnodes permission permitted persistent please protocol qmgr qstat queue
    recording recv refused removed request responding run sacct sacctmgr scontrol send server
    signal slurm slurm_load_jobs slurm_load_node slurm_load_partitions slurmdbd socket squeue such
    supported system than the time timed timeout to transmitted try unable unauthorized unfinished
    unknown unrecognized usage user version wait warning was were with within
"""
_KEPT_WORDS = frozenset(_ERROR_WORDS.split())


class RewritingRunner(WrappingRunner):
    def __init__(self, inner: Runner, rewrite: Rewrite) -> None:
        super().__init__(inner)
        self._rewrite = rewrite

    def start(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Command:
        return _RewrittenCommand(self.inner.start(argv, env), self._rewrite)


class _RewrittenCommand(Command):
    def __init__(self, inner: Command, rewrite: Rewrite) -> None:
        super().__init__(inner.argv)
        self._inner, self._rewrite = inner, rewrite

    def raw_chunks(self) -> Iterator[bytes]:
        try:
            output = "".join(self._inner.chunks())
        except CollectionError:
            raise self.failure("gave no full answer", without_names(self._inner.stderr)) from None
        self.stderr, self.exit_code = without_names(self._inner.stderr), self._inner.exit_code
        if output:
            yield self._rewrite(self.argv, output).encode()


def without_names(message: str) -> str:
    """Replace each word that is not usual in a batch system's errors, and each number, by `x`."""
    return re.sub(r"\w+", lambda word: word[0] if word[0].lower() in _KEPT_WORDS else "x", message)
