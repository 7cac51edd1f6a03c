"""The tokens and the grammar of JDL.

classad2 evaluates the expressions, but its parser tells neither the line nor the cause of an
error, knows no `#` comment, and has no limit on nesting.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gisfarm.errors import EXIT_USAGE, InputError

# Colour codes, which come with text that was copied from a terminal, count as blanks.
_TOKEN = re.compile(
    r"""(?P<blank>    [\s\ufeff]+ | \#[^\n]* | //[^\n]* | /\*.*?\*/ | \x1b\[[0-9;]*m )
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


MAX_NESTING = 50
KEYWORDS = {"true", "false", "undefined", "error", "is", "isnt"}

# Those that bind less tightly than `&&`.
_LOOSE_OPERATORS = {"||", "?", "?:"}
_BINARY_OPERATORS = {
    *("||", "?:", "&&", "|", "^", "&", "<<", ">>", ">>>", "+", "-", "*", "/", "%"),
    *("==", "!=", "=?=", "=!=", "is", "isnt", "<", "<=", ">", ">="),
}
_UNARY_OPERATORS = {"-", "+", "!", "~"}
OPERATORS = _BINARY_OPERATORS | _UNARY_OPERATORS
_MEANT = {"=": "to compare, write ==", "and": "write && for and", "or": "write || for or"}
_DEPTH_CHANGE = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

Assignment = tuple[Token, Sequence[Token]]


def parse_assignments(text: str) -> list[Assignment]:
    """The name and the expression of each attribute of a job. Raises LineError."""
    return _Parser(list(tokenize(text))).job()


def depths(tokens: Sequence[Token]) -> Iterator[int]:
    """How many brackets are open after each token."""
    depth = 0
    for token in tokens:
        depth += _DEPTH_CHANGE.get(token.text, 0)
        yield depth


def split_clauses(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """The parts of a valid expression that must all be true."""
    while tokens[0].text == "(" and list(depths(tokens)).index(0) == len(tokens) - 1:
        tokens = tokens[1:-1]
    outermost = [at for at, depth in enumerate(depths(tokens)) if depth == 0]
    cuts = [at for at in outermost if tokens[at].text == "&&"]
    if not cuts or any(tokens[at].text in _LOOSE_OPERATORS for at in outermost):
        yield tokens
        return
    for before, after in zip([-1, *cuts], [*cuts, len(tokens)]):
        yield from split_clauses(tokens[before + 1 : after])


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens, self._at, self._depth = tokens, 0, 0

    def job(self) -> list[Assignment]:
        if not self._accept("["):
            return self._assignments(closer="")
        assignments = self._assignments(closer="]")
        self._accept(";")
        if self._next.kind != "end":
            raise self._expected("nothing after the closing ']'")
        return assignments

    @property
    def _next(self) -> Token:
        return self._tokens[self._at]

    def _take(self) -> Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _accept(self, text: str) -> bool:
        found = self._next.text == text
        self._at += found
        return found

    def _require(self, text: str) -> None:
        if not self._accept(text):
            raise self._expected(f"'{text}'")

    def _name(self, what: str) -> Token:
        if self._next.kind != "name":
            raise self._expected(what)
        return self._take()

    def _assignments(self, closer: str) -> list[Assignment]:
        assignments: list[Assignment] = []
        while not self._accept(closer):
            if self._accept(";"):
                continue
            name = self._name(f"an attribute's name or '{closer}'" if closer else "an attribute")
            self._require("=")
            start = self._at
            self._expression()
            assignments.append((name, self._tokens[start : self._at]))
            if self._next.text not in (";", closer) and self._next.kind != "end":
                raise self._expected(f"';' after the value of {name.text}", at_previous=True)
        return assignments

    def _expression(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise LineError(self._next.line, f"nested more than {MAX_NESTING} deep")
        self._operand()
        while self._next.key in _BINARY_OPERATORS:
            self._take()
            self._operand()
        if self._accept("?"):
            self._expression()
            self._require(":")
            self._expression()
        self._depth -= 1

    def _operand(self) -> None:
        while self._next.text in _UNARY_OPERATORS:
            self._take()
        self._primary()
        while self._next.text in (".", "["):
            if self._take().text == ".":
                self._name("an attribute's name")
            else:
                self._enclosed("]")

    def _primary(self) -> None:
        openers: dict[str, Callable[[], object]] = {
            "(": lambda: self._enclosed(")"),
            "{": lambda: self._items("}"),
            "[": lambda: self._assignments("]"),
        }
        kind = self._next.kind
        if self._next.text in openers:
            openers[self._take().text]()
        elif kind in ("symbol", "end", "fault") or self._next.key in _BINARY_OPERATORS:
            raise self._expected("a value")
        else:
            self._take()
            if kind == "name" and self._accept("("):
                self._items(")")
            while kind == self._next.kind == "string":
                self._take()

    def _enclosed(self, closer: str) -> None:
        self._expression()
        self._require(closer)

    def _items(self, closer: str) -> None:
        while not self._accept(closer):
            self._expression()
            if not self._accept(",") and self._next.text != closer:
                raise self._expected(f"',' or '{closer}'")

    def _expected(self, what: str, *, at_previous: bool = False) -> LineError:
        found, previous = self._next, self._tokens[max(0, self._at - 1)]
        # A lost quote pairs the rest wrongly, and the first sign is a string of several lines.
        for token in self._tokens[: self._at]:
            if token.kind == "string" and "\n" in token.text:
                return LineError(token.line, "a string is not closed on its line")
        if found.kind == "fault":
            return LineError(found.line, found.text)
        shown = "the end of the file" if found.kind == "end" else repr(found.text[:40])
        remedy = None if what == "a value" else _MEANT.get(found.key)
        line = previous.line if at_previous else found.line
        return LineError(line, f"expected {what}, found {shown}", remedy)
