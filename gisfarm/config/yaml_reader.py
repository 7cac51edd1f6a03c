"""Turns YAML into a section, with errors that name the file, the line and the key."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import yaml

from gisfarm.config import values
from gisfarm.config.providers import settings_class, settings_classes
from gisfarm.errors import ConfigError
from gisfarm.frozen import fields, has_fields

MAX_NESTING = 20
# Aliases can make a small file stand for a huge one.
MAX_VALUES = 100_000

_Section = TypeVar("_Section")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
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


def read_section(section: type[_Section], text: str, file: Path) -> _Section:
    # Text pasted from a web page brings these along.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        _check_nesting(text, file)
        root = yaml.compose(text, Loader=_LOADER)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        has_tab = "\t" in "".join(text.split("\n")[line - 1 : line])
        raise ConfigError(
            f"{file}:{line}: not valid YAML: {error.problem}",
            remedy="indent with spaces, not tabs" if has_tab else None,
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{file}:{line}: not a text file: {error.reason}") from None
    if root is None or _is_null(root):
        return section()
    result: _Section = _Reader(file).read(section, root, "")
    return result


def _check_nesting(text: str, file: Path) -> None:
    depth = 0
    for event in yaml.parse(text, Loader=_LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise ConfigError(f"{file}:{line}: nested deeper than the limit of {MAX_NESTING}")


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _items(kind: Any, node: yaml.Node) -> Iterator[yaml.Node]:
    """The items of a list, which may have been typed on one line with no brackets."""
    is_list = isinstance(node, yaml.SequenceNode)
    is_word = get_origin(kind) is Literal or (
        get_origin(kind) is Annotated and get_args(kind)[1].is_word
    )
    separator = _BETWEEN_WORDS if is_word else _BETWEEN_PATHS if kind is Path else _BETWEEN_TEXTS
    for item in node.value if is_list else [node]:
        # Quotes inside a list are the way to keep a separator in a value.
        is_whole = not isinstance(item, yaml.ScalarNode) or (is_list and item.style)
        if is_whole or has_fields(kind):
            yield item
        elif not _is_null(item):
            for text in filter(str.strip, re.split(separator, item.value)):
                yield yaml.ScalarNode(item.tag, text.strip(), item.start_mark)


class _Reader:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._values_read = 0

    def read(self, kind: Any, node: yaml.Node, key: str) -> Any:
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
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(node, key, "expected one value, not a list or a mapping")
        try:
            return self._scalar(kind, node.value)
        except ValueError as error:
            raise self._error(node, key, f"{node.value[:80]!r}: {error}") from None

    def _mapping(self, kind: Any, node: yaml.Node, key: str) -> dict[str, Any]:
        in_braces = isinstance(node, yaml.MappingNode) and node.flow_style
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

    def _section(self, section: type, node: yaml.Node, key: str) -> Any:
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

    def _pairs(
        self, node: yaml.Node, key: str, merges: int = 0
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        self._count(node, key)
        if _is_null(node):
            return {}
        if not isinstance(node, yaml.MappingNode) or merges > MAX_NESTING:
            raise self._error(node, key, "expected 'key: value' lines")
        own, merged = {}, {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise self._error(name, key, "expected a plain key")
            if name.tag == "tag:yaml.org,2002:merge":
                for base in value.value[::-1] if isinstance(value, yaml.SequenceNode) else [value]:
                    merged.update(self._pairs(base, key, merges + 1))
            elif name.value in own:
                raise self._error(name, f"{key}.{name.value}".lstrip("."), "is given twice")
            else:
                own[name.value] = (name, value)
        return {**merged, **own}

    def _count(self, node: yaml.Node, key: str) -> None:
        self._values_read += 1
        if self._values_read > MAX_VALUES:
            raise self._error(node, key, f"more values than the limit of {MAX_VALUES:,}")

    def _error(self, node: yaml.Node, key: str, cause: str) -> ConfigError:
        place = f"{self._file}:{node.start_mark.line + 1}"
        return ConfigError(f"{place}: {key}: {cause}" if key else f"{place}: {cause}")


def _unknown_key(name: str, known: list[str]) -> str:
    import difflib

    if nearest := difflib.get_close_matches(name, known, n=1):
        return f"unknown key; did you mean '{nearest[0]}'?"
    return f"unknown key; the keys here are {', '.join(known)}"
