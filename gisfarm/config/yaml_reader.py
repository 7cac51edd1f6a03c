"""Turns YAML into a section, with errors that name the file, the line and the key."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from gisfarm.config import values
from gisfarm.config.providers import settings_class, settings_classes
from gisfarm.errors import ConfigError
from gisfarm.frozen import fields, has_fields

_MAX_MERGES = 20
# Aliases can make a small file stand for a huge one.
MAX_VALUES = 100_000

_Section = TypeVar("_Section")
_BETWEEN_TEXTS = r"[,;\n]"
_BETWEEN_WORDS = r"[,;\s]"
# As in PATH, too.
_BETWEEN_PATHS = r"[,;\n]|[: ](?=/|~/)"
_PARSERS = {
    str: str,
    int: values.parse_integer,
    float: values.parse_number,
    bool: values.parse_boolean,
}


class _Node(NamedTuple):
    shape: Literal["scalar", "sequence", "mapping"]
    tag: str
    # A scalar's text, a sequence's items, or a mapping's keys and values in turn.
    value: Any
    line: int
    # Whether a scalar has quotes, or a collection brackets.
    is_marked: bool = False


def parsed(text: str, file: Path) -> list[Any]:
    """Only this loads PyYAML."""
    from gisfarm.config.yaml_parser import parse_yaml

    return parse_yaml(text, file)


def read_section(
    section: type[_Section], text: str, file: Path, rows: list[Any] | None = None
) -> _Section:
    """`rows` are what `parsed` gave for this text, where the caller has kept that."""
    nodes = [_Node(*row) for row in (parsed(text, file) if rows is None else rows)]
    if not nodes or _is_null(nodes[0]):
        return section()
    for node in nodes:
        if node.shape != "scalar":
            node.value[:] = [nodes[number] for number in node.value]
    result: _Section = _Reader(file).read(section, nodes[0], "")
    return result


def _is_null(node: _Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _items(kind: Any, node: _Node) -> Iterator[_Node]:
    """The items of a list, which may have been typed on one line with no brackets."""
    is_list = node.shape == "sequence"
    is_word = get_origin(kind) is Literal or (
        get_origin(kind) is Annotated and get_args(kind)[1].is_word
    )
    separator = _BETWEEN_WORDS if is_word else _BETWEEN_PATHS if kind is Path else _BETWEEN_TEXTS
    for item in node.value if is_list else [node]:
        # Quotes inside a list are the way to keep a separator in a value.
        is_whole = item.shape != "scalar" or (is_list and item.is_marked)
        if is_whole or has_fields(kind):
            yield item
        elif not _is_null(item):
            for text in filter(str.strip, re.split(separator, item.value)):
                yield _Node("scalar", item.tag, text.strip(), item.line)


class _Reader:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._values_read = 0

    def read(self, kind: Any, node: _Node, key: str) -> Any:
        self._count(node, key)
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Union:
            return self.read(arguments[0], node, key)
        if origin is tuple:
            return tuple(self.read(arguments[0], item, key) for item in _items(arguments[0], node))
        if origin is dict:
            return self._mapping(arguments[1], node, key)
        if has_fields(kind):
            return self._section(kind, node, key)
        if node.shape != "scalar":
            raise self._error(node, key, "expected one value, not a list or a mapping")
        try:
            return self._scalar(kind, node.value)
        except ValueError as error:
            raise self._error(node, key, f"{node.value[:80]!r}: {error}") from None

    def _mapping(self, kind: Any, node: _Node, key: str) -> dict[str, Any]:
        in_braces = node.shape == "mapping" and node.is_marked
        found = {}
        for name, (_, value) in self._pairs(node, key).items():
            if in_braces and kind is str and _is_null(value) and not value.value:
                cause = "has no value; inside braces, a value with a comma needs quotes"
                raise self._error(value, f"{key}.{name}", cause)
            found[name] = self.read(kind, value, f"{key}.{name}")
        return found

    def _scalar(self, kind: Any, text: str) -> Any:
        if "\0" in text:
            raise ValueError("holds a NUL character")
        if get_origin(kind) is Annotated:
            return get_args(kind)[1].parse(text)
        if get_origin(kind) is Literal:
            if text.strip().lower() not in get_args(kind):
                raise ValueError(f"expected one of {', '.join(get_args(kind))}")
            return text.strip().lower()
        if kind is Path:
            return self._file.absolute().parent / os.path.expanduser(text)  # noqa: PTH111
        return _PARSERS[kind](text)  # type: ignore[operator]

    def _section(self, section: type, node: _Node, key: str) -> Any:
        settings = {f.name: f for f in fields(section).values() if "help" in f.metadata}
        kinds = get_type_hints(section, include_extras=True)
        shelf = next((f.name for f in fields(section).values() if "by_provider" in f.metadata), "")
        given = {}
        for spelling, (name_node, value) in self._pairs(node, key).items():
            name = spelling.strip().lower().replace("-", "_")
            path = f"{key}.{name}".lstrip(".")
            kind = kinds[name] if name in settings else shelf and settings_class(name)
            if not kind:
                known = [*settings, *(settings_classes() if shelf else ())]
                raise self._error(name_node, path, _unknown_key(name, known))
            if name in given:
                raise self._error(name_node, path, "is given twice")
            if not _is_null(value):
                given[name] = self.read(kind, value, path)
        if shelf:
            given[shelf] = tuple(given.pop(name) for name in list(given) if name not in settings)
        for name, field in settings.items():
            if name not in given and field.default is field.default_factory:
                raise self._error(node, key, f"'{name}' is required")
        try:
            return section(**given)
        except ValueError as error:
            raise self._error(node, key, str(error)) from None

    def _pairs(self, node: _Node, key: str, merges: int = 0) -> dict[str, tuple[_Node, _Node]]:
        self._count(node, key)
        if _is_null(node):
            return {}
        if node.shape != "mapping" or merges > _MAX_MERGES:
            raise self._error(node, key, "expected 'key: value' lines")
        own, merged = {}, {}
        for name, value in zip(node.value[::2], node.value[1::2]):
            if name.shape != "scalar":
                raise self._error(name, key, "expected a plain key")
            if name.tag == "tag:yaml.org,2002:merge":
                for base in value.value[::-1] if value.shape == "sequence" else [value]:
                    merged.update(self._pairs(base, key, merges + 1))
            elif name.value in own:
                raise self._error(name, f"{key}.{name.value}".lstrip("."), "is given twice")
            else:
                own[name.value] = (name, value)
        return {**merged, **own}

    def _count(self, node: _Node, key: str) -> None:
        self._values_read += 1
        if self._values_read > MAX_VALUES:
            raise self._error(node, key, f"more values than the limit of {MAX_VALUES:,}")

    def _error(self, node: _Node, key: str, cause: str) -> ConfigError:
        place = f"{self._file}:{node.line}"
        return ConfigError(f"{place}: {key}: {cause}" if key else f"{place}: {cause}")


def _unknown_key(name: str, known: list[str]) -> str:
    import difflib

    if nearest := difflib.get_close_matches(name, known, n=1):
        return f"unknown key; did you mean '{nearest[0]}'?"
    return f"unknown key; the keys here are {', '.join(known)}"
