"""Splits JDL into tokens that remember their line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gisfarm.errors import EXIT_USAGE, InputError

_TOKEN = re.compile(
    r"""(?P<blank>    [\s\ufeff]+ | \#[^\n]* | //[^\n]* | /\*.*?\*/ )
      | (?P<string>   "[^"\\]*(?:\\.[^"\\]*)*" )
      | (?P<number>   (?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)? )
      | (?P<name>     [A-Za-z_][A-Za-z0-9_]* )
      | (?P<symbol>   =\?= | =!= | >>> | [=!<>]= | && | \|\| | << | >> | \?: | /(?!\*)
                    | [-+*%<>=!~&|^?:;,.()\[\]{}] )""",
    re.VERBOSE | re.DOTALL,
)


class JdlError(InputError):
    """A job description is wrong. Its exit code is not that of finding no queue."""

    exit_code = EXIT_USAGE


class Token(NamedTuple):
    # string, number, name, symbol, end or fault; or undefined, for a name that nothing defines
    kind: str
    text: str
    line: int
    after_blank: bool = False
    # Of a name that nothing defines, where its author may not know that: what to tell them.
    absent: str = ""

    @property
    def key(self) -> str:
        """The text to compare: JDL ignores the case of names."""
        return self.text.lower()


class LineError(Exception):
    """A fault at a line of a text whose name is not known here."""

    def __init__(self, line: int, message: str, remedy: str | None = None) -> None:
        super().__init__(message)
        self.line, self.remedy = line, remedy


def tokenize(text: str) -> Iterator[Token]:
    """The last token is of the kind `end`, or else `fault`, with a complaint for its text."""
    position, line, last_line, after_blank = 0, 1, 1, False
    while position < len(text):
        found = _TOKEN.match(text, position)
        if not found:
            yield Token("fault", _complaint(text[position]), line)
            return
        if found.lastgroup != "blank":
            yield Token(str(found.lastgroup), found[0], line, after_blank)
            last_line = line
        position, line = found.end(), line + found[0].count("\n")
        after_blank = found.lastgroup == "blank"
    yield Token("end", "", last_line)


def as_written(tokens: Sequence[Token]) -> str:
    """The tokens on one line, without comments."""
    return "".join(" " * token.after_blank + token.text for token in tokens).strip()


def _complaint(character: str) -> str:
    if character == '"':
        return "a string is never closed"
    if character == "/":
        return "a comment is never closed"
    if character in "'“”„‘’":
        return f'strings are written in plain double quotes ("), not {character}'
    return f"unexpected character {character!r}"
