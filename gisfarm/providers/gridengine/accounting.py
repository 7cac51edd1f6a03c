"""The records of the accounting file: see accounting(5) and sge_status(5)."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gisfarm.model import FinishedJob, Job, Outcome
from gisfarm.providers.gridengine.configuration import Resource
from gisfarm.providers.gridengine.jobs import account_of, epoch_seconds, gpus_of, time_limit
from gisfarm.providers.gridengine.values import MEGABYTE, amount, pairs_of, whole

HEAD_FIELDS = (
    *("qname", "hostname", "group", "owner", "job_name", "job_number", "account", "priority"),
    *("submission_time", "start_time", "end_time", "failed", "exit_status", "ru_wallclock"),
    *("ru_utime", "ru_stime", "ru_maxrss", *(f"field {number}" for number in range(18, 32))),
    *("project", "department", "granted_pe", "slots", "task_number", "cpu", "mem", "io"),
)
RECORD_START = re.compile(r"(?:[^:\n]*:){5}\d+:[^:\n]*:-?\d+(?::\d+){3}:")
# What follows the category, which is the owner's text and may hold colons and line breaks:
# iow, pe_taskid, maxvmem, arid and ar_sub_time. Some descendants add more.
TAIL = re.compile(r":\d+\.\d+:([^:\n]*):(\d+(?:\.\d+)?):\d+:\d+(?::[^\n]*)?\Z")
_MAX_RECORD_CHARACTERS = 100_000
_MEMORY_REQUESTS = ("h_vmem", "s_vmem", "h_rss", "mem_free", "m_mem_free", "virtual_free")
_KILLED = 128 + 9
_BY_SIGNAL, _BY_LIMIT = (17, 100), 37
_OUTCOMES: dict[int, Outcome] = {
    **dict.fromkeys((18, 19, 21, 22), "node_fail"),
    **dict.fromkeys((24, 25), "preempted"),
}


def whole_records(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Join the lines of a record whose category has line breaks, and drop comments."""
    first, record = 0, ""
    for number, line in lines:
        line = line.strip()
        if record:
            record = f"{record}\n{line}"
        elif len(line) > 1 and not line.startswith("#"):
            first, record = number, line
        if record and not (_is_open(record) and len(record) < _MAX_RECORD_CHARACTERS):
            yield first, record
            record = ""
    if record:
        yield first, record


def _is_open(record: str) -> bool:
    """Whether it stops inside a request."""
    *head, rest = record.split(":", len(HEAD_FIELDS))
    is_in_category = len(head) == len(HEAD_FIELDS) and rest.startswith("-")
    return is_in_category and not TAIL.search(rest) and bool(RECORD_START.match(record))


def end_time_of(record: str) -> int:
    """0 where it has none."""
    if not (found := RECORD_START.match(record)):
        return 0
    return epoch_seconds(int(found[0].split(":")[-2][:20]))


class Accounting:
    """Reads records in the order of the file."""

    def __init__(self, gpu_names: Iterable[str], gpu: Resource | None = None) -> None:
        self._gpu_names, self._gpu = tuple(gpu_names), gpu
        # The tasks of a parallel job may have records of their own, before the job's.
        self._tasks: dict[str, list[tuple[str, float]]] = defaultdict(list)
        self.never_started = 0

    def read(self, record: str) -> FinishedJob | None:
        """The run that this record ends. Raises ValueError."""
        *head, rest = record.split(":", len(HEAD_FIELDS))
        if len(head) < len(HEAD_FIELDS):
            raise ValueError(f"expected 45 fields with colons between them, not {len(head) + 1}")
        if not (tail := TAIL.search(rest)):
            raise ValueError("the fields after the category are missing or no numbers")
        fields = {key: value.strip() for key, value in zip(HEAD_FIELDS, head)}

        def number(key: str) -> float:
            if (value := amount(fields[key])) is None or not 0 <= value < 10**18:
                raise ValueError(f"{key} is {fields[key]!r:.60}, but must be a number")
            return value

        submit, start, end = (epoch_seconds(int(number(key))) for key in HEAD_FIELDS[8:11])
        task = int(number("task_number"))
        local_id = f"{int(number('job_number'))}{f'.{task}' if task else ''}"
        if not (start and end):
            self.never_started += 1
            return None
        if end < start:
            raise ValueError(f"the job ends ({end}) before it starts ({start})")
        if tail[1].upper() != "NONE":
            self._tasks[local_id].append((fields["hostname"], number("cpu")))
            return None
        tasks = [(fields["hostname"], number("cpu")), *self._tasks.pop(local_id, ())]
        hosts = tuple(dict.fromkeys(host for host, _ in tasks))
        slots, asked = int(number("slots")) or 1, hard_requests(rest[: tail.start()])
        each = next((amount(asked[name]) for name in self._gpu_names if name in asked), None)
        gpus = gpus_of(self._gpu, each or 0, slots, len(hosts))
        memory = next((whole(asked[key], MEGABYTE) for key in _MEMORY_REQUESTS if key in asked), 0)
        job = Job(
            local_id,
            "unknown",
            (fields["qname"],),
            fields["owner"] or None,
            fields["group"] or None,
            account_of(fields["project"], fields["account"]),
            fields["job_name"] or None,
            slots,
            submit or None,
            start,
            int(number("ru_wallclock")) or end - start,
            time_limit(asked),
            hosts=hosts,
            gpus=gpus,
        )
        status, peak = int(number("exit_status")), whole(tail[2], MEGABYTE) or 0
        requested = memory * slots if memory else None
        is_full = bool(requested and peak >= 0.95 * requested)
        return FinishedJob(
            job,
            _outcome(int(number("failed")), status, job, is_full, "h_cpu" in asked),
            end,
            status,
            round(sum(cpu for _, cpu in tasks)),
            requested,
            -int(-number("ru_maxrss") // 1024) or None,
            gpus,
        )


def hard_requests(category: str) -> dict[str, str]:
    found = re.search(r"(?:^| )-l (\S+)", category.partition("-soft ")[0])
    return pairs_of(found[1]) if found else {}


def _outcome(failed: int, status: int, job: Job, is_full: bool, limits_cpu: bool) -> Outcome:
    """The file does not say which limit killed a job, nor who sent a signal."""
    if failed in _OUTCOMES:
        return _OUTCOMES[failed]
    if not (failed or status):
        return "completed"
    limit = job.time_limit_seconds
    is_late = limit is not None and (job.wall_seconds or 0) >= limit
    if failed == _BY_LIMIT:
        had_time = limit is not None and not limits_cpu
        return "out_of_memory" if not is_late and (is_full or had_time) else "timeout"
    if status > 128 and is_late:
        return "timeout"
    if failed in _BY_SIGNAL and status == _KILLED:
        return "out_of_memory" if is_full else "cancelled"
    return "failed"
