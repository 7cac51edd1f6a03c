"""Expressions made ready for classad2, which sees only known names and harmless functions.

A job's own attributes are first replaced by their values.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType

from gisfarm.errors import MissingExtraError
from gisfarm.matching.jdl import (
    KEYWORDS,
    MAX_NESTING,
    OPERATORS,
    Assignment,
    LineError,
    Token,
    as_written,
    depths,
)
from gisfarm.matching.vocabulary import TERMS, UNLIMITED, Offer, Term, suggestion

# Left out are those that evaluate text, or read files, accounts or settings, such as userHome.
_FUNCTION_NAMES = """
    member identicalMember regexp regexpMember anyCompare allCompare size sum avg min max
    strcat substr strcmp stricmp toLower toUpper int real string floor ceiling round pow
    ifThenElse isUndefined isError isString isInteger isReal isBoolean isList random time
"""
FUNCTIONS = _FUNCTION_NAMES.split()
_FUNCTION_KEYS = {name.lower() for name in FUNCTIONS}
# Which argument is a list, counted from 0.
_LIST_ARGUMENT = {
    **dict.fromkeys(["member", "identicalmember", "regexpmember", "anycompare", "allcompare"], 1),
    **dict.fromkeys(["size", "islist"], 0),
}
_PATTERN_ARGUMENTS = {("regexp", 0), ("regexpmember", 0)}
# By PCRE's own limit, a pattern that backtracks badly would take minutes over an index.
_PATTERN_PREFIX = "(*LIMIT_MATCH=100000)"
# classad2 gives up on a tree that is 400 deep.
_MAX_OPERATORS = 300
_MAX_COMBINATIONS = 1000
_LARGEST_INTEGER_DIGITS = 18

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


class Formula:
    """An expression in which every name is a keyword, a function or `other.` and an attribute."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        if sum(token.key in OPERATORS for token in tokens) > _MAX_OPERATORS:
            message = f"an expression has more than {_MAX_OPERATORS} operators"
            raise LineError(tokens[0].line, message, "test a long list with Member(value, {...})")
        self.tokens, self.text = tokens, as_written(tokens)
        # By the name of the variable that stands for them, as one value or as a list.
        self._singles: dict[str, Term] = {}
        self._lists: dict[str, Term] = {}
        self._classad = classad = _classad()
        self._undefined = classad.Value.Undefined
        self._ad = classad.ClassAd()
        try:
            self._ad["result"] = classad.ExprTree(" ".join(self._translated(tokens)))
        except (classad.ClassAdException, ValueError):
            raise LineError(tokens[0].line, f"not a valid expression: {self.text[:200]}") from None
        self.terms = list(dict.fromkeys([*self._singles.values(), *self._lists.values()]))
        self.sources = {name for term in self.terms for name in term.sources}
        self._is_random = any(token.key == "random" for token in tokens)
        self._failures: dict[object, str | None] = {}

    def number(self, offer: Offer) -> float | None:
        """The greatest result that is a number. True is 1."""
        return max(_numbers(self.results(offer)), default=None)

    def failure(self, offer: Offer) -> str | None:
        """Why this is not true of a queue, with the queue's values; None if it is true."""
        # Most queues are alike in what one clause asks about.
        key = tuple([tuple(offer.get(name, ())) for name in self.sources])
        if self._is_random or key not in self._failures:
            self._failures[key] = self._failure(offer)
        return self._failures[key]

    def _failure(self, offer: Offer) -> str | None:
        results = self.results(offer)
        if any(_numbers(results)):
            return None
        facts = [f"{term.name} is {_shown(term, offer)}" for term in self.terms]
        if not any(type(result) is bool or result is self._undefined for result in results):
            facts.append("the result is neither true nor false: check the types")
        return ", ".join(facts) or "it is never true"

    def results(self, offer: Offer) -> list[object]:
        """One result, or one for each value where several stand in the place of one."""
        for variable, term in self._lists.items():
            self._ad[variable] = list(term.values(offer))
        choices = [term.values(offer) or [self._undefined] for term in self._singles.values()]
        results = []
        for choice in itertools.islice(itertools.product(*choices), _MAX_COMBINATIONS):
            for variable, value in zip(self._singles, choice):
                self._ad[variable] = value
            try:
                results.append(self._ad.eval("result"))
            except (self._classad.ClassAdException, UnicodeError):
                results.append(self._classad.Value.Error)
        return results

    def _translated(self, tokens: Sequence[Token]) -> Iterator[str]:
        # For each open bracket, what stands before it and how many commas it has seen.
        calls: list[tuple[str, int]] = [("", 0)]
        texts = ["", *(token.key for token in tokens), "", ""]
        for at, token in enumerate(tokens):
            before, after = texts[at], texts[at + 2]
            if token.text in (",", ")") and calls[-1] in _PATTERN_ARGUMENTS:
                yield ")"
            if token.text in ("(", "{", "["):
                calls.append((before, 0))
            elif token.text in (")", "}", "]"):
                calls.pop()
            elif token.text == ",":
                calls[-1] = calls[-1][0], calls[-1][1] + 1
            if before == ".":
                function, position = calls[-1]
                is_argument = _LIST_ARGUMENT.get(function) == position and after in (",", ")")
                yield self._variable(token, as_list=is_argument or after == "[")
            elif "." not in (token.text, after):
                yield _plain(token)
            if token.text == "(" and calls[-1] in _PATTERN_ARGUMENTS:
                if texts[at + 3] == ",":
                    self._check_pattern(tokens[at + 1])
                yield f'strcat("{_PATTERN_PREFIX}",'

    def _check_pattern(self, token: Token) -> None:
        """A shell's pattern, such as "*.cern.ch", would be an error at every queue."""
        if token.kind == "string":
            trial = self._classad.ExprTree(f'regexp({token.text}, "")')
            if trial.eval() is self._classad.Value.Error:
                message = f"{token.text[:100]} is not a regular expression"
                raise LineError(token.line, message, "for any text, write .* and not * alone")

    def _variable(self, token: Token, *, as_list: bool) -> str:
        if token.key not in TERMS:
            remedy = suggestion(token.text, [term.name for term in TERMS.values()])
            raise LineError(token.line, f"a queue has no attribute {token.text[:100]}", remedy)
        variable = f"all_{token.key}" if as_list else token.key
        (self._lists if as_list else self._singles)[variable] = TERMS[token.key]
        return variable


