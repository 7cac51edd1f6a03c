"""The accounting file of LSF, OpenLava and Volclava."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from gisfarm.history.formats.reader import Reader, as_tasks, checked
from gisfarm.history.formats.values import MAX_NAMES, bad_value, instant, megabytes_of_kilobytes
from gisfarm.history.record import JobRecord
from gisfarm.model import Job, Outcome
from gisfarm.providers.lsf import values

_EVENT = re.compile(r'"([A-Z][A-Z_0-9]*)"\s+"[\w.]*"\s+\d')
_FIELD = re.compile(r'"[^"]*(?:""[^"]*)*"|\S+')
_NUMBER = re.compile(r"-?\d{1,15}(?:\.\d*)?")
_STATUS_DONE, _STATUS_EXIT = 0x40, 0x20
# In the order of their numbers in the field exitInfo, from 1.
_TERMINATIONS = (
    *("PREEMPT", "WINDOW", "LOAD", "OTHER", "RUNLIMIT", "DEADLINE", "PROCESSLIMIT", "FORCE_OWNER"),
    *("FORCE_ADMIN", "REQUEUE_OWNER", "REQUEUE_ADMIN", "CPULIMIT", "CHKPNT", "OWNER", "ADMIN"),
    *("MEMLIMIT", "EXTERNAL_SIGNAL", "RMS", "ZOMBIE", "SWAP", "THREADLIMIT", "SLURM"),
    *("BUCKET_KILL", "CTRL_PID", "CWD_NOTEXIST", "REMOVE_HUNG_JOB", "ORPHAN_SYSTEM"),
    *("PRE_EXEC_FAIL", "DATA", "MC_RECALL", "RC_RECLAIM", "CSM_ALLOC", "KUBE", "RC"),
)
_RESERVATION = re.compile(r"rusage\s*\[([^\]\[]*)\]", re.IGNORECASE)
# A list in brackets has an amount for each phase of the job.
_MEMORY = re.compile(r"(?:^|[:,\s])mem\s*=\s*(\([^()]*\)|[^:,/\s]+)(?:/(\w+))?", re.IGNORECASE)
_AMOUNT = re.compile(r"(\d{1,12}(?:\.\d*)?)([KMGT]?)", re.IGNORECASE)
_MEGABYTES = {"K": 2**-10, "": 1, "M": 1, "G": 2**10, "T": 2**20}


class LsbAcctReader(Reader):
    title = "lsb.acct"
    description = "lsb.acct"
    lrms_type = "lsf"

    @staticmethod
    def recognises(line: str) -> bool:
        return bool(_EVENT.match(line))

    def read(self, line: str) -> Iterable[JobRecord]:
        if not (event := _EVENT.match(line)):
            raise ValueError('expected an event such as "JOB_FINISH" and its version')
        if event[1] != "JOB_FINISH":
            return ()
        record, later = _record(self.cluster(None), _Fields(line))
        (job,) = checked(record._replace(requested_memory_mb=self._memory(record, later.request)))
        return as_tasks(job, _task_ids(job.local_id, later.tasks)) if later.is_shared else (job,)

    def _memory(self, job: JobRecord, request: str) -> int | None:
        """What `rusage[mem=...]` reserves in all. Of alternatives, it is not known which held."""
        reservations = _RESERVATION.findall(request)
        if len(reservations) != 1 or "||" in reservations[0] or "{" in request:
            return None
        if not (memory := _MEMORY.search(reservations[0])):
            return None
        amounts = _AMOUNT.findall(memory[1])
        if not all(unit for _, unit in amounts):
            self.origin.note(
                "warning: lsb.acct reserves memory without a unit, which is read as MB; "
                "that is wrong if LSF_UNIT_FOR_LIMITS is a larger unit"
            )
        each = max((float(size) * _MEGABYTES[unit.upper()] for size, unit in amounts), default=0)
        times = {"job": 1, "task": job.cpus}.get((memory[2] or "").lower(), len(job.hosts))
        return math.ceil(each * (times or 1)) or None


@dataclass
class _LaterFields:
    """What stands at the end of a line, where each release of IBM's LSF has added fields."""

    request: str
    reason: int = 0
    run_limit: int | None = None
    run_seconds: int | None = None
    # Tasks that were killed while they were pending share one line.
    is_shared: bool = False
    tasks: list[range] = field(default_factory=list)


class _Fields:
    """The fields of one line, taken in order. Only texts are quoted."""

    def __init__(self, line: str) -> None:
        self._left: list[str] = _FIELD.findall(line)[::-1]

    def __len__(self) -> int:
        return len(self._left)

    def next_is_text(self) -> bool:
        return bool(self._left) and self._left[-1].startswith('"')

    def skip(self, fields: int) -> None:
        del self._left[max(len(self._left) - fields, 0) :]

    def skip_kinds(self, kinds: str) -> None:
        """Pass over fields that must each be a text (`t`) or a number (`n`)."""
        for kind in kinds:
            if self._take("its end").startswith('"') != (kind == "t"):
                raise ValueError("a field is not of the expected kind")

    def skip_groups(self, name: str, size: int) -> None:
        self.skip(size * int(self.number(f"the number of {name}")))

    def text(self, name: str) -> str:
        field = self._take(name)
        if len(field) < 2 or not field[0] == field[-1] == '"':
            raise bad_value(name, field, "a text in quotes")
        return field[1:-1].replace('""', '"')

    def texts(self, name: str) -> list[str]:
        return [self.text(name) for _ in range(int(self.number(f"the number of {name}")))]

    def number(self, name: str) -> float:
        if not _NUMBER.fullmatch(field := self._take(name)):
            raise bad_value(name, field, "a number")
        return float(field)

    def instant(self, name: str) -> int | None:
        return instant(name, self._take(name))

    def _take(self, name: str) -> str:
        if not self._left:
            raise ValueError(f"the line ends before {name}")
        return self._left.pop()


