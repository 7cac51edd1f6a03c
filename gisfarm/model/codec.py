"""The model's values as JSON.

The annotations say how to read each field back, so a new field needs no line here. One that the
JSON lacks takes its default; a named tuple, which is stored as a list, grows at its end only.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Union, get_args, get_origin

from gisfarm.frozen import fields, has_fields

_Decoder = Callable[[Any], Any]


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), check_circular=False, default=plain).encode()


def plain(value: Any) -> Any:
    """A dataclass as a dict, or a set as a list."""
    if isinstance(value, frozenset):
        return list(value)
    return {name: getattr(value, name) for name in fields(type(value))}


def decode_column(kind: type, field: str, values: list[Any]) -> list[Any]:
    """Many values of one field."""
    decoder = _field_decoders(kind)[field]
    return values if decoder is _unchanged else list(map(decoder, values))


def decode(kind: type, stored: dict[str, Any] | list[Any], /, **decoded: Any) -> Any:
    """Make a dataclass from a JSON object, or a named tuple from a list.

    `decoded` are fields that the caller has read by itself.
    """
    decoders = _field_decoders(kind)
    for name, value in stored.items() if isinstance(stored, dict) else zip(decoders, stored):
        if name in decoders and name not in decoded:
            decoded[name] = decoders[name](value)
    return kind(**decoded)


@cache
def _field_decoders(kind: type) -> dict[str, _Decoder]:
    decoders = {}
    for base in reversed(kind.__mro__):
        for name, annotation in getattr(base, "__annotations__", {}).items():
            hint = getattr(annotation, "__forward_arg__", annotation)
            decoders[name] = _decoder_in(base.__module__, hint)
    return decoders


@cache
def _decoder_in(module: str, hint: Any) -> _Decoder:
    if isinstance(hint, str):
        # Not `get_type_hints`: Python 3.9 cannot evaluate `X | None`.
        hint = eval(hint.replace(" | None", ""), vars(sys.modules[module]))
    return _decoder(hint)


def _decoder(hint: Any) -> _Decoder:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Union:
        return _decoder(arguments[0])
    if origin in (frozenset, list, Sequence) or (origin is tuple and arguments[-1] is Ellipsis):
        each, make = _decoder(arguments[0]), tuple if origin is Sequence else origin
        if each is _unchanged:
            return lambda value: None if value is None else make(value)
        return lambda value: None if value is None else make(map(each, value))
    if origin is tuple:
        parts = list(map(_decoder, arguments))
        return lambda value: value and tuple(part(one) for part, one in zip(parts, value))
    if has_fields(hint) or hasattr(hint, "_fields"):
        if hasattr(hint, "_fields") and set(_field_decoders(hint).values()) == {_unchanged}:
            # The quick way, for what each of 100,000 jobs may hold.
            return lambda value: value and hint(*value[: len(hint._fields)])
        return lambda value: value and decode(hint, value)
    return _unchanged


def _unchanged(value: Any) -> Any:
    return value
