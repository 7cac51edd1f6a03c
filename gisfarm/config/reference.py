"""Describes every setting, for `gisfarm init` and for the reference page."""

from __future__ import annotations

import dataclasses
import json
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from gisfarm.config.providers import settings_classes
from gisfarm.config.settings import Settings

_KIND_NAMES = {str: "text", int: "integer", float: "number", bool: "true or false", Path: "path"}
_HEADING = """\
# Settings of gisfarm. All are optional: remove the # before one to set it.
# The value shown is the default, or an example where the description tells the default.
# Check this file with `gisfarm doctor`.
"""


class Setting(NamedTuple):
    name: str
    help: str
    kind: str
    # Both as YAML; empty where there is none.
    default: str
    example: str
    # For a section, or a list or a mapping of sections.
    shape: Literal["value", "section", "list", "mapping"]
    children: tuple[Any, ...]


def describe(section: type = Settings) -> tuple[Setting, ...]:
    kinds = get_type_hints(section, include_extras=True)
    settings = []
    for field in dataclasses.fields(section):
        if "help" in field.metadata:
            settings.append(_describe(field, kinds[field.name]))
        elif "by_provider" in field.metadata:
            settings += [
                Setting(name, f"For the {name} provider.", "", "", "", "section", describe(kind))
                for name, kind in settings_classes().items()
            ]
    return tuple(settings)


def commented_yaml(values: Mapping[str, Any]) -> str:
    """A configuration file in which `values` are set and all else is commented out."""
    return _HEADING + "".join(f"{line}\n" for line in _yaml_lines(describe(), values, 0))


def _describe(field: dataclasses.Field[Any], kind: Any) -> Setting:
    if get_origin(kind) is Union:
        kind = get_args(kind)[0]
    shape: Any = {tuple: "list", dict: "mapping"}.get(get_origin(kind), "section")
    inner = {"list": get_args(kind)[:1], "mapping": get_args(kind)[1:]}.get(shape, (kind,))[0]
    is_section = isinstance(inner, type) and dataclasses.is_dataclass(inner)
    has_default = field.default not in (None, (), "", dataclasses.MISSING)
    return Setting(
        field.name,
        field.metadata["help"],
        "" if is_section else _kind_name(kind),
        _as_yaml(field.default) if has_default else "",
        field.metadata["example"],
        shape if is_section else "value",
        describe(inner) if is_section else (),
    )


def _kind_name(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return str(arguments[1].name)
    if origin is Literal:
        return " | ".join(arguments)
    if origin is tuple:
        return f"list of {_kind_name(arguments[0])}"
    if origin is dict:
        return f"mapping to {_kind_name(arguments[1])}"
    return _KIND_NAMES[kind]


def _as_yaml(value: object) -> str:
    if isinstance(value, (tuple, list)):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_as_yaml(k)}: {_as_yaml(v)}" for k, v in value.items() if v is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, (str, Path)):
        text = str(value)
        is_plain = text.translate(str.maketrans("", "", "._/-")).isalnum() and text[0] != "-"
        return text if is_plain and text.lower() != "null" else json.dumps(text, ensure_ascii=False)
    return json.dumps(value)


def _yaml_lines(
    settings: tuple[Setting, ...], values: Mapping[str, Any] | None, depth: int
) -> Iterator[str]:
    """`values` is None inside a list or a mapping that is commented out as a whole."""
    indent = "  " * depth
    for setting in settings:
        if depth == 0:
            yield ""
        for line in textwrap.wrap(setting.help, 96 - len(indent)):
            yield f"{indent}## {line}"
        given = (values or {}).get(setting.name)
        is_live = given is not None or (values is not None and setting.shape == "section")
        key = f"{indent}{'' if is_live else '#'}{setting.name}:"
        if setting.shape == "value":
            yield f"{key} {_as_yaml(given) if is_live else setting.default or setting.example}"
        elif setting.shape == "section":
            yield key
            yield from _yaml_lines(setting.children, (given or {}) if is_live else None, depth + 1)
        elif setting.shape == "mapping" and given:
            yield key
            yield from (f"{indent}  {_as_yaml(name)}: {_as_yaml(given[name])}" for name in given)
            yield f"{indent}  #NAME:"
            yield from _yaml_lines(setting.children, None, depth + 2)
        else:
            yield key
            item = "-" if setting.shape == "list" else "NAME:"
            yield f"{indent}  {'' if is_live else '#'}{item}"
            yield from _yaml_lines(setting.children, given[0] if given else None, depth + 2)
