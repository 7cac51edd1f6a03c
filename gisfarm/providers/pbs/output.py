"""Cuts text and XML output into the records of the server, queues, nodes and jobs.

A job's own text must not pass for a record. XML and wide text escape what owners write. Wrapped
text prints their newlines raw, so there a record must show that it is not part of a value.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from html import unescape
from itertools import chain
from typing import NamedTuple

from gisfarm.runner import Command
from gisfarm.runner.base import CUT_OFF

Attributes = dict[str, str]
Records = dict[str, Attributes]

# The line of pbs.conf.
PBS_HOME = re.compile(r"^PBS_HOME=[\"']?(/[^\"'\r\n]*)", re.M)
# qstat breaks long values with this, even in the middle of a word.
WRAP = "\n\t"

_ATTRIBUTE = re.compile(r"\n +(\S+) = ?(.*)")
# Not an XML parser: Torque prints control characters raw, and one job must not spoil the rest.
_ELEMENT = re.compile(r"<([\w.]+)>([^<]*)</")
_XML_END = re.compile(r"(?:<\?xml[^>]*>\s*)?<Data\s*(?:/>|>\s*</Data>)|</Data>")

_PLAIN_NAMES = (
    "Job_Name|Job_Owner|job_state|queue|Account_Name|ctime|mtime|depend|exec_host|exec_gpus"
    "|Hold_Types|stime|start_time|obittime|comp_time|history_timestamp|substate|egroup|comment"
    "|Exit_status|exit_status|project|array_index|array_state_count"
)
_RESOURCES = {
    "resources_used": "walltime|cput|mem",
    "Resource_List": "walltime|ncpus|nodes|procs|ngpus|mem",
    "estimated": "start_time",
}
_RESOURCE_NAMES = "|".join(rf"{group}\.(?:{names})" for group, names in _RESOURCES.items())
# Picking out the few attributes that matter is much faster than reading them all.
_TEXT_ATTRIBUTE = re.compile(rf"\n    ({_PLAIN_NAMES}|{_RESOURCE_NAMES}) = (.*)")
_XML_ATTRIBUTE = re.compile(rf"<(Job_Id|{_PLAIN_NAMES})>([^<]*)</")
_XML_RESOURCE = {group: re.compile(f"<({names})>([^<]*)<") for group, names in _RESOURCES.items()}

_HEADING = "Job Id: "
_OWNER = "\n    Job_Owner = "
_ENVIRONMENT = "\n    Variable_List = "
# The server adds this variable after the owner's.
_LAST_VARIABLE = "PBS_O_HOST="
_AFTER_ENVIRONMENT = re.compile(
    r"\n    (?:project|etime|[Ss]ubmit_(?:[Hh]ost|args|arguments)|fault_tolerant) = "
)
# The lines that open every record. They come before any in which an owner can put a newline.
_OPENING = re.compile(
    r".*(?:\n\t.*|\n    (?:Job_Name|Job_Owner|resources_used\.\S+|job_state) = .*)*"
    r"(?P<queue>\n    queue = .*)?"
)
# qstat wraps a value within this many characters, counting raw newlines like any others. The
# opening of a real record is longer, so no value can hold one in a single piece.
_WRAP_COLUMNS = 79
# qstat leaves commas, escapes and the spelling of control characters out of its count.
_UNCOUNTED = re.compile(r"[,\\]|\^.")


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
        # A terminal (`ssh -t`) adds carriage returns.
        text = (chunk if is_xml else chunk.replace("\r", "") for chunk in chain([first], chunks))
        rest = yield from command.pieces(text, lambda read: read.split(terminator))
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


class JobRecords(NamedTuple):
    is_xml: bool
    # Each job's id and attributes. A record that cannot be trusted has no attributes.
    records: Iterator[tuple[str, Attributes]]


def read_job_records(command: Command) -> JobRecords:
    is_xml, pieces = split_output(command, "Job")
    return JobRecords(is_xml, _xml_jobs(pieces) if is_xml else _text_jobs(pieces))


def _xml_jobs(pieces: Iterable[str]) -> Iterator[tuple[str, Attributes]]:
    for piece in pieces:
        *unclosed, xml = piece.split("<Job>")[1:] or [""]
        for broken in unclosed:
            yield xml_elements(broken).get("Job_Id", ""), {}
        attributes = dict(reversed(_XML_ATTRIBUTE.findall(xml)))
        for group in _RESOURCES:
            start = xml.find(f"<{group}>")
            if start >= 0:
                end = xml.find(f"</{group}>", start)
                for name, value in _XML_RESOURCE[group].findall(xml, start, end):
                    attributes[f"{group}.{name}"] = value
        if "&" in xml or "\n" in xml:
            attributes = {name: xml_text(value) for name, value in attributes.items()}
        yield attributes.pop("Job_Id", ""), attributes


def _text_jobs(paragraphs: Iterable[str]) -> Iterator[tuple[str, Attributes]]:
    record: list[str] = []
    trusted = in_environment = wrapped = False
    for paragraph in paragraphs:
        text = paragraph.lstrip("\n")
        if not text:
            continue
        # A search for one character is many times faster, and wide text seldom has a tab.
        wrapped = wrapped or ("\t" in text and WRAP in text)
        opens, is_sound = (False, False) if in_environment else _judge_start(text, wrapped)
        if opens or not record:
            if record:
                yield _text_job(record, trusted)
            record, trusted = [], is_sound
        record.append(text)
        in_environment = _leaves_environment_open(text, in_environment)
    if record:
        yield _text_job(record, trusted)


def _judge_start(text: str, wrapped: bool) -> tuple[bool, bool]:
    """Whether a paragraph starts a record, and whether to believe that record."""
    # A record whose heading is damaged is reported, not merged into the one before.
    has_heading = text.startswith(_HEADING)
    if not wrapped:
        return True, has_heading
    opening = _OPENING.match(text)
    if not opening or not (has_heading or _OWNER in opening[0]):
        return False, False
    unbroken = _UNCOUNTED.sub("", f"\n\n{opening[0]}").split(WRAP)
    return max(map(len, unbroken)) > _WRAP_COLUMNS, has_heading and bool(opening["queue"])


def _leaves_environment_open(text: str, was_open: bool) -> bool:
    start = 0 if was_open else text.find(_ENVIRONMENT)
    if start < 0 or text.rfind(_LAST_VARIABLE, start) >= 0:
        return False
    return not _AFTER_ENVIRONMENT.search(text, start)


def _text_job(paragraphs: list[str], trusted: bool) -> tuple[str, Attributes]:
    text = "\n\n".join(paragraphs)
    start = text.find(_ENVIRONMENT)
    if start >= 0:
        end = max(start + 1, text.rfind(_LAST_VARIABLE, start))
        tail = text[end:]
        if "\\" in tail:
            # Torque has variables after that one, and marks their newlines with a backslash.
            tail = tail.replace(WRAP, "").replace("\\\n", "")
        text = f"{text[:start]}\n-{tail}"
    if "\t" in text:
        text = text.replace(WRAP, "")
    job_id = text.partition("\n")[0][len(_HEADING) :].strip()
    # The first of a name wins: identity, state and queue come before any free text.
    return job_id, dict(reversed(_TEXT_ATTRIBUTE.findall(text))) if trusted else {}
