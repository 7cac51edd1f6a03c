"""Jobs from `bjobs -json` of IBM's LSF 10, which prints only the fields that are asked for."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from sys import intern
from typing import Any

from gisfarm.model import FinishedJob, Job
from gisfarm.providers.lsf import states
from gisfarm.providers.lsf.dates import Calendar
from gisfarm.providers.lsf.listing import Listing
from gisfarm.providers.lsf.output import chunks, megabytes
from gisfarm.runner import Command

FIELDS = (
    "jobid jobindex user user_group proj_name queue stat pend_reason submit_time start_time "
    "finish_time run_time runtimelimit exec_host slots min_req_proc exit_code exit_reason "
    "cpu_used max_mem job_name"
)
_OPENING = re.compile(r'"JOBS": *(\d+),\s*"RECORDS": *\[')
_BETWEEN_RECORDS = re.compile(r"[\s,]*")
_DURATION = re.compile(r"(\d+):(\d\d):(\d\d)|(\d{1,12}(?:\.\d+)?)")
_MAX_RECORD_CHARACTERS = 16 * 1024 * 1024


def read_json_listing(command: Command, calendar: Calendar) -> Listing | None:
    """None where this LSF refuses the command, or answers in any way that is not understood."""
    listing, records = Listing(), 0
    try:
        for record in json_records(chunks(command)):
            records += 1
            try:
                listing.add(parse_record(record, calendar))
            except (ValueError, KeyError, TypeError, AttributeError):
                listing.unreadable.append(str(record.get("JOBID", "?"))[:20])
    except (ValueError, RecursionError):
        return None
    # Having no jobs is an error to some versions.
    if records and (command.exit_code or len(listing.unreadable) == records):
        return None
    return listing


def json_records(text: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Stream the records. Raises ValueError unless there are as many as the opening says."""
    decode = json.JSONDecoder(strict=False).raw_decode
    rest, expected, seen = "", None, 0
    for chunk in text:
        rest += chunk
        if len(rest) > _MAX_RECORD_CHARACTERS + len(chunk):
            raise ValueError("a record does not end")
        position = 0
        if expected is None:
            if not (opening := _OPENING.search(rest)):
                continue
            expected, position = int(opening[1]), opening.end()
        while (gap := _BETWEEN_RECORDS.match(rest, position)) and rest.startswith("{", gap.end()):
            try:
                record, position = decode(rest, gap.end())
            except ValueError:
                break  # The next chunk has the rest of it.
            seen += 1
            yield record
        rest = rest[position:]
    if seen != expected or "".join(rest.split()) != "]}":
        raise ValueError("the list of records is incomplete")


def parse_record(record: dict[str, str], calendar: Calendar) -> Job | FinishedJob:
    get = record.get
    local_id, status = str(int(record["JOBID"])), record["STAT"]
    if index := int(get("JOBINDEX") or 0):
        local_id = f"{local_id}[{index}]"
    user, group, account = _word(get("USER")), _word(get("USER_GROUP")), _word(get("PROJ_NAME"))
    submitted, started = get("SUBMIT_TIME"), get("START_TIME")
    state = states.STATES.get(status, "unknown")
    start_time = wall_seconds = reason = None
    hosts: tuple[str, ...] = ()
    slots = 0
    if status in states.PENDING:
        # Their start time, if any, is an estimate.
        state, reason = states.pending(status, get("PEND_REASON", ""), user, group, account)
    elif started:
        start_time = calendar.instant(started)
        wall_seconds = _seconds(get("RUN_TIME"), 1)
        hosts, slots = states.hosts_and_slots(get("EXEC_HOST", ""))
    job = Job(
        local_id,
        state,
        (intern(record["QUEUE"]),),
        user,
        group,
        account,
        get("JOB_NAME") or None,
        int(get("SLOTS") or slots or get("MIN_REQ_PROC") or 0) or None,
        calendar.instant(submitted) if submitted else None,
        start_time,
        wall_seconds,
        _seconds(get("RUNTIMELIMIT"), 60),
        reason,
        hosts,
    )
    return _finished(job, record, calendar) if status in states.FINISHED else job


def _finished(job: Job, record: dict[str, str], calendar: Calendar) -> FinishedJob:
    status, ended, code = record["STAT"], record.get("FINISH_TIME"), record.get("EXIT_CODE")
    exit_code = 0 if status == "DONE" else int(code) if code else None
    termination = record.get("EXIT_REASON", "").partition(":")[0]
    return FinishedJob(
        job,
        states.outcome_of(status, job, exit_code, termination),
        calendar.instant(ended) if ended else None,
        exit_code,
        cpu_seconds=_seconds(record.get("CPU_USED"), 1),
        used_memory_mb=megabytes(record.get("MAX_MEM", "")),
    )


def _word(text: str | None) -> str | None:
    return intern(text) if text else None


def _seconds(text: str | None, unit_seconds: int) -> int | None:
    """From `01:30:00`, or from a number of units: `16038 second(s)`, `1440.0/host`."""
    duration = _DURATION.match(text) if text else None
    if not duration:
        return None
    if duration[4]:
        return round(float(duration[4]) * unit_seconds)
    return int(duration[1]) * 3600 + int(duration[2]) * 60 + int(duration[3])
