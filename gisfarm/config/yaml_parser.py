"""Parses YAML into a flat table of its nodes, which can be kept as JSON."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from gisfarm.errors import ConfigError

MAX_NESTING = 20

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse_yaml(text: str, file: Path) -> list[Any]:
    """A row for each node, the root first. A collection's value is the numbers of its parts."""
    # Text pasted from a web page brings these along.
    root = _compose(text.replace("\N{NO-BREAK SPACE}", " "), file)
    nodes, numbers, rows = [root] if root else [], {root: 0}, []
    for node in nodes:
        if node.id == "scalar":
            value, is_marked = node.value, node.style
        else:
            parts = node.value if node.id == "sequence" else list(chain(*node.value))
            # An alias is the very node that it names, and gets no second row.
            for part in parts:
                if numbers.setdefault(part, len(nodes)) == len(nodes):
                    nodes.append(part)
            value, is_marked = [numbers[part] for part in parts], node.flow_style
        rows.append([node.id, node.tag, value, node.start_mark.line + 1, bool(is_marked)])
    return rows


def _compose(text: str, file: Path) -> Any:
    try:
        _check_nesting(text, file)
        return yaml.compose(text, Loader=_LOADER)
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


def _check_nesting(text: str, file: Path) -> None:
    depth = 0
    for event in yaml.parse(text, Loader=_LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise ConfigError(f"{file}:{line}: nested deeper than the limit of {MAX_NESTING}")
