"""Dataclasses that are quick to define.

Importing `dataclasses`, and the methods that it compiles for each class, would add 45% to the
instructions of a run with 1,000 jobs. These classes share their methods, and describe themselves to
`dataclasses` and `inspect` only when those ask. That is slow, so a run uses the `replace` here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

_Class = TypeVar("_Class")

MISSING: Any = object()


class Field:
    name: str
    type: Any

    def __init__(
        self,
        *,
        default: Any = MISSING,
        default_factory: Callable[[], Any] = MISSING,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self.default, self.default_factory, self.metadata = default, default_factory, metadata or {}

    def standard(self) -> Any:
        import dataclasses

        names = ("default", "default_factory", "metadata")
        given = {name: value for name in names if (value := getattr(self, name)) is not MISSING}
        return dataclasses.field(**given)

    def __get__(self, instance: object, owner: object) -> Any:
        """So that a plugin's `dataclass` takes a `gisfarm.setting` for a field of its own."""
        return self.standard()


# Type checkers know the standard ones, and check the arguments of `replace` against the fields.
if TYPE_CHECKING:
    from dataclasses import field as field
    from dataclasses import replace as replace

    from typing_extensions import dataclass_transform
else:
    field = Field

    def replace(one, /, **changes):
        return type(one)(**{**_values(one), **changes})

    def dataclass_transform(**hints):
        return lambda decorator: decorator


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[_Class]) -> type[_Class]:
    """Like `dataclass(frozen=True)`."""
    return _define(kind, __hash__=_hash, __setattr__=_set, __delattr__=_refuse)


@dataclass_transform(field_specifiers=(field,))
def mutable(kind: type[_Class]) -> type[_Class]:
    """Like `dataclass`."""
    return _define(kind, __hash__=None)


def has_fields(kind: object) -> bool:
    """Whether this is a class of this module's making, or a standard dataclass."""
    return isinstance(kind, type) and (
        hasattr(kind, "_own_fields") or hasattr(kind, "__dataclass_fields__")
    )


def fields(kind: Any) -> Mapping[str, Field]:
    """By name, those of such a class."""
    found: Mapping[str, Field] = (
        kind._own_fields if "_own_fields" in vars(kind) else kind.__dataclass_fields__
    )
    return found


def _define(kind: type[_Class], **members: Any) -> type[_Class]:
    found: dict[str, Field] = {}
    for base in reversed(kind.__mro__):
        found.update(vars(base).get("_own_fields", {}))
    for name, annotation in getattr(kind, "__annotations__", {}).items():
        # Python 3.9 gives a class with no annotations those of its base.
        if name in vars(kind) or name not in found:
            given = vars(kind).get(name, MISSING)
            one = found[name] = given if isinstance(given, Field) else Field(default=given)
            one.name, one.type = name, annotation
            if one.default is not MISSING:
                setattr(kind, name, one.default)
            elif one is given:
                delattr(kind, name)
    members.update(_own_fields=found, __match_args__=tuple(found), **_SHARED)
    for name, member in members.items():
        setattr(kind, name, member)
    return kind


def _init(self: Any, /, *by_place: Any, **given: Any) -> None:
    own = self._own_fields
    values = dict(zip(own, by_place), **given)
    if len(values) < len(by_place) + len(given) or not values.keys() <= own.keys():
        _check_arguments(self, by_place, given)
    for name, one in own.items():
        if (value := values.get(name, one.default)) is MISSING:
            if one.default_factory is MISSING:
                _check_arguments(self, by_place, given)
            value = one.default_factory()
        object.__setattr__(self, name, value)
    if hasattr(self, "__post_init__"):
        self.__post_init__()


def _check_arguments(one: Any, by_place: tuple[Any, ...], given: dict[str, Any]) -> None:
    """Raise TypeError, in Python's own words."""
    _standard_twin(one.__class__)(*by_place, **given)


def _values(one: Any) -> dict[str, Any]:
    return {name: getattr(one, name) for name in fields(type(one))}


def _repr(one: object) -> str:
    shown = ", ".join(f"{name}={value!r}" for name, value in _values(one).items())
    return f"{type(one).__qualname__}({shown})"


def _equals(one: object, other: object) -> Any:
    return _values(one) == _values(other) if type(one) is type(other) else NotImplemented


def _hash(one: object) -> int:
    return hash(tuple(_values(one).values()))


def _refuse(one: object, name: str) -> None:
    from dataclasses import FrozenInstanceError

    raise FrozenInstanceError(f"cannot assign to field {name!r}")


def _set(one: Any, name: str, value: object) -> None:
    """As with a standard dataclass, a plain subclass may have attributes of its own."""
    if name in one._own_fields or "_own_fields" in vars(type(one)):
        _refuse(one, name)
    object.__setattr__(one, name, value)


@cache
def _standard_twin(kind: Any) -> type:
    import dataclasses

    described = [(one.name, one.type, one.standard()) for one in kind._own_fields.values()]
    return dataclasses.make_dataclass(kind.__name__, described, frozen=kind.__setattr__ is _set)


class _OfTwin:
    """A class attribute that is that of the standard dataclass with the same fields."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: Any) -> Any:
        return getattr(_standard_twin(owner), self._name)


class _Signature:
    def __get__(self, instance: object, owner: Any) -> Any:
        import inspect

        # None leaves it to `inspect`, where a subclass has an `__init__` of its own.
        return inspect.signature(_standard_twin(owner)) if owner.__init__ is _init else None


_SHARED = {
    "__init__": _init,
    "__repr__": _repr,
    "__eq__": _equals,
    "__replace__": replace,
    "__dataclass_fields__": _OfTwin("__dataclass_fields__"),
    "__dataclass_params__": _OfTwin("__dataclass_params__"),
    "__signature__": _Signature(),
}
