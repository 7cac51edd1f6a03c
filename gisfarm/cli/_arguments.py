"""Arguments that several commands share, and kinds of argument that argparse lacks."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_Value = TypeVar("_Value")
NO_DESTINATION = "no destination: give --to, $GISFARM_MONITOR_TO or the setting monitor.to"


def checked(parse: Callable[[str], _Value]) -> Callable[[str], _Value]:
    """An argument's type, whose ValueError is shown to the user."""

    def check(text: str) -> _Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return check


def add_filter(
    parser: argparse.ArgumentParser,
    flag: str,
    *,
    help: str,
    metavar: str | None = None,
    choices: Sequence[str] = (),
) -> None:
    """An option that may be repeated, or hold several values with commas between them."""

    def values(text: str) -> list[str]:
        given = [one.strip().lower() if choices else one.strip() for one in text.split(",")]
        if choices and not set(given) <= set(choices):
            raise argparse.ArgumentTypeError(f"expected some of {', '.join(choices)}")
        return given

    help += f": {', '.join(choices)}" if choices else ""
    parser.add_argument(flag, type=values, action="extend", default=[], metavar=metavar, help=help)


def add_list(parser: argparse.ArgumentParser, name: str, **options: Any) -> None:
    """Add a positional list that takes its words from both sides of any flag: `a=1 --status X b=2`.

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


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to",
        metavar="HOST:PORT",
        help="the receiver; by default $GISFARM_MONITOR_TO, then the setting monitor.to",
    )
    parser.add_argument("--task", metavar="ID", help="the task; by default $GISFARM_TASK_ID")
    parser.add_argument("--job", metavar="ID", help="the job; by default $GISFARM_JOB_ID")
