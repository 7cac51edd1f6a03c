"""The jobs that one `bjobs` printed, and the reader of IBM's `bjobs -json`."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from sys import intern
from typing import Any

from gisfarm.model import FinishedJob, Job
from gisfarm.providers.lsf import values
from gisfarm.providers.lsf.output import chunks, megabytes
from gisfarm.providers.lsf.values import Calendar
from gisfarm.runner import Command

_NO_JOBS = re.compile(r"(?m)^No (?:unfinished )?job found")

BASIC_FIELDS = (
    "jobid jobindex user user_group proj_name queue stat pend_reason submit_time start_time "
    "finish_time run_time runtimelimit exec_host slots min_req_proc exit_code exit_reason "
    "cpu_used max_mem job_name"
)
# Early fix packs refuse gpu_alloc.
FIELDS = f"{BASIC_FIELDS} max_req_proc gpu_alloc"
GPUS_OF_HOST = re.compile(r"([^\s:;]+):(\d+(?:,\d+)*)")
_OPENING = re.compile(r'"JOBS": *(\d+),\s*"RECORDS": *\[')
_BETWEEN_RECORDS = re.compile(r"[\s,]*")
_DURATION = re.compile(r"(\d+):(\d\d):(\d\d)|(\d{1,12}(?:\.\d+)?)")
_MAX_RECORD_CHARACTERS = 16 * 1024 * 1024


@dataclass
class Listing:
    jobs: dict[str, Job] = field(default_factory=dict)
    finished: dict[str, FinishedJob] = field(default_factory=dict)
    # The ids of the records that could not be read; "?" where even the id could not.
    unreadable: list[str] = field(default_factory=list)
    # The text of records that can be read in more than one way, or that share an id.
    ambiguous: dict[str, str] = field(default_factory=dict)
    # How many more records than one have an id.
    repeats: Counter[str] = field(default_factory=Counter)
    # A job that waits for `-n 4,64` has 4 CPUs, and the queue counts 60 more.
    spare_slots: int = 0

    def add(self, entry: Job | FinishedJob) -> None:
        if isinstance(entry, FinishedJob):
            self.finished[entry.job.local_id] = entry
        else:
            self.jobs[entry.local_id] = entry

    def remove(self, local_id: str) -> None:
        self.jobs.pop(local_id, None)
        self.finished.pop(local_id, None)
        self.ambiguous.pop(local_id, None)

    def __contains__(self, local_id: str) -> bool:
        return local_id in self.jobs or local_id in self.finished or local_id in self.ambiguous

    @property
    def slots(self) -> int:
        """Of the unfinished jobs, counted as the queues count them."""
        return sum(job.cpus or 1 for job in self.jobs.values()) + self.spare_slots


def says_no_jobs(command: Command, stdout: str) -> bool:
    """Whether `bjobs` said that there is no job. Its exit code for that differs by site."""
    return bool(_NO_JOBS.match(stdout) or (not stdout.strip() and _NO_JOBS.search(command.stderr)))


def read_json_listing(command: Command, calendar: Calendar) -> Listing | None:
    """None where this LSF refuses the command, or answers in any way that is not understood."""
    listing, records = Listing(), 0
    try:
        for record in json_records(chunks(command)):
            records += 1
            try:
                listing.add(parse_record(record, calendar))
                if (most := record.get("MAX_REQ_PROC")) and most != record.get("MIN_REQ_PROC"):
                    listing.spare_slots += _spare_slots(record)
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
    state = values.STATES.get(status, "unknown")
    start_time = wall_seconds = reason = detail = plan = None
    hosts: tuple[str, ...] = ()
    slots = 0
    if status in values.PENDING:
        state, reason = values.pending(status, get("PEND_REASON", ""), user, group, account)
        detail = values.pending_detail(get("PEND_REASON", ""), reason)
        # Their start time, if any, is an estimate.
        plan = calendar.coming_instant(started) if started and state == "idle" else None
    elif started:
        start_time = calendar.instant(started)
        wall_seconds = _seconds(get("RUN_TIME"), 1)
        hosts, slots = values.hosts_and_slots(get("EXEC_HOST", ""))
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
        None,
        _gpus(allocated) if (allocated := get("GPU_ALLOC")) else None,
        pending_detail=detail,
        planned_start=plan,
    )
    return _finished(job, record, calendar) if status in values.FINISHED else job


def _finished(job: Job, record: dict[str, str], calendar: Calendar) -> FinishedJob:
    status, ended, code = record["STAT"], record.get("FINISH_TIME"), record.get("EXIT_CODE")
    exit_code = 0 if status == "DONE" else int(code) if code else None
    termination = record.get("EXIT_REASON", "").partition(":")[0]
    return FinishedJob(
        job,
        values.outcome_of(status, job, exit_code, termination),
        calendar.instant(ended) if ended else None,
        exit_code,
        cpu_seconds=_seconds(record.get("CPU_USED"), 1),
        used_memory_mb=megabytes(record.get("MAX_MEM", "")),
        gpus=job.gpus,
    )


def _spare_slots(record: dict[str, str]) -> int:
    least, most = record.get("MIN_REQ_PROC", ""), record.get("MAX_REQ_PROC", "")
    has_range = record["STAT"] in values.PENDING and least.isdigit() and most.isdigit()
    return max(0, int(most) - int(least)) if has_range else 0


def _gpus(allocated: str) -> int | None:
    """From `hostA:0,1 hostB:0`. Tasks that share a GPU repeat it."""
    hosts = GPUS_OF_HOST.findall(allocated)
    return len({(host, gpu) for host, gpus in hosts for gpu in gpus.split(",")}) or None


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
