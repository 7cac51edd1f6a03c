"""Jobs: their states, why they wait, and what is needed to judge whether the list is whole."""

from __future__ import annotations

import re
from functools import lru_cache
from string import ascii_uppercase
from sys import intern

from gisfarm.model import FinishedJob, Job, JobState
from gisfarm.providers.pbs import values
from gisfarm.providers.pbs.output import Attributes, read_job_records
from gisfarm.providers.pbs.values import parse_duration, parse_instant, parse_integer
from gisfarm.runner import Command
from gisfarm.runner.base import CUT_OFF

_STATES: dict[str, JobState] = {
    "R": "running",
    "E": "running",
    "Q": "idle",
    "T": "idle",
    "H": "held",
    "W": "held",
    "S": "suspended",
    "U": "suspended",
}
_LETTERS = frozenset(ascii_uppercase)
# Finished, subjob finished, completed, and moved to another server.
_GONE = frozenset("FXCM")
# Queued jobs keep the start of an earlier run, and queued subjobs that of their array.
_STARTED = frozenset("RESUFXC")
_ID = re.compile(r"[0-9]{1,18}(?:\[[0-9]*\]|-[0-9]+)?(?:\.[\w.@-]+)?")
_UNFINISHED_SUBJOBS = re.compile(r"(?:Queued|Running|Exiting):(\d{1,9})")
NO_PROJECT = "_pbs_project_default"
_SUBSTATE_DELETED = "91"

# Any other comment is about an earlier run, or is free text.
_FROM_SCHEDULER = ("Not Running", "Can Never Run")
_HOLDS = {
    "u": "Held by its owner",
    "o": "Held by an operator",
    "s": "Held by the system",
    "a": "Held by its array's slot limit",
    "p": "Held for a bad password",
}
_REWRITES = (
    (re.compile(r"\bfor (user|group|project) .*"), r"for the \1"),
    (re.compile(r"\bexceed (user|group|project) .*'s limit"), r"exceed the \1's limit"),
    # A site's hooks word things their own way.
    (
        re.compile(
            r"(?<![\w-])(user|group|project|account)[ :=]+(?!(?:has|run|job|limit)\b)\S+", re.I
        ),
        r"\1",
    ),
    # Brackets hold amounts, or else values that the owner asked for.
    (re.compile(r" *\((?!R: \d\w* A: \d\w* T: \d\w*\)).*"), ""),
)


class JobListing:
    """One run of `qstat -f -t`, read to its end."""

    def __init__(self, command: Command, *, torque: bool, finished_since: int | None) -> None:
        self.command = command
        self.jobs: dict[str, Job] = {}
        self.finished: list[FinishedJob] = []
        # Ids of the records that could not be read, or not in full.
        self.unreadable: list[str] = []
        # How many of the records the server's counters include.
        self.counted = 0
        # Unfinished subjobs that the last array announced and that have not followed it.
        self.subjobs_due = 0
        # Torque's `host-gpu/index` of each GPU in use.
        self.busy_gpus: set[str] = set()
        self.torque = torque
        self._finished_since = finished_since
        # XML has an end mark, so it cannot be cut off unseen.
        self.is_xml, records = read_job_records(command)
        total = 0
        for job_id, attributes in records:
            total += 1
            self._add(job_id, attributes)
        is_one_job = total == 1 and all(map(_ID.fullmatch, self.unreadable))
        if not (self.jobs or is_one_job) and len(self.unreadable) == total > 0:
            raise command.failure(CUT_OFF)

    def _add(self, job_id: str, attributes: Attributes) -> None:
        letter = attributes.get("job_state", "")
        is_subjob = "]" in job_id
        self.subjobs_due = self.subjobs_due - (letter not in _GONE) if is_subjob else 0
        if not (letter in _LETTERS and attributes.get("queue") and _ID.fullmatch(job_id)):
            self.unreadable.append(job_id)
            self.counted += 1
        elif "[]" in job_id:
            if letter not in _GONE:
                self.counted += 1
                counts = _UNFINISHED_SUBJOBS.findall(attributes.get("array_state_count", ""))
                self.subjobs_due = sum(map(int, counts))
        else:
            # Pro prints a subjob that has no record of its own as a copy of its array.
            is_copy = is_subjob and not self.torque and "array_index" not in attributes
            if letter not in _GONE:
                self.counted += not (is_copy and letter == "Q")
                self._add_unfinished(job_id, attributes)
            elif letter != "M" and not is_copy:
                self._add_finished(job_id, attributes)

    def _add_unfinished(self, job_id: str, attributes: Attributes) -> None:
        job = _job(job_id, attributes)
        is_new = self.jobs.setdefault(job_id, job) is job
        if not is_new or (job.submit_time is None and "ctime" in attributes):
            self.unreadable.append(job_id)
        if "exec_gpus" in attributes and job.state == "running":
            self.busy_gpus.update(attributes["exec_gpus"].split("+"))

    def _add_finished(self, job_id: str, attributes: Attributes) -> None:
        if self._finished_since is None:
            return
        get = attributes.get
        end = get("obittime") or get("comp_time") or get("history_timestamp") or get("mtime")
        end_time = parse_instant(end)
        if end_time is None or end_time >= self._finished_since:
            job = _job(job_id, attributes)
            self.finished.append(_finished_job(job, attributes, end_time, self.torque))


