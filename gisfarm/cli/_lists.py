"""Lists of words that flags may interrupt, as in `report a=1 --status X b=2`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any


def add_list(parser: argparse.ArgumentParser, name: str, **options: Any) -> None:
    """Add a positional list that takes its words from both sides of any flag.

    argparse leaves the later ones over, and its intermixed parsing does not reach subcommands.
    """
    parser.add_argument(name, **options)
    convert = options.get("type", str)
    parse = parser.parse_known_args

    def parse_all(
        args: Sequence[str] | None = None, namespace: None = None
    ) -> tuple[argparse.Namespace, list[str]]:
        parsed, rest = parse(args, namespace)
        end = rest.index("--") if "--" in rest else len(rest)
        flags = [word for word in rest[:end] if word.startswith("-") and word != "-"]
        words = [word for word in rest[:end] if word not in flags] + rest[end + 1 :]
        setattr(parsed, name, [*getattr(parsed, name), *map(convert, words)])
        return parsed, flags

    parser.parse_known_args = parse_all  # type: ignore[method-assign,assignment]
