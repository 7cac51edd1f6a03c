"""How the commands that read other people's files check their arguments and word their messages."""

from __future__ import annotations

import argparse
from collections.abc import Collection
from typing import Callable, TypeVar

from gisfarm.cli import _listing

_Value = TypeVar("_Value")


def checked(parse: Callable[[str], _Value]) -> Callable[[str], _Value]:
    """An argument's type, whose ValueError is shown to the user."""

    def check(text: str) -> _Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return check


def warn(message: str) -> None:
    _listing.warn(_listing.shown(message))


def counted(number: int, noun: str = "job") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def named_clusters(names: Collection[str]) -> str:
    return ", ".join(sorted(names)) if len(names) <= 5 else counted(len(names), "cluster")
