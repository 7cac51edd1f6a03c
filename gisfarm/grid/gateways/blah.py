"""BLAH's accounting log, as CREAM and HTCondor-CE write it: a file a day, a line a job."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any, BinaryIO

from gisfarm.errors import InputError
from gisfarm.gateway_helper.record import HALF_WRITTEN, Record, field, job_number
from gisfarm.grid.files import open_regular
from gisfarm.grid.gateways.source import Source
from gisfarm.textfiles import decode

MAX_LINE_BYTES = 64 * 1024
# A line is written this soon after its job is submitted, and a run sees the job this soon after.
MARGIN_SECONDS = 3600
_DAY_SECONDS = 86400
_TAIL_BYTES = 256
# A subject may itself hold quotes, which BLAH does not escape.
_FIELD = re.compile(r'"(\w+)=(.*?)"(?=\s*"\w+=|\s*\Z)')


def read_records(source: Source) -> Iterator[Record]:
    submitted = {job.submit_time // MARGIN_SECONDS for job in source.jobs if job.submit_time}
    days = {(at + step) * MARGIN_SECONDS // _DAY_SECONDS for at in submitted for step in (-1, 0, 1)}
    dates = {time.strftime("-%Y%m%d", time.gmtime(day * _DAY_SECONDS)) for day in days}
    wanted = {source.path.name + date for date in ("", *dates)}
    for path in sorted(entry.path for entry in source.entries() if entry.name in wanted):
        with source.noting_faults(path):
            log = source.kept[path] = _up_to_date(source, path)
            source.faults += [f"{path}:{fault}" for fault in log["faults"]]
            if log["offset"] < log["size"]:
                source.faults.append(f"{path}:{log['lines'] + 1}: {HALF_WRITTEN}")
            yield from (Record(*row) for row in log["records"])


def _up_to_date(source: Source, path: str) -> dict[str, Any]:
    """What the log says of present jobs. Only lines that are new since the last run are read."""
    status = source.inspect(path)
    log: dict[str, Any] | None = source.before.get(path)
    if not log or log["inode"] != status.st_ino or source.job_numbers.intersection(log["dropped"]):
        log = _unread(status)
    if [log["size"], log["changed"]] != [status.st_size, status.st_ctime_ns]:
        with open_regular(path, status.st_uid) as file:
            if _tail(file, log["offset"]) != log["tail"] or status.st_size == log["size"]:
                log = _unread(status)
            log = {**log, **_read_on(file, log), "changed": status.st_ctime_ns}
    recent = time.time() - MARGIN_SECONDS
    records, dropped = [], list(log["dropped"])
    for row in log["records"]:
        if job_number(row[0]) in source.job_numbers or row[1] > recent:
            records.append(row)
        else:
            dropped.append(job_number(row[0]))
    return {**log, "records": records, "dropped": dropped}


def _unread(status: os.stat_result) -> dict[str, Any]:
    position = {"inode": status.st_ino, "size": 0, "changed": 0, "offset": 0, "lines": 0}
    return {**position, "tail": "", "records": [], "dropped": [], "faults": []}


def _tail(file: BinaryIO, offset: int) -> str:
    """The bytes before `offset`, which show whether a log has only grown."""
    start = file.seek(max(0, offset - _TAIL_BYTES))
    return file.read(offset - start).hex()


def _read_on(file: BinaryIO, log: dict[str, Any]) -> dict[str, Any]:
    records, faults = list(log["records"]), list(log["faults"])
    offset, lines, is_too_long = file.seek(log["offset"]), log["lines"], False
    while line := file.readline(MAX_LINE_BYTES):
        if not line.endswith(b"\n"):
            is_too_long = True
            continue
        offset, lines = file.tell(), lines + 1
        try:
            if is_too_long:
                raise InputError(f"longer than the limit of {MAX_LINE_BYTES:,} bytes")
            if text := decode(line).strip():
                records.append(list(_parse(text)))
        except InputError as error:
            faults.append(f"{lines}: {error}")
        is_too_long = False
    position = {"size": file.tell(), "offset": offset, "lines": lines, "tail": _tail(file, offset)}
    return {**position, "records": records, "faults": faults}


def _parse(line: str) -> Record:
    # Of several FQANs the first counts.
    values = {key.lower(): field(value) for key, value in reversed(_FIELD.findall(line))}
    local_id = values.get("lrmsid")
    if not local_id or not line.endswith('"') or line.lower().count('"timestamp=') > 1:
        raise InputError(f"{HALF_WRITTEN}, or has no lrmsID")
    try:
        logged = datetime.fromisoformat(values.get("timestamp") or "")
    except ValueError:
        raise InputError("has no timestamp like 2027-03-10 08:00:00") from None
    return Record(
        local_id.rpartition("/")[2],
        int(logged.replace(tzinfo=logged.tzinfo or timezone.utc).timestamp()),
        values.get("localuser"),
        values.get("jobid") or values.get("clientid"),
        values.get("userdn"),
        fqan=values.get("userfqan"),
    )
