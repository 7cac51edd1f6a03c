"""Jobs from `bjobs -UF`, which every version has, or from its wrapped form, `bjobs -l`."""

from __future__ import annotations

import re
from sys import intern
from typing import NamedTuple, Optional

from gisfarm.model import FinishedJob, Job
from gisfarm.providers.lsf import values
from gisfarm.providers.lsf.jobs import Listing, says_no_jobs
from gisfarm.providers.lsf.output import RULE, megabytes, pieces, without_waiting
from gisfarm.providers.lsf.values import Calendar
from gisfarm.runner import Command
from gisfarm.runner.base import CUT_OFF

JOB_ID = re.compile(r"\s*Job (?:Id )?<(\d{1,18}(?:\[\d{1,18}\])?)>")
SUBMITTED = ": Submitted from host <"
# Every record ends in this table, which no text of the owner's is part of.
TRAILER = "\n SCHEDULING PARAMETERS:"
_WHOLE_TRAILER = re.compile(r"\n load_?[Ss]top .*\n(?:.*\n)* *\Z")

_NAME = r"([^<>\s]+)"
_HEADER = re.compile(
    rf"(?:, ?Job Name ?<(.*?)>)?, ?User ?<{_NAME}>(?:, ?User Group ?<{_NAME}>)?"
    rf", ?Project ?<(.*?)>(,.*?)??, ?Status ?<([A-Z]+)>, ?Queue ?<{_NAME}>",
    re.DOTALL,
)
_GROUP = re.compile(rf"User Group ?<{_NAME}>")
_COMMAND = re.compile(r"Command(?:\(Spooled\))? ?<(.*?)>(?:, ?[A-Z][\w ]{0,30}<|\s*\Z)", re.DOTALL)
_REQUESTED = re.compile(r", (\d{1,9})(?:-\d+)? (?:Task\(s\)|Processors Requested)[,;]")
_RANGE = re.compile(r", (\d{1,9})-(\d{1,9}) (?:Task\(s\)|Processors Requested)")
_EVENT = r"\n(\w{3} \w{3} [ \d]\d [\d:]{8}(?: \d{4})?): +"
_STARTED = re.compile(
    rf"{_EVENT}(?:\[\d+\],? +)?[\w -]{{0,30}}?(?:[Ss]tarted|[Dd]ispatched) [^<\n]{{0,40}}"
    r"(<[^,;\n]*>)(?:, Allocated (\d{1,9}) )?"
)
_ENDED = re.compile(rf"{_EVENT}(?:Done successfully|Exited|Completed <)(.*)")
_EXIT_CODE = re.compile(r" (?:with exit code (\d{1,9})|by signal (\d{1,3}))")
_CPU_TIME = re.compile(r"CPU time used is (\d{1,12})")
_TERMINATION = re.compile(r"TERM_[A-Z_]+")
_RUN_LIMIT = re.compile(r"RUNLIMIT *\n(?: *[\d.]+ min(?: of \S+)?)?? +(\d{1,12}\.\d+) min(?!.*min)")
_MAX_MEMORY = re.compile(r"\n MAX MEM: ([^;\n]*)")
_REASONS = "\n PENDING REASONS:"
_BLANK_LINE = re.compile(r"\n *\n")


class Header(NamedTuple):
    status: str
    queue: str
    user: str
    name: Optional[str] = None
    group: Optional[str] = None
    account: Optional[str] = None


class AmbiguousRecordError(ValueError):
    """The owner's text imitates LSF's labels, so the record alone cannot tell them apart."""


def read_long_listing(command: Command, calendar: Calendar) -> Listing:
    listing, wrapped = Listing(), "-l" in command.argv
    records = pieces(command, RULE)
    record = without_waiting(next(records))
    is_alone = True
    for following in records:
        _add(listing, unwrap(record) if wrapped else record, calendar)
        record, is_alone = following, False
    if is_alone and says_no_jobs(command, record):
        return listing
    command.check()
    if is_alone and not record.strip():
        raise command.failure("printed nothing, not even that there are no jobs")
    if TRAILER not in record or not _WHOLE_TRAILER.search(record, record.rindex(TRAILER)):
        raise command.failure(CUT_OFF)
    _add(listing, unwrap(record) if wrapped else record, calendar)
    return listing


def unwrap(record: str) -> str:
    """Join the lines of `bjobs -l`, which break inside words. The indent is a date's width."""
    shows_year = re.search(rf" \d{{4}}{SUBMITTED}", record)
    return record.replace("\n" + " " * (26 if shows_year else 21), "")