def _plain(token: Token) -> str:
    if token.kind == "undefined":
        return "undefined"
    if token.kind == "number":
        # classad2 reads an integer that is too large as 0, and refuses `1.`.
        is_integer = token.text.isdigit() and len(token.text) <= _LARGEST_INTEGER_DIGITS
        if not math.isfinite(float(token.text)):
            raise LineError(token.line, f"the number {token.text[:40]} is too large")
        return str(int(token.text) if is_integer else float(token.text))
    if token.kind == "name" and token.key not in KEYWORDS and token.key not in _FUNCTION_KEYS:
        message = f"the function {token.text[:100]} is not available"
        raise LineError(token.line, message, suggestion(token.text, FUNCTIONS))
    return token.text


def _numbers(results: Sequence[object]) -> Iterator[float]:
    for result in results:
        # Not isinstance: classad2's `undefined` and `error` are integers too.
        if type(result) is bool or type(result) is int:
            yield int(result)
        elif type(result) is float and math.isfinite(result):
            yield result


def _shown(term: Term, offer: Offer) -> str:
    values = [
        "unlimited"
        if one == UNLIMITED
        else f'"{one}"'
        if isinstance(one, str)
        else str(one).lower()
        for one in term.values(offer)
    ]
    if len(values) > 1:
        more = f", and {len(values) - 5} more" if len(values) > 5 else ""
        return f"{{{', '.join(values[:5])}{more}}}"
    return values[0] if values else "undefined"


def _classad() -> ModuleType:
    try:
        import classad2
    except ImportError:
        raise MissingExtraError("match", "htcondor") from None
    module: ModuleType = classad2
    return module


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
