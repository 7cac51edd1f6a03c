"""The accounting file of LSF, OpenLava and Volclava."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gisfarm.history.formats.reader import (
    Reader,
    bad_value,
    checked,
    instant,
    megabytes_of_kilobytes,
)
from gisfarm.history.record import JobRecord
from gisfarm.model import Job, Outcome
from gisfarm.providers.lsf import values

_EVENT = re.compile(r'"([A-Z][A-Z_0-9]*)"\s+"[\w.]*"\s+\d')
_FIELD = re.compile(r'"[^"]*(?:""[^"]*)*"|\S+')
_NUMBER = re.compile(r"-?\d{1,15}(?:\.\d*)?")
_STATUS_DONE, _STATUS_EXIT = 0x40, 0x20
# By their numbers in the field exitInfo.
_TERMINATIONS = {
    1: "TERM_PREEMPT",
    2: "TERM_WINDOW",
    5: "TERM_RUNLIMIT",
    6: "TERM_DEADLINE",
    8: "TERM_FORCE_OWNER",
    9: "TERM_FORCE_ADMIN",
    12: "TERM_CPULIMIT",
    14: "TERM_OWNER",
    15: "TERM_ADMIN",
    16: "TERM_MEMLIMIT",
    17: "TERM_EXTERNAL_SIGNAL",
    20: "TERM_SWAP",
}


class LsbAcctReader(Reader):
    title = "lsb.acct"
    description = "lsb.acct"
    lrms_type = "lsf"

    @staticmethod
    def recognises(line: str) -> bool:
        return bool(_EVENT.match(line))

    def read(self, line: str) -> Sequence[JobRecord]:
        if not (event := _EVENT.match(line)):
            raise ValueError('expected an event such as "JOB_FINISH" and its version')
        if event[1] != "JOB_FINISH":
            return ()
        return checked(_record(self.cluster(None), _Fields(line)))


class _Fields:
    """The fields of one line, taken in order. Only texts are quoted."""

    def __init__(self, line: str) -> None:
        self._left: list[str] = _FIELD.findall(line)[::-1]

    def __len__(self) -> int:
        return len(self._left)

    def next_is_text(self) -> bool:
        return bool(self._left) and self._left[-1].startswith('"')

    def skip(self, fields: int) -> None:
        del self._left[-fields:]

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


def _record(cluster: str, fields: _Fields) -> JobRecord:
    fields.skip(2)
    end, number = fields.instant("eventTime"), int(fields.number("jobId"))
    fields.skip(2)
    asked_slots, submit = int(fields.number("numProcessors")), fields.instant("submitTime")
    fields.skip(2)
    start, user, queue = fields.instant("startTime"), fields.text("userName"), fields.text("queue")
    fields.skip(9)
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
    # Only IBM's LSF has timeEvent here, and a reason for the job's end further on.
    if from_ibm := fields.next_is_text():
        fields.skip(1)
    index, used_kb = int(fields.number("idx")), int(fields.number("maxRMem"))
    fields.skip(7)
    reason = int(fields.number("exitInfo")) if from_ibm and fields else 0
    exit_code = _exit_code(wait_status) if start else None
    return JobRecord(
        cluster,
        f"{number}[{index}]" if index > 0 else str(number),
        "accounting",
        submit,
        start,
        end,
        _outcome(status, start, exit_code, reason),
        queue=queue or None,
        user=user or None,
        project=project or None,
        name=name or None,
        cpus=slots or max(asked_slots, 0) or None,
        cpu_seconds=round(sum(cpu_times)) if min(cpu_times) >= 0 else None,
        used_memory_mb=megabytes_of_kilobytes(used_kb) if used_kb > 0 else None,
        exit_code=exit_code,
        hosts=hosts,
    )


def _outcome(status: int, start: int | None, exit_code: int | None, reason: int) -> Outcome:
    if not status & (_STATUS_DONE | _STATUS_EXIT):
        return "unknown"
    word = "DONE" if status & _STATUS_DONE else "EXIT"
    job = Job("", "unknown", (), start_time=start)
    return values.outcome_of(word, job, exit_code, _TERMINATIONS.get(reason))


def _exit_code(wait_status: int) -> int:
    """As a shell gives it: 128 plus the signal, for a job that one killed."""
    signal = wait_status & 0x7F
    return 128 + signal if signal else wait_status >> 8 & 0xFF
