"""Jobs, from squeue. The loop here runs 100,000 times, so it does little but look values up."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, compress, repeat
from operator import not_
from typing import Any, NamedTuple, Optional

from gisfarm.errors import CollectionError
from gisfarm.model import FinishedJob, Job, JobState
from gisfarm.providers.slurm import commands, squeue_format
from gisfarm.providers.slurm.finished import finished_in_squeue
from gisfarm.providers.slurm.values import (
    OUTCOMES,
    Memo,
    gpus_in_resources,
    parse_count,
    parse_duration,
    parse_hosts,
    parse_instant,
    parse_job_ids,
    parse_names,
    parse_text,
)
from gisfarm.runner import Command, Runner

STATES: dict[str, JobState] = {
    "PENDING": "idle",
    **dict.fromkeys(("REQUEUED", "REQUEUE_FED", "EXPEDITING"), "idle"),
    **dict.fromkeys(("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"), "held"),
    **dict.fromkeys(("RUNNING", "CONFIGURING", "RESIZING", "SIGNALING"), "running"),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), "running"),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), "suspended"),
}
# The job runs on another cluster of the federation.
_ELSEWHERE = "REVOKED"
# What `JobList._read` gathers for each job, in Job's order. Other fields keep their defaults.
_COLUMNS = (
    *("local_id", "state", "queues", "user", "group", "account", "name", "cpus", "submit_time"),
    *("start_time", "wall_seconds", "time_limit_seconds", "pending_reason", "hosts", "gpus"),
    *("pending_detail", "planned_start"),
)
_REASON_CODE = re.compile(r"[A-Z][A-Za-z]{2,60}")
# A longer reason can name users, groups, accounts and reservations: only these words are kept.
_REASON_PHRASES = (
    "ReqNodeNotAvail, Reserved for maintenance",
    "ReqNodeNotAvail, May be reserved for other job",
    "ReqNodeNotAvail",
    "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions",
    "account not permitted to use this partition",
    "QOS not permitted to use this partition",
    "not in group permitted to use this partition",
    "launch failed requeued held",
    "env retrieval failed requeued held",
    "job requeued in held state",
)
_WAITS_FOR_ITS_OWNER = re.compile(r"Held|held|Hold|^Dependency|^BeginTime|^ReservationDeleted")


class _Kind(NamedTuple):
    """What many jobs have in common, and is parsed once for all of them."""

    # None for a job that has ended or is elsewhere.
    state: Optional[JobState]
    has_started: bool
    queues: tuple[str, ...]
    user: Optional[str]
    group_id: Optional[str]
    account: Optional[str]
    cpus: Optional[int]
    time_limit_seconds: Optional[int]
    pending_reason: Optional[str]
    pending_detail: Optional[str]


class JobList:
    """What squeue printed. Its groups are numbers, which the caller looks up all at once."""

    def __init__(self, command: Command, token: str, finished_since: int | None) -> None:
        # Jobs whose id or partition cannot be read.
        self.left_out = 0
        self._finished_since = finished_since
        # The values of all jobs in a row: quicker to fill than a list for each job.
        self._values: list[Any] = []
        self._finished: list[FinishedJob] = []
        self._kinds = Memo(_KindParser(commands.separator(token)).parse)
        self._read(command, token)

    @property
    def is_empty(self) -> bool:
        """Whether squeue printed no job at all, not even a finished one."""
        return not self._kinds

    def has_job_in(self, partitions: Collection[str]) -> bool:
        """Finished jobs count too."""
        return any(name in partitions for kind in self._kinds.values() for name in kind.queues)

    def group_ids(self) -> list[str]:
        groups = {kind.group_id for kind in self._kinds.values()}
        return sorted(group for group in groups if group and group.isdecimal())

    def stepped_arrays(self) -> list[str]:
        """The arrays that may lack a task, since `squeue -r` drops the last of `1-99:2`.

        Slurm writes a step only for six tasks or more, so every third is enough to look at.
        """
        waiting = compress(self._column("local_id"), map(not_, self._column("start_time")))
        cancelled = (one.job.local_id for one in self._finished if not one.job.start_time)
        tasks = [job_id for job_id in chain(waiting, cancelled) if "_" in job_id]
        arrays: dict[str, None] = {}
        for first, second, third in zip(tasks[::3], tasks[1::3], tasks[2::3]):
            array, _, index = first.partition("_")
            task = parse_count(index) or 0
            step = (parse_count(second.partition("_")[2]) or 0) - task
            if step > 1 and third == f"{array}_{task + 2 * step}":
                arrays[array] = None
        return list(arrays)

    def add_tasks(self, other: JobList, arrays: Collection[str]) -> None:
        """Take those tasks of these arrays from another listing that this one lacks."""
        known = {*self._column("local_id"), *(one.job.local_id for one in self._finished)}

        def is_missing(job_id: str) -> bool:
            return job_id not in known and job_id.partition("_")[0] in arrays

        for values in zip(*map(other._column, _COLUMNS)):
            self._values += values if is_missing(values[0]) else ()
        self._finished += [one for one in other._finished if is_missing(one.job.local_id)]

    def set_gpus(self, gpus: Mapping[str, int]) -> None:
        """Give the jobs of these ids their GPUs."""
        known = map(gpus.get, self._column("local_id"), self._column("gpus"))
        self._values[_COLUMNS.index("gpus") :: len(_COLUMNS)] = known
        for position, one in enumerate(self._finished):
            if count := gpus.get(one.job.local_id):
                self._finished[position] = one._replace(
                    gpus=count, job=one.job._replace(gpus=count)
                )

    def unfinished(self, group_names: Mapping[str, str]) -> tuple[Job, ...]:
        groups = self._column("group")
        self._values[_COLUMNS.index("group") :: len(_COLUMNS)] = map(
            group_names.get, groups, groups
        )
        # One iterator serves all gathered fields in turn, which spares a copy of each column.
        values, defaults = iter(self._values), Job._field_defaults
        columns = (values if name in _COLUMNS else repeat(defaults[name]) for name in Job._fields)
        return tuple(map(partial(tuple.__new__, Job), zip(*columns)))

    def finished(self, group_names: Mapping[str, str]) -> Iterator[FinishedJob]:
        for finished in self._finished:
            group = group_names.get(finished.job.group or "", finished.job.group)
            yield finished._replace(job=finished.job._replace(group=group))

    def _column(self, field: str) -> list[Any]:
        return self._values[_COLUMNS.index(field) :: len(_COLUMNS)]

    def _read(self, command: Command, token: str) -> None:
        separator, since = commands.separator(token), self._finished_since
        kinds, instants, durations = self._kinds, Memo(parse_instant), Memo(parse_duration)
        host_lists, gpus = Memo(parse_hosts), Memo(gpus_in_resources)
        names: dict[str, str | None] = {"": None}
        add, own_fields = self._values.extend, len(squeue_format.OWN_FIELDS)
        for record in commands.records(command, squeue_format.terminator(token)):
            head, _, name = record.rpartition(separator)
            try:
                job_id, submitted, started, used, hosts, ended, _, resources, kind = head.split(
                    "|", own_fields
                )
                state, has_started, queues, user, group, account, cpus, limit, why, more = kinds[
                    kind
                ]
            except ValueError:
                raise commands.unreadable(command, record) from None
            if state is None:
                if since is not None and (instants[ended] or since) >= since:
                    self._finished += finished_in_squeue(squeue_format.parse(record, token))
                continue
            values = (
                job_id, state, queues, user, group, account, names.setdefault(name, name), cpus,
                instants[submitted],
                instants[started] if has_started else None,
                durations[used] if has_started else None,
                limit, why, host_lists[hosts], gpus[resources], more,
                instants[started] if state == "idle" else None,
            )  # fmt: skip
            if queues and job_id.replace("_", "", 1).isdecimal():
                add(values)
            else:
                self._add_unusual(command, job_id, values)

    def _add_unusual(self, command: Command, job_id: str, values: tuple[object, ...]) -> None:
        """A part of a heterogeneous job, a range of array tasks, or a job that makes no sense."""
        if not job_id[:1].isdecimal() or "\n" in job_id:
            raise commands.unreadable(command, job_id)
        job_ids = parse_job_ids(job_id) if values[2] else []
        for local_id in job_ids:
            self._values += (local_id, *values[1:])
        self.left_out += not job_ids


class _KindParser:
    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._texts, self._queue_lists = Memo(parse_text), Memo(parse_names)
        self._durations, self._reasons = Memo(parse_duration), Memo(public_reason)

    def parse(self, text: str) -> _Kind:
        """Read SHARED_FIELDS and SHARED_TEXT_FIELDS. Raises ValueError."""
        slurm_state, group, cpus, limit, texts = text.split("|", len(squeue_format.SHARED_FIELDS))
        queues, user, account, why = texts.split(self._separator)
        if not slurm_state.replace("_", "").isalpha():
            raise ValueError("the fields have shifted")
        is_gone = slurm_state in OUTCOMES or slurm_state == _ELSEWHERE
        state = None if is_gone else STATES.get(slurm_state, "unknown")
        reason = self._reasons[why] if state in ("idle", "held") else None
        return _Kind(
            "held" if _is_hold(reason) else state,
            state in ("running", "suspended"),
            self._queue_lists[queues],
            self._texts[user],
            self._texts[group],
            self._texts[account],
            parse_count(cpus),
            self._durations[limit],
            reason,
            why if reason and why.replace("_", " ") != reason.replace("_", " ") else None,
        )


def requested_gpus(runner: Runner, partitions: Iterable[str]) -> dict[str, int]:
    """By job, what it asked for. Its resources name GPUs only if AccountingStorageTRES does."""
    options = ("--states=all", f"--partition={','.join(partitions)}")
    amounts, gpus = Memo(_gpus_in_request), {}
    for job in squeue_format.rows(runner, squeue_format.GPU_FIELDS, *options):
        nodes, tasks = (parse_count(job[key].partition("-")[0]) for key in ("NumNodes", "NumTasks"))
        per_job, per_node, per_task = (amounts[job[key]] for key in squeue_format.GPU_FIELDS[3:])
        if count := per_job or per_node * (nodes or 1) or per_task * (tasks or 1):
            gpus[job["JobArrayID"]] = count
    return gpus


def _gpus_in_request(text: str) -> int:
    """Of `gres:gpu:a100:2,gres/gpu=1,gpu,gres:shard:1`, as various releases write it."""
    requests = (re.split("[:=]", re.sub("^gres[:/]", "", one)) for one in text.split(","))
    counts = (parse_count(words[-1]) for words in requests if words[0] == "gpu")
    return sum(1 if count is None else count for count in counts)


def names_of_groups(runner: Runner, group_ids: Sequence[str]) -> dict[str, str]:
    """By number. A group without a name is left out, and so keeps its number, as in squeue."""
    if not group_ids:
        return {}
    try:
        answer = commands.start(runner, [*commands.GROUP_NAMES, *group_ids]).result().stdout
    except CollectionError:
        return {}
    entries = (line.split(":") for line in answer.splitlines())
    return {entry[2]: entry[0] for entry in entries if len(entry) > 2}


def public_reason(text: str) -> str | None:
    if text in ("", "None", "(null)"):
        return None
    if _REASON_CODE.fullmatch(text):
        return text
    words = text.replace("_", " ")
    if re.match(r"Reservation .* deleted", words):
        return "ReservationDeleted"
    return next((phrase for phrase in _REASON_PHRASES if phrase in words), "Other")


def _is_hold(reason: str | None) -> bool:
    """Whether a job with this public reason is on hold, or waits for a dependency or a date."""
    return bool(reason and _WAITS_FOR_ITS_OWNER.search(reason))