def _record(cluster: str, fields: _Fields) -> tuple[JobRecord, _LaterFields]:
    fields.skip(2)
    end, number = fields.instant("eventTime"), int(fields.number("jobId"))
    fields.skip(2)
    asked_slots, submit = int(fields.number("numProcessors")), fields.instant("submitTime")
    fields.skip(2)
    start, user, queue = fields.instant("startTime"), fields.text("userName"), fields.text("queue")
    later = _LaterFields(fields.text("resReq"))
    fields.skip(8)
    fields.texts("askedHosts")
    hosts, slots = values.hosts_and_slots(":".join(fields.texts("execHosts")))
    status = int(fields.number("jStatus"))
    fields.skip(1)
    name = fields.text("jobName")
    fields.skip(1)
    cpu_times = fields.number("ru_utime"), fields.number("ru_stime")
    fields.skip(18)
    project, wait_status = fields.text("projectName"), int(fields.number("exitStatus"))
    fields.skip(2)
    # Only IBM's LSF has timeEvent here, and the later fields.
    if from_ibm := fields.next_is_text():
        fields.skip(1)
    index, used_kb = int(fields.number("idx")), int(fields.number("maxRMem"))
    fields.skip(7)
    if from_ibm and fields:
        later.reason = int(fields.number("exitInfo"))
        # The line of an older release ends, or differs, at some point.
        with suppress(ValueError):
            _read_later_fields(fields, later)
    later.is_shared = index < 0 or (index == 0 and bool(later.tasks))
    exit_code = _exit_code(wait_status) if start else None
    record = JobRecord(
        cluster,
        f"{number}[{index}]" if index > 0 else str(number),
        "accounting",
        submit,
        start,
        end,
        _outcome(status, start, exit_code, later.reason),
        queue=queue or None,
        user=user or None,
        project=project or None,
        name=name or None,
        cpus=slots or max(asked_slots, 0) or None,
        wall_seconds=later.run_seconds if start else None,
        time_limit_seconds=later.run_limit,
        cpu_seconds=round(sum(cpu_times)) if min(cpu_times) >= 0 else None,
        used_memory_mb=megabytes_of_kilobytes(used_kb) if used_kb > 0 else None,
        exit_code=exit_code,
        hosts=hosts,
    )
    return record, later


def _read_later_fields(fields: _Fields, later: _LaterFields) -> None:
    """The order is that of real files of LSF 9.1 and 10.1, which have runLimit before options3."""
    fields.skip_kinds("tnttttnttntntt")
    fields.skip_groups("submitEXT", 2)
    for _ in range(int(fields.number("numHostRusage"))):
        fields.skip(5)
        fields.skip_groups("hostRusage", 2)
    run_limit = int(fields.number("runLimit"))
    fields.skip_kinds("nn")
    later.request = fields.text("effectiveResReq") or later.request
    later.run_limit = run_limit if run_limit > 0 else None
    fields.skip_kinds("tntnntnnt")
    later.run_seconds = max(int(fields.number("runTime")), 0) or None
    fields.skip_kinds("t")
    fields.skip_groups("networkAlloc", 2)
    fields.skip_kinds("tnnnnn")
    fields.skip_groups("allocSlots", 1)
    fields.skip_kinds("n")
    ranges = [
        [int(fields.number("indexRange")) for _ in range(3)]
        for _ in range(int(fields.number("indexRangeCnt")))
    ]
    later.tasks = [range(first, last + 1, max(step, 1)) for first, last, step in ranges]


def _task_ids(array_id: str, ranges: list[range]) -> list[str]:
    if not ranges or not all(ranges):
        raise ValueError(f"stands for tasks of the array {array_id}, but their list cannot be read")
    if (tasks := sum(map(len, ranges))) > MAX_NAMES:
        raise ValueError(f"stands for {tasks:,} tasks, which is past the limit of {MAX_NAMES:,}")
    return [f"{array_id}[{index}]" for indexes in ranges for index in indexes]


def _outcome(status: int, start: int | None, exit_code: int | None, reason: int) -> Outcome:
    if not status & (_STATUS_DONE | _STATUS_EXIT):
        return "unknown"
    word = "DONE" if status & _STATUS_DONE else "EXIT"
    job = Job("", "unknown", (), start_time=start)
    termination = f"TERM_{''.join(_TERMINATIONS[reason - 1 : reason])}" if reason > 0 else None
    return values.outcome_of(word, job, exit_code, termination)


def _exit_code(wait_status: int) -> int:
    """As a shell gives it: 128 plus the signal, for a job that one killed."""
    signal = wait_status & 0x7F
    return 128 + signal if signal else wait_status >> 8 & 0xFF
