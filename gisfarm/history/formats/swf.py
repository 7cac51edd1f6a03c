"""The Standard Workload Format 2.2 of the Parallel Workloads Archive, both ways."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from gisfarm.history.formats.reader import Origin, Reader, checked
from gisfarm.history.formats.values import instant, megabytes_of_kilobytes
from gisfarm.history.record import JobRecord
from gisfarm.model import Outcome

UNKNOWN = -1
_LARGEST = 10**12
_FIELDS = 18

_OUTCOMES: dict[int, Outcome] = {0: "failed", 1: "completed", 5: "cancelled"}
_STATUSES: dict[Outcome, int] = {"completed": 1, "cancelled": 5, "unknown": UNKNOWN}
# Parts of a job that was checkpointed. Another line sums them up.
_PARTIAL_RUNS = (2, 3, 4)
_TELLING_LINE = re.compile(
    r'(?:"?-?\d[\d.]*"?[\s,;]+){17}"?-?\d|"?;\s*(?:Version|UnixStartTime|MaxJobs)\s*:',
    re.IGNORECASE,
)
_NAMING = re.compile(r"(\d{1,9})\s+(\S+)")


class SwfJob(NamedTuple):
    """One job. Times are seconds from the start of the log; memory is KB for each processor."""

    number: int
    submit: int
    wait: int
    run: int
    processors: int
    cpu_seconds_each: int
    used_kb_each: int
    requested_processors: int
    requested_seconds: int
    requested_kb_each: int
    status: int
    user: int
    group: int
    executable: int
    queue: int
    partition: int
    preceding_job: int
    think_seconds: int


def parse_job(line: str) -> SwfJob:
    """Read a line that is neither blank nor a comment. Raises ValueError."""
    words = _fields(line)
    if len(words) < _FIELDS:
        raise ValueError(f"expected {_FIELDS} numbers, found {len(words)} fields")
    if len(words) >= 2 * _FIELDS and _TELLING_LINE.match(" ".join(words[_FIELDS:])):
        raise ValueError(f"found {len(words)} fields, which may be those of several jobs")
    # Simulators add columns of their own.
    del words[_FIELDS:]
    try:
        job = SwfJob._make(map(int, words))
    except ValueError:
        job = SwfJob._make(map(_truncated, words))
    if max(job) > _LARGEST or min(job) < -_LARGEST:
        raise ValueError(f"{max(job, key=abs)} is too large")
    return job


def is_header(line: str) -> bool:
    return line.startswith((";", '";'))


def parse_header(line: str) -> tuple[str, str]:
    """The label, in lower case, and the value of a comment such as `; MaxJobs: 12`."""
    label, _, value = line.strip('\t ",;').partition(":")
    return label.strip().lower(), value.strip()


def _fields(line: str) -> list[str]:
    """Blanks part them, unless a spreadsheet has saved the trace."""
    if "," in line or ";" in line or '"' in line:
        for separator in ";", "\t", " ", ",":
            words = line.replace('"', "").split(separator if separator != " " else None)
            if len(words) >= _FIELDS and not (separator == " " and words[0].endswith(",")):
                return words
    return line.split()


def _truncated(word: str) -> int:
    if "," in word:
        # Before three digits, a comma may also part thousands.
        word = re.sub(r",(?!\d{3}$)", ".", word)
    try:
        if math.isfinite(number := float(word)):
            return int(number)
    except ValueError:
        pass
    raise ValueError(f"{word[:40]!r} is not a number")


class SwfReader(Reader):
    title = "Standard Workload Format"
    description = "the Standard Workload Format"
    record_mark = re.compile(r"(?:-?\d+[\s,;]+){4}")

    def __init__(self, path: Path, origin: Origin) -> None:
        super().__init__(path, origin)
        self._first_instant = 0
        self._is_noted = False
        self._names: dict[tuple[str, int], str] = {}

    @staticmethod
    def recognises(line: str) -> bool:
        return bool(_TELLING_LINE.match(line))

    def read(self, line: str) -> Sequence[JobRecord]:
        if is_header(line):
            self._read_header(*parse_header(line))
            return ()
        job = parse_job(line)
        if job.submit < 0:
            raise ValueError("there is no submit time")
        if job.status in _PARTIAL_RUNS:
            self.origin.passed_over["parts of checkpointed jobs"] += 1
            return ()
        if not self._first_instant and not self._is_noted:
            self._is_noted = True
            self.origin.note(f"warning: {self.path} has no UnixStartTime, so times count from 1970")
        return checked(self._record(job))

    def _cluster(self, own_name: str | None) -> str:
        return self.origin.cluster_of_trace(self.path)

    def _read_header(self, label: str, value: str) -> None:
        if label == "unixstarttime":
            self._first_instant = instant("UnixStartTime", "".join(value.split()[:1])) or 0
        elif label in ("queue", "partition") and (naming := _NAMING.match(value)):
            self._names[label, int(naming[1])] = naming[2]

    def _record(self, job: SwfJob) -> JobRecord:
        submit = self._first_instant + job.submit
        never_ran = job.status == 5 and job.run <= 0 and job.processors <= 0
        left_queue = submit + job.wait if job.wait >= 0 else None
        run = _known(job.run) if not never_ran else None
        cpus = max(job.processors, 0) or max(job.requested_processors, 0) or None
        kind, number = ("queue", job.queue) if job.queue >= 0 else ("partition", job.partition)

        def for_all_cpus(each: int) -> int | None:
            return each * cpus if cpus and each >= 0 else None

        used_kb, requested_kb = for_all_cpus(job.used_kb_each), for_all_cpus(job.requested_kb_each)
        ran_until = None if left_queue is None or run is None else left_queue + run
        return JobRecord(
            self.cluster(None),
            str(job.number),
            "swf",
            submit,
            None if never_ran else left_queue,
            left_queue if never_ran else ran_until,
            _OUTCOMES.get(job.status, "unknown"),
            queue=self._names.get((kind, number), _label(number)),
            user=_label(job.user),
            group=_label(job.group),
            cpus=cpus,
            wall_seconds=run,
            time_limit_seconds=_known(job.requested_seconds),
            cpu_seconds=for_all_cpus(job.cpu_seconds_each),
            requested_memory_mb=requested_kb and megabytes_of_kilobytes(requested_kb),
            used_memory_mb=used_kb and megabytes_of_kilobytes(used_kb),
        )


def write_swf(jobs: Iterable[JobRecord], output: TextIO, queues: Sequence[str]) -> int:
    """Write jobs that come in order of submission. Return how many had no submit time."""
    queue_numbers = {name: number for number, name in enumerate(queues, 1)}
    output.write("; Version: 2.2\n; Conversion: gisfarm\n")
    for name, number in queue_numbers.items():
        output.write(f"; Queue: {number} {re.sub(r'[^!-~]', '_', name)}\n")
    users, groups = _numbering(), _numbering()
    written = left_out = first_instant = 0
    for job in jobs:
        if job.submit_time is None:
            left_out += 1
            continue
        if not written:
            first_instant = job.submit_time
            output.write(f"; UnixStartTime: {first_instant}\n; TimeZoneString: UTC\n")
        written += 1
        line = _measures(job, job.submit_time)._replace(
            number=written,
            submit=job.submit_time - first_instant,
            user=users[job.user],
            group=groups[job.group],
            queue=queue_numbers.get(job.queue or "", UNKNOWN),
        )
        output.write(" ".join(map(str, line)) + "\n")
    return left_out


def _measures(job: JobRecord, submit_time: int) -> SwfJob:
    def each(total: int | None, scale: int = 1) -> int | None:
        return round(total * scale / job.cpus) if total is not None and job.cpus else None

    never_ran = job.start_time is None and job.outcome == "cancelled"
    left_queue = job.end_time if never_ran else job.start_time
    known = {
        "wait": None if left_queue is None else max(0, left_queue - submit_time),
        "run": None if never_ran else job.run_seconds,
        "processors": None if never_ran else job.cpus,
        "cpu_seconds_each": each(job.cpu_seconds),
        "used_kb_each": each(job.used_memory_mb, 1024),
        "requested_processors": job.cpus,
        "requested_seconds": job.time_limit_seconds,
        "requested_kb_each": each(job.requested_memory_mb, 1024),
        "status": _STATUSES.get(job.outcome, 0),
    }
    return SwfJob._make(UNKNOWN if n is None else n for n in map(known.get, SwfJob._fields))


def _numbering() -> dict[str | None, int]:
    """Numbers names from 1, in the order in which they are looked up."""
    return defaultdict(itertools.count(1).__next__, {None: UNKNOWN})


def _known(number: int) -> int | None:
    return number if number >= 0 else None


def _label(number: int) -> str | None:
    return str(number) if number >= 0 else None
