"""Reads the job listing as a stream, without letting a job's own text pass for a record.

XML and wide text escape what owners write. Wrapped text prints their newlines raw, so there a
record must show that it is not part of a value.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gisfarm.providers.pbs.records import (
    WRAP,
    Attributes,
    split_output,
    xml_elements,
    xml_text,
)
from gisfarm.runner import Command

_PLAIN_NAMES = (
    "Job_Name|Job_Owner|job_state|queue|Account_Name|ctime|mtime|depend|exec_host|exec_gpus"
    "|Hold_Types|stime|start_time|obittime|comp_time|history_timestamp|substate|egroup|comment"
    "|Exit_status|exit_status|project|array_index|array_state_count"
)
_RESOURCES = {
    "resources_used": "walltime|cput|mem",
    "Resource_List": "walltime|ncpus|nodes|procs|ngpus|mem",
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


class JobRecords(NamedTuple):
    is_xml: bool
    # Each job's id and attributes. A record that cannot be trusted has no attributes.
    records: Iterator[tuple[str, Attributes]]


def read_job_records(command: Command) -> JobRecords:
    is_xml, pieces = split_output(command, "Job")
    return JobRecords(is_xml, _xml_records(pieces) if is_xml else _text_records(pieces))


def _xml_records(pieces: Iterable[str]) -> Iterator[tuple[str, Attributes]]:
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


def _text_records(paragraphs: Iterable[str]) -> Iterator[tuple[str, Attributes]]:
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
                yield _parse(record, trusted)
            record, trusted = [], is_sound
        record.append(text)
        in_environment = _leaves_environment_open(text, in_environment)
    if record:
        yield _parse(record, trusted)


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


def _parse(paragraphs: list[str], trusted: bool) -> tuple[str, Attributes]:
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
