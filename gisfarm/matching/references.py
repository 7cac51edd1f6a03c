"""Replaces a job's own attributes in an expression by their values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gisfarm.matching.syntax import KEYWORDS, MAX_NESTING, Assignment, depths
from gisfarm.matching.tokens import LineError, Token, as_written
from gisfarm.matching.vocabulary import TERMS, suggestion

MAX_TOKENS = 10_000
_QUEUE_SCOPES = ("other", "target")
_JOB_SCOPES = ("self", "my")
_TESTS_FOR_ABSENCE = {
    *("=?=", "=!=", "is", "isnt", "?:", "isundefined"),
    *("isstring", "isinteger", "isreal", "isboolean", "islist"),
}
# Attributes that JDL defines and that requirements speak of, though a job need not set them.
_OPTIONAL = """
    cpunumber nodenumber hostnumber smpgranularity wholenodes gpunumber gpumodel jobtype type
    shortdeadlinejob enablewmsfeedback virtualorganisation certificatesubject voms_fqan
"""
_STORAGE_FUNCTIONS = ("anymatch", "allmatch", "whichmatch")


def resolved(name: str, job: Mapping[str, Assignment]) -> list[Token]:
    """The value of an attribute, in which every remaining reference starts with `other.`."""
    label, _ = job[name]
    tokens: list[Token] = []
    for token in _expanded(job, (name,)):
        tokens.append(token)
        if len(tokens) > MAX_TOKENS:
            raise LineError(label.line, f"{label.text} has more than {MAX_TOKENS:,} tokens")
    if max(depths(tokens)) > MAX_NESTING:
        raise LineError(label.line, f"{label.text} is nested more than {MAX_NESTING} deep")
    return tokens


def _expanded(job: Mapping[str, Assignment], path: tuple[str, ...]) -> Iterator[Token]:
    tokens, at = job[path[-1]][1], 0
    # Elsewhere, an unknown name is far more often a slip, or a string without its quotes.
    expects_absence = any(token.key in _TESTS_FOR_ABSENCE for token in tokens)
    while at < len(tokens):
        token = tokens[at]
        after = tokens[at + 1].text if at + 1 < len(tokens) else ""
        step = 1
        if token.key in _STORAGE_FUNCTIONS and after == "(":
            raise LineError(token.line, f"matching against storage ({token.text}) is not available")
        if token.text == "." or after == "=":
            raise LineError(token.line, "a record cannot be used in matching")
        if after == "." and token.key in _QUEUE_SCOPES:
            step = 3
            if expects_absence and tokens[at + 2].key not in TERMS:
                yield _undefined(tokens, at, step)
            else:
                yield from tokens[at : at + step]
        elif after == "." and token.key in _JOB_SCOPES and tokens[at + 2].key not in job:
            yield _undefined(tokens, at, step := 3)
        elif after == "." and token.key in _JOB_SCOPES:
            yield from _own(tokens[at + 2]._replace(after_blank=token.after_blank), job, path)
            step = 3
        elif after == ".":
            message = f"a queue's attributes start with 'other.', not '{token.text[:40]}.'"
            raise LineError(token.line, message)
        elif token.kind != "name" or token.key in KEYWORDS or after == "(":
            yield token
        elif token.key in TERMS and token.key not in job:
            yield token._replace(text="other")
            yield from (Token("symbol", ".", token.line), token._replace(after_blank=False))
        elif token.key not in job and (expects_absence or token.key in _OPTIONAL.split()):
            yield _undefined(tokens, at, step)
        else:
            yield from _own(token, job, path)
        at += step


def _undefined(tokens: Sequence[Token], at: int, size: int) -> Token:
    """One token for a reference to nothing, with a note unless it is itself tested for absence."""
    text, name = as_written(tokens[at : at + size]), tokens[at + size - 1]
    before, after = [one.key for one in tokens[max(0, at - 2) : at]], tokens[at + size :][:1]
    tested = [*(before[:1] if before[1:] == ["("] else before[-1:]), *(one.key for one in after)]
    note = ""
    if _TESTS_FOR_ABSENCE.isdisjoint(tested) and name.key not in _OPTIONAL.split():
        note = f"{text[:100]} on line {name.line} is set nowhere, so it is undefined"
    return tokens[at]._replace(kind="undefined", text=text, absent=note)


def _own(name: Token, job: Mapping[str, Assignment], path: tuple[str, ...]) -> Iterator[Token]:
    if name.key not in job:
        known: Sequence[str] = [
            *(label.text for label, _ in job.values()),
            *(f"other.{term.name}" for term in TERMS.values()),
        ]
        message = f"neither the job nor a queue has an attribute {name.text[:100]}"
        remedy = suggestion(name.text, known) or "put a string in double quotes"
        raise LineError(name.line, message, remedy)
    if name.key in path:
        raise LineError(name.line, f"{name.text} is defined by itself")
    if len(path) >= MAX_NESTING:
        raise LineError(name.line, f"{name.text} is nested more than {MAX_NESTING} deep")
    inner = _expanded(job, (*path, name.key))
    yield Token("symbol", "(", name.line, name.after_blank)
    yield next(inner)._replace(after_blank=False)
    yield from inner
    yield Token("symbol", ")", name.line)
