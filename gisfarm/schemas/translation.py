"""Translates a bundled template into Python that makes its entries, with no text in between.

It knows what the farm's templates use: `if`, `for` and `include` between whole lines, and simple
expressions. A template with anything else is left to Jinja2, which also does the parsing here.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import CodeType

import jinja2
from jinja2 import nodes

from gisfarm.schemas.template_files import BUNDLED, read_template
from gisfarm.schemas.values import FILTERS, name_and_pattern

_VALUE = "\0"
_COMPARISONS = {"eq": "==", "ne": "!=", "in": "in"}
_FUNCTIONS = {"length": "len", "string": "str", **{name: name for name in FILTERS}}


class _UnknownError(Exception):
    pass


def translate(name: str) -> tuple[CodeType, list[str]] | None:
    """Code that defines `render(context)`, and the names of the templates that it is made of."""
    translator = _Translator()
    try:
        body = ["entries = []", *translator.template(name), "return entries"]
        source = "\n".join(["def render(context):", *_indented(body)])
        return compile(source, name, "exec"), translator.templates
    except (_UnknownError, jinja2.TemplateError, SyntaxError, ValueError):
        return None


class _Translator:
    def __init__(self) -> None:
        self.templates: list[str] = []
        self._loop_variables: list[str] = []

    def template(self, name: str) -> Iterator[str]:
        if name in self.templates or not (BUNDLED / name).is_file():
            raise _UnknownError
        self.templates.append(name)
        parser = jinja2.Environment(keep_trailing_newline=True)
        return self._statements(parser.parse(read_template(BUNDLED / name)).body)

    def _statements(self, body: Iterable[nodes.Node]) -> Iterator[str]:
        for node in body:
            if isinstance(node, nodes.Output):
                yield from self._lines(node)
            elif isinstance(node, nodes.If) and not node.elif_:
                yield f"if {self._expression(node.test)}:"
                yield from _indented(self._statements(node.body))
                yield "else:"
                yield from _indented(self._statements(node.else_))
            elif isinstance(node, nodes.For) and not (node.test or node.else_ or node.recursive):
                yield from self._loop(node)
            elif isinstance(node, nodes.Include) and node.with_context:
                yield from self.template(_constant(node.template))
            else:
                raise _UnknownError

    def _loop(self, node: nodes.For) -> Iterator[str]:
        if not isinstance(node.target, nodes.Name) or node.target.name in self._loop_variables:
            raise _UnknownError
        yield f"for each_{node.target.name} in {self._expression(node.iter)}:"
        self._loop_variables.append(node.target.name)
        yield from _indented(self._statements(node.body))
        self._loop_variables.pop()

    def _lines(self, output: nodes.Output) -> Iterator[str]:
        text = "".join(
            node.data if isinstance(node, nodes.TemplateData) else _VALUE for node in output.nodes
        )
        values = (self._expression(n) for n in output.nodes if type(n) is not nodes.TemplateData)
        *lines, unfinished = text.split("\n")
        if unfinished:
            raise _UnknownError
        for line in lines:
            filling = [next(values) for _ in range(line.count(_VALUE))]
            if found := name_and_pattern(line):
                yield _line(*found, filling)

    def _expression(self, node: nodes.Node) -> str:  # noqa: C901
        of = self._expression
        if isinstance(node, nodes.Name):
            is_of_loop = node.name in self._loop_variables
            return f"each_{node.name}" if is_of_loop else f"context[{node.name!r}]"
        if isinstance(node, nodes.Const):
            return repr(node.value)
        if isinstance(node, nodes.Tuple):
            return f"({''.join(f'{of(item)}, ' for item in node.items)})"
        if isinstance(node, nodes.Getattr):
            return f"{of(node.node)}.{node.attr}"
        if isinstance(node, nodes.Getitem):
            return f"{of(node.node)}[{of(node.arg)}]"
        if isinstance(node, nodes.Call):
            return f"{of(node.node)}({self._arguments(node)})"
        if isinstance(node, nodes.Filter) and node.node:
            return self._filtered(of(node.node), node)
        if isinstance(node, nodes.Test) and node.name == "none":
            return f"({of(node.node)} is None)"
        if isinstance(node, nodes.Not):
            return f"(not {of(node.node)})"
        if isinstance(node, (nodes.And, nodes.Or, nodes.Mul)):
            return f"({of(node.left)} {node.operator} {of(node.right)})"
        if isinstance(node, nodes.Compare) and all(one.op in _COMPARISONS for one in node.ops):
            rest = "".join(f" {_COMPARISONS[one.op]} {of(one.expr)}" for one in node.ops)
            return f"({of(node.expr)}{rest})"
        if isinstance(node, nodes.CondExpr) and node.expr2:
            return f"({of(node.expr1)} if {of(node.test)} else {of(node.expr2)})"
        raise _UnknownError

    def _filtered(self, value: str, node: nodes.Filter) -> str:
        if node.name in _FUNCTIONS:
            return f"{_FUNCTIONS[node.name]}({value}, {self._arguments(node)})"
        if node.name == "map" and [one.key for one in node.kwargs] == ["attribute"]:
            return f"(one.{_constant(node.kwargs[0].value)} for one in {value} or ())"
        raise _UnknownError

    def _arguments(self, node: nodes.Call | nodes.Filter) -> str:
        if node.dyn_args or node.dyn_kwargs:
            raise _UnknownError
        named = (f"{one.key}={self._expression(one.value)}" for one in node.kwargs)
        return ", ".join([*map(self._expression, node.args), *named])


def _line(name: str, pattern: str, values: list[str]) -> str:
    first, *texts = map(repr, pattern.split(_VALUE))
    parts = ", ".join([first, *(f"{value}, {text}" for value, text in zip(values, texts))])
    if name == "dn":
        return f"entries.append(Entry(dn_of([{parts}]), attributes := {{}}))"
    value = values[0] if pattern == _VALUE else f"joined([{parts}])" if values else first
    return f"add_value(attributes, {name!r}, {value})"


def _constant(node: nodes.Node) -> str:
    if not (isinstance(node, nodes.Const) and isinstance(node.value, str)):
        raise _UnknownError
    return node.value


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]
