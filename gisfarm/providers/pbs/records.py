"""Cuts text and XML output into records, and reads those of the server, queues and nodes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from html import unescape
from itertools import chain
from typing import NamedTuple

from gisfarm.runner import Command
from gisfarm.runner.base import MAX_TEXT_CHARACTERS

Attributes = dict[str, str]
Records = dict[str, Attributes]

# qstat breaks long values with this, even in the middle of a word.
WRAP = "\n\t"
CUT_OFF = "printed output that is cut off or in an unknown shape"

_ATTRIBUTE = re.compile(r"\n +(\S+) = ?(.*)")
# Not an XML parser: Torque prints control characters raw, and one job must not spoil the rest.
_ELEMENT = re.compile(r"<([\w.]+)>([^<]*)</")
_XML_END = re.compile(r"(?:<\?xml[^>]*>\s*)?<Data\s*(?:/>|>\s*</Data>)|</Data>")


class Pieces(NamedTuple):
    """Output as it comes: the XML elements of one kind, or the paragraphs of text."""

    is_xml: bool
    pieces: Iterator[str]


def split_output(command: Command, element: str) -> Pieces:
    """The iterator fails at its end unless the command succeeded and finished its last piece."""
    chunks = command.chunks()
    first = next((chunk for chunk in chunks if chunk.strip()), "").lstrip()
    is_xml = first.startswith("<")
    terminator = f"</{element}>" if is_xml else "\n\n"

    def pieces() -> Iterator[str]:
        rest = ""
        for chunk in chain([first], chunks):
            # A terminal (`ssh -t`) adds carriage returns.
            rest += chunk if is_xml else chunk.replace("\r", "")
            *complete, rest = rest.split(terminator)
            yield from complete
            if len(rest) > MAX_TEXT_CHARACTERS:
                raise command.failure("printed a record of more than 64 MB")
        command.check()
        rest = rest.strip()
        if not (_XML_END.fullmatch(rest) if is_xml else not rest):
            raise command.failure(CUT_OFF)

    return Pieces(is_xml, pieces())


def xml_text(escaped: str) -> str:
    return unescape(escaped.strip())


def xml_elements(xml: str) -> Attributes:
    return {name: xml_text(value) for name, value in _ELEMENT.findall(xml)}


def read_server(command: Command) -> tuple[str, Attributes]:
    """The name and attributes of the server, from `qstat -Bf`."""
    servers = _text_records(command, split_output(command, "Server"), "Server: ", "server_state")
    if not servers:
        raise command.failure("printed nothing")
    return next(iter(servers.items()))


def read_queues(command: Command) -> Records:
    """From `qstat -Qf`."""
    return _text_records(
        command, split_output(command, "Queue"), "Queue: ", "queue_type|total_jobs"
    )


def read_nodes(command: Command) -> Records:
    """From `pbsnodes -av`, `-a` or `-x`."""
    output = split_output(command, "Node")
    if not output.is_xml:
        return _text_records(command, output, "", "state")
    nodes = list(map(xml_elements, output.pieces))
    if not all("name" in node and "state" in node for node in nodes):
        raise command.failure(CUT_OFF)
    return {node.pop("name"): node for node in nodes}


def _text_records(command: Command, output: Pieces, heading: str, required: str) -> Records:
    records: Records = {}
    attributes: Attributes = {}
    for piece in filter(str.strip, output.pieces):
        text = piece.lstrip("\n").replace(WRAP, "")
        start = re.match(rf"{heading}(\S+) *\n", text)
        pairs = _ATTRIBUTE.findall("\n" + text)
        if start and any(re.fullmatch(required, name) for name, _ in pairs):
            attributes = records[start[1]] = {}
        elif "comment" not in attributes and "note" not in attributes:
            # Only these hold free text, which may have blank lines.
            raise command.failure(CUT_OFF, text)
        for name, value in pairs:
            # A limit with several entries repeats its line.
            earlier = f"{attributes[name]}," if name in attributes else ""
            attributes[name] = earlier + value.strip()
    return records


def is_true(value: str | None) -> bool:
    return (value or "").lower() == "true"


def items_of(value: str | None) -> list[str]:
    """The items of a comma-separated list."""
    return [item for item in map(str.strip, (value or "").split(",")) if item]
