"""Finds the messages in a file: as `mosquitto_sub -v` prints them, or bare payloads."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Optional, Union

from gisfarm.events.payloads import MAX_PAYLOAD_SIZE
from gisfarm.history.logfiles import numbered_lines

_OPENING = re.compile(r"""(?:[^"'{}][^{]*)?\{""")
# After a time stamp, if any: an event's topic, which may hold blanks, or any other.
_TOPIC = re.compile(
    r"""(?:\d[\dTZ:.+-]*\s+){0,2}
    ((?:[^"'{\[]{0,500}/)?jobs_(?:runjob|exc_begin|exc_end)|[\w$.-]*/[^\s"'{,;]*)(?:\s+|$)""",
    re.VERBOSE | re.IGNORECASE,
)


class Message(NamedTuple):
    # Where it came from, for complaints.
    place: str
    topic: Optional[str]
    payload: Union[str, bytes]


def messages_in(path: Path) -> Iterator[Message]:
    """Raises InputError where the file cannot be read any further."""
    name = "standard input" if str(path) == "-" else path
    for number, text in _joined(numbered_lines(path)):
        if topic := _TOPIC.match(text):
            yield Message(f"{name}:{number}", topic[1], text[topic.end() :])
        else:
            yield Message(f"{name}:{number}", None, text)


def _joined(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Lines less the comments, with a payload that is indented over several lines made one."""
    parts: list[str] = []
    first = depth = size = 0
    for number, line in lines:
        # The brackets are those of a list of payloads, as `jq --slurp` prints it.
        if line.startswith(("#", "```")) or (not parts and line in ("[", "]")):
            continue
        # A payload that was cut off must not swallow the next one.
        if parts and (_OPENING.match(line) or size > MAX_PAYLOAD_SIZE):
            yield first, " ".join(parts)
            parts = []
        if not parts:
            first, depth, size = number, 0, 0
        parts.append(line)
        size += len(line)
        depth += line.endswith("{") - line.startswith("}")
        if depth <= 0:
            yield first, " ".join(parts).removesuffix(",")
            parts = []
    if parts:
        yield first, " ".join(parts)