def _add(listing: Listing, record: str, calendar: Calendar) -> None:
    start = JOB_ID.match(record)
    if not start:
        listing.unreadable.append("?")
        return
    local_id = start[1]
    if local_id in listing:
        listing.remove(local_id)
        listing.repeats[local_id] += 1
        listing.ambiguous[local_id] = ""
        return
    try:
        header = parse_header(record, start.end())
        listing.add(parse_record(local_id, record, header, calendar))
        if header.status in values.PENDING and (asked := _RANGE.search(record)):
            listing.spare_slots += max(0, int(asked[2]) - int(asked[1]))
    except AmbiguousRecordError:
        listing.ambiguous[local_id] = record
    except ValueError:
        listing.unreadable.append(local_id)


def parse_header(record: str, after_id: int) -> Header:
    text = record[after_id : record.rindex("\n", 0, record.rindex(SUBMITTED))]
    labels = text.replace(" <", "<")
    if labels.count("Status<") > 1 or labels.count("Project<") > 1:
        raise AmbiguousRecordError
    header = _HEADER.match(text)
    if not header:
        raise ValueError("no user, status or queue")
    name, user, group, account, others, status, queue = header.groups()
    if name is None and (command := _COMMAND.search(text, header.end())):
        name = command[1]
    if others and (user_group := _GROUP.search(others)):
        group = user_group[1]
    return Header(status, intern(queue), intern(user), name, group, intern(account) or None)


def parse_record(
    local_id: str, record: str, header: Header, calendar: Calendar
) -> Job | FinishedJob:
    """Read what follows the header. Raises ValueError.

    The submit time and the reasons are searched from the end, as the owner's text comes earlier.
    """
    status, queue, user, name, group, account = header
    submitted = record.rindex(SUBMITTED)
    submit_time = calendar.instant(record[record.rindex("\n", 0, submitted) + 1 : submitted])
    events = record.index("\n", submitted)
    trailer = record.rindex(TRAILER, events)
    state = values.STATES.get(status, "unknown")
    start_time = wall_seconds = reason = detail = None
    hosts: tuple[str, ...] = ()

    if status not in values.PENDING and (started := _STARTED.search(record, events, trailer)):
        start_time = calendar.instant(started[1])
        wall_seconds = max(0, calendar.now - start_time)
        hosts, cpus = values.hosts_and_slots(started[2])
        cpus = int(started[3] or cpus)
    else:
        requested = _REQUESTED.search(record, submitted, events)
        cpus = int(requested[1]) if requested else 1
    if status in values.PENDING and (at := record.rfind(_REASONS, events, trailer)) >= 0:
        reasons = _BLANK_LINE.split(record[at + len(_REASONS) : trailer], maxsplit=1)[0]
        state, reason = values.pending(status, reasons, user, group, account)
        detail = values.pending_detail(reasons, reason)

    limit = _RUN_LIMIT.search(record, events, trailer)
    job = Job(
        local_id,
        state,
        (queue,),
        user,
        group,
        account,
        name,
        cpus,
        submit_time,
        start_time,
        wall_seconds,
        round(float(limit[1]) * 60) if limit else None,
        reason,
        hosts,
        pending_detail=detail,
    )
    if status in values.FINISHED:
        return _finished(job, status, record[events:trailer], calendar)
    return job


def _finished(job: Job, status: str, events: str, calendar: Calendar) -> FinishedJob:
    endings = _ENDED.findall(events)
    end_time = calendar.instant(endings[0][0]) if endings else None
    ran = None if end_time is None or job.start_time is None else max(0, end_time - job.start_time)
    job = job._replace(wall_seconds=ran)
    words = " ".join(text for _, text in endings)
    exit_code = 0 if status == "DONE" else None
    if code := _EXIT_CODE.match(words):
        exit_code = int(code[1]) if code[1] else 128 + int(code[2])
    termination = _TERMINATION.search(words)
    cpu_time = _CPU_TIME.search(words)
    memory = _MAX_MEMORY.search(events)
    return FinishedJob(
        job,
        values.outcome_of(status, job, exit_code, termination[0] if termination else None),
        end_time,
        exit_code,
        cpu_seconds=int(cpu_time[1]) if cpu_time else None,
        used_memory_mb=megabytes(memory[1]) if memory else None,
    )