def _job(job_id: str, attributes: Attributes) -> Job:
    get = attributes.get
    letter = attributes["job_state"]
    state = _STATES.get(letter, "unknown")
    user = intern(get("Job_Owner", "").partition("@")[0]) or None
    group = intern(get("egroup", "")) or None
    project = get("project", "")
    account = intern(get("Account_Name") or ("" if project == NO_PROJECT else project)) or None
    cpus = _cpus(get("Resource_List.ncpus"), get("Resource_List.nodes"), get("Resource_List.procs"))
    start_time = wall_seconds = reason = detail = None
    hosts: tuple[str, ...] = ()
    if letter in _STARTED:
        start_time = parse_instant(get("stime") or get("start_time"))
        wall_seconds = parse_duration(get("resources_used.walltime"))
        hosts, allocated = _allocation(get("exec_host"))
        cpus = max(cpus or 0, allocated) or None
    elif state == "held" or (letter == "Q" and get("Hold_Types", "n") != "n"):
        state, reason = "held", hold_reason(attributes)
    elif "comment" in attributes:
        reason = scheduler_reason(attributes["comment"], user, group, account, project)
        if reason and reason != attributes["comment"].strip():
            detail = intern(attributes["comment"])
    return Job(
        job_id,
        state,
        _only_queue(attributes["queue"]),
        user,
        group,
        account,
        get("Job_Name") or None,
        cpus,
        parse_instant(get("ctime")),
        start_time,
        wall_seconds,
        parse_duration(get("Resource_List.walltime")),
        reason,
        hosts,
        None,
        _gpus(get("Resource_List.ngpus"), get("Resource_List.nodes")),
        pending_detail=detail,
        planned_start=parse_instant(get("estimated.start_time")) if state == "idle" else None,
    )


@lru_cache(maxsize=1024)
def _only_queue(name: str) -> tuple[str]:
    """One tuple for all the jobs of a queue."""
    return (name.strip(),)


@lru_cache(maxsize=4096)
def _allocation(exec_host: str | None) -> tuple[tuple[str, ...], int]:
    cpus_by_host = values.parse_exec_host(exec_host)
    return tuple(map(intern, cpus_by_host)), sum(cpus_by_host.values())


@lru_cache(maxsize=1024)
def _cpus(ncpus: str | None, nodes: str | None, procs: str | None) -> int | None:
    """Pro always sums a request into `ncpus`. Torque has three ways to ask, and `procs` adds."""
    on_nodes = (values.count_in_node_spec(nodes) or 0) + (parse_integer(procs) or 0)
    return max(on_nodes, parse_integer(ncpus) or 0) or None


@lru_cache(maxsize=1024)
def _gpus(ngpus: str | None, nodes: str | None) -> int | None:
    return parse_integer(ngpus) or values.count_in_node_spec(nodes, "gpus") or None


def _finished_job(
    job: Job, attributes: Attributes, end_time: int | None, torque: bool
) -> FinishedJob:
    get = attributes.get
    exit_status = parse_integer(get("Exit_status") or get("exit_status"))
    outcome = values.outcome_of(
        exit_status,
        torque=torque,
        wall_seconds=job.wall_seconds,
        time_limit_seconds=job.time_limit_seconds,
    )
    was_deleted = not torque and get("substate") == _SUBSTATE_DELETED
    never_ran = exit_status is None and job.start_time is None
    if never_ran or (was_deleted and outcome in ("completed", "failed", "unknown")):
        outcome = "cancelled"
    word_bytes = values.TORQUE_WORD_BYTES if torque else values.PRO_WORD_BYTES
    return FinishedJob(
        job,
        outcome,
        end_time,
        exit_status,
        parse_duration(get("resources_used.cput")),
        values.parse_megabytes(get("Resource_List.mem"), word_bytes),
        values.parse_megabytes(get("resources_used.mem"), word_bytes),
        job.gpus,
    )


def hold_reason(attributes: Attributes) -> str | None:
    if attributes["job_state"] == "W":
        return "Waiting for its start time"
    holds = attributes.get("Hold_Types", "")
    if holds == "s" and "depend" in attributes:
        return "Waiting for a dependency"
    return next((reason for hold, reason in _HOLDS.items() if hold in holds), None)


@lru_cache(maxsize=4096)
def scheduler_reason(comment: str, *private_names: str | None) -> str | None:
    """The scheduler's comment, without the names of users, groups and projects."""
    if not comment.startswith(_FROM_SCHEDULER):
        return None
    for pattern, replacement in _REWRITES:
        comment = pattern.sub(replacement, comment)
    for name in filter(None, private_names):
        if name in comment:
            comment = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "...", comment)
    return comment.strip()
