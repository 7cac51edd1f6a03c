"""Frozen dataclasses that are quick to define.

`dataclass` compiles six methods for each class and renders its signature as a docstring. For the
classes that each run defines, that is a tenth of a small farm's run. These share three of the six.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**hints):
        return lambda decorator: decorator


_Class = TypeVar("_Class")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[_Class]) -> type[_Class]:
    """Like `dataclass(frozen=True)`, with all fields shown and compared."""
    kind.__doc__ = kind.__doc__ or f"{kind.__name__}(...)"
    for name, method in (("__repr__", _repr), ("__eq__", _equals), ("__hash__", _hash)):
        setattr(kind, name, method)
    return dataclass(frozen=True, repr=False, eq=False)(kind)


def _values(one: Any) -> dict[str, Any]:
    return {each.name: getattr(one, each.name) for each in fields(one)}


def _repr(one: object) -> str:
    shown = ", ".join(f"{name}={value!r}" for name, value in _values(one).items())
    return f"{type(one).__qualname__}({shown})"


def _equals(one: object, other: object) -> Any:
    return _values(one) == _values(other) if type(one) is type(other) else NotImplemented


def _hash(one: object) -> int:
    return hash(tuple(_values(one).values()))
