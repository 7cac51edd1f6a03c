"""The XML of qstat: queue instances, jobs, and the details that only `qstat -j` has.

It is not always well-formed, since an owner's control characters and bytes are passed through, and
an XML parser would lose all jobs to one. But text never holds a `<`, so patterns are safe.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple, Optional

from gisfarm.providers.gridengine.values import IN_UTC, unescape, whole
from gisfarm.runner import Command, Runner
from gisfarm.runner.base import CUT_OFF

# -ext adds the project but drops the times, which -pri brings back.
LISTING = ("qstat", "-xml", "-f", "-u", "*", "-s", "prs", "-r", "-ext", "-pri", "-explain", "aAcE")
DEFERRED = ("qstat", "-xml", "-u", "*", "-s", "ha")
DETAILS = ("qstat", "-xml", "-j")
DETAIL = re.compile(r"<(JB_(?:job_number|ar|submission_time|group|account))>([^<]*)</")

# The qmaster compares each job with each id. From here on, it is quicker to ask for all.
_MOST_IDS = 5000
_JOB_FIELD = re.compile(
    r"<(JB_(?:job_number|name|owner|project|submission_time)|JAT_start_time|state|slots|tasks)>"
    r"([^<]*)"
)
_INSTANCE_FIELD = re.compile(r"<(\w+)>([^<]*)</")
_REMAINDER = re.compile(r'<resource name="([^"]*)" type="[ghq][clLf]">([^<]*)')
_REQUEST = re.compile(r'<hard_request name="([^"]*)"[^>]*>([^<]*)')
_ENVIRONMENT = re.compile(r'<(requested|granted)_pe name="([^"]*)">([^<]*)')
# The element of waiting jobs has the name of the root, so one end tag proves nothing.
_LISTING_END = re.compile(r"(</job_info>|<job_info ?/>)\s*</job_info>\s*\Z")
DETAILS_END = re.compile(r"</(detailed_job_info|unknown_jobs)>\s*\Z")


class Requests(NamedTuple):
    """What a job must have. Most jobs share one of a few of these."""

    queues: tuple[str, ...]
    resources: tuple[tuple[str, str], ...]
    parallel_environment: Optional[str]
    granted_slots: Optional[int]
    awaits_jobs: bool


class Instance(NamedTuple):
    """A queue on one host."""

    queue: str
    host: str
    # qstat's letters.
    state: str
    slots: int
    used: int
    # By advance reservations that are active, whether their jobs use them or not.
    reserved: int
    messages: tuple[str, ...]
    # What is left of each consumable.
    remainders: dict[str, str]


class Row(NamedTuple):
    """A job's part in one queue instance, or waiting tasks of a job that are in one state."""

    instance: Optional[Instance]
    fields: dict[str, str]
    requests: Requests


def read_listing(command: Command) -> Iterator[Instance | Row]:
    """Each instance comes before its jobs."""
    instance = None
    for piece in _pieces(command, "</job_list>", _LISTING_END):
        before, is_job, job = piece.partition("<job_list")
        if "Queue-List>" in before:
            for text in before.split("<Queue-List>")[1:]:
                yield (instance := _instance(command, text))
            if before.rfind("</Queue-List>") > before.rfind("<Queue-List>"):
                instance = None
        if is_job:
            head, _, tail = job.rpartition("</full_job_name>")
            yield Row(instance, dict(_JOB_FIELD.findall(head or tail)), _requests(tail))


def read_details(runner: Runner, numbers: Iterable[str]) -> dict[str, dict[str, str]]:
    """By job number. A job that has ended meanwhile is left out."""
    if not (wanted := list(dict.fromkeys(numbers))):
        return {}
    command = runner.start([*DETAILS, ",".join(wanted) if len(wanted) <= _MOST_IDS else "*"])
    pieces = _pieces(command, "<JB_job_number>", DETAILS_END)
    return {piece[: piece.find("<")]: dict(DETAIL.findall(piece)) for piece in pieces}


def start_listing(runner: Runner, consumables: Iterable[str]) -> Command:
    return runner.start([*LISTING, "-F", ",".join(consumables)], IN_UTC)


def _pieces(command: Command, separator: str, end: re.Pattern[str]) -> Iterator[str]:
    rest = yield from command.pieces(command.chunks(), lambda text: text.split(separator))
    command.check()
    if not end.search(rest[-200:]):
        raise command.failure(CUT_OFF)
    yield rest


def _instance(command: Command, text: str) -> Instance:
    found = _INSTANCE_FIELD.findall(text)
    fields = dict(found)
    queue, _, host = fields.get("name", "").partition("@")
    slots, used = whole(fields.get("slots_total")), whole(fields.get("slots_used"))
    if not (queue and host) or slots is None or used is None:
        raise command.failure(CUT_OFF)
    told = (" ".join(unescape(value).split()) for key, value in found if is_message(key))
    return Instance(
        queue,
        host,
        fields.get("state", ""),
        slots,
        used,
        whole(fields.get("slots_resv")) or 0,
        tuple(filter(None, told)),
        dict(_REMAINDER.findall(text)),
    )


def is_message(tag: str) -> bool:
    return tag in ("message", "load_alarm_reason", "suspend_alarm_reason")


@lru_cache(maxsize=4096)
def _requests(text: str) -> Requests:
    environments = {kind: (name, slots) for kind, name, slots in _ENVIRONMENT.findall(text)}
    return Requests(
        tuple(map(unescape, re.findall(r"<hard_req_queue>([^<]*)", text))),
        tuple((name, unescape(value)) for name, value in _REQUEST.findall(text)),
        unescape(environments["requested"][0]) if "requested" in environments else None,
        whole(environments["granted"][1]) if "granted" in environments else None,
        "predecessor_jobs>" in text,
    )
