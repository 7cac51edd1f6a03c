"""A job's ad as a job: waiting, running or finished."""

from __future__ import annotations

import re
from sys import intern

from gisfarm.model import FinishedJob, Job, JobState, Outcome
from gisfarm.providers.htcondor.ads import Ad, number, text
from gisfarm.providers.htcondor.identity import IDENTITY_ATTRIBUTES, identity_of

IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
ON_A_SLOT = (RUNNING, TRANSFERRING, SUSPENDED)
ENDED = (REMOVED, COMPLETED)
DEFERRED = "waiting for its start time"

# The last is ARC's.
_TIME_LIMITS = ("AllowedJobDuration", "AllowedExecuteDuration", "JobTimeLimit")
_COMMON_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "Owner", "QDate", "JobBatchName", "JobDescription"),
    *("Cmd", "AcctGroup", "AccountingGroup", "NordugridQueue", "RequestCpus", "RequestGPUs"),
    *("CpusProvisioned", "GPUsProvisioned", "JobUniverse", "MaxHosts", "JobCurrentStartDate"),
    *("HoldReasonCode", "AllRemoteHosts", "RoutedFromJobId", *_TIME_LIMITS, *IDENTITY_ATTRIBUTES),
)
JOB_ATTRIBUTES = (*_COMMON_ATTRIBUTES, "RemoteHost", "RemotePool", "DeferralTime")
END_ATTRIBUTES = (
    *_COMMON_ATTRIBUTES,
    *("EnteredCurrentStatus", "CompletionDate", "LastJobStatus", "LastRemoteHost", "RemoteHost"),
    *("ExitCode", "ExitBySignal", "ExitSignal", "RemoteUserCpu", "RemoteSysCpu", "RequestMemory"),
    *("MemoryProvisioned", "ResidentSetSize_RAW", "ResidentSetSize", "LastRemoteWallClockTime"),
    *("LastHoldReasonCode", "HoldReasonSubCode", "LastHoldReasonSubCode"),
)

_STATES: dict[int | None, JobState] = {
    IDLE: "idle",
    RUNNING: "running",
    HELD: "held",
    TRANSFERRING: "running",
    SUSPENDED: "suspended",
}
# Of each slot in a list such as `slot1_2@n1,slot1@n2`.
_HOST = re.compile(r"(?:[^,\s]*@)?([^,\s@]+)")
# The scheduler and local universes run beside the schedd.
_SLOTLESS_UNIVERSES = (7, 12)
_PARALLEL_UNIVERSE = 11
_OUT_OF_RESOURCES, _OUT_OF_DISK = 34, 104
_OVER_TIME = (46, 47)
# HoldReason is the owner's text and may name anyone, so the code's meaning is published instead.
_HOLDS: dict[int | None, str] = {
    1: "held by its owner or an administrator",
    3: "held by its own policy",
    4: "held: its credential is not valid",
    6: "held: its program could not be started",
    **dict.fromkeys(range(7, 11), "held: its input or output could not be opened"),
    12: "held: its output could not be transferred",
    13: "held: its input could not be transferred",
    14: "held: its working directory cannot be used",
    15: "submitted on hold",
    16: "held while its input is spooled",
    20: "held: it missed its start time",
    21: "held by its node's policy",
    26: "held by the site's policy",
    **dict.fromkeys((32, 33), "held: its files are too large to transfer"),
    _OUT_OF_RESOURCES: "held: it used more memory or disk than it asked for",
    **dict.fromkeys(_OVER_TIME, "held: it ran past its time limit"),
}


def id_of(ad: Ad) -> str | None:
    cluster, process = ad.get("ClusterId"), ad.get("ProcId")
    return f"{cluster}.{process}" if type(cluster) is int and type(process) is int else None


def kind_from(ad: Ad, queues: tuple[str, ...], schedd_host: str, now: int) -> Job:
    """A listed job, but for what only it has: see `ListedJobs`."""
    status = number(ad.get("JobStatus"))
    state, reason = _STATES.get(status, "unknown"), None
    if status == HELD:
        reason = _HOLDS.get(number(ad.get("HoldReasonCode")), "held")
    elif status == IDLE and (number(ad.get("DeferralTime")) or 0) > now:
        state, reason = "held", DEFERRED
    job = _described(ad, "", state, queues, reason)
    return _started(job, ad, schedd_host, None, None) if status in ON_A_SLOT else job


def finished_from(
    ad: Ad, local_id: str, queues: tuple[str, ...], schedd_host: str
) -> FinishedJob | None:
    """The job's last run. None for an ad that does not tell when the job ended."""
    get = ad.get
    start, completed = number(get("JobCurrentStartDate")), number(get("CompletionDate"))
    # A job that stays listed after it has completed is removed in the end.
    has_exited = COMPLETED in (get("JobStatus"), completed and get("LastJobStatus"))
    if not (end := (has_exited and completed) or number(get("EnteredCurrentStatus"))):
        return None
    job = _described(ad, local_id, "unknown", queues, None)
    exit_code = _exit_code(ad) if has_exited else None
    outcome = _outcome_of_exit(exit_code) if has_exited else _outcome_of_removal(ad)
    memory = number(get("RequestMemory"))
    if not start or start > end:
        return FinishedJob(job, outcome, end, exit_code, requested_memory_mb=memory)
    # A job may be removed long after its last run was stopped.
    if not has_exited and (lasted := number(get("LastRemoteWallClockTime"))) is not None:
        end = min(end, start + lasted) if get("LastJobStatus") not in ON_A_SLOT else end
    job = _started(job, ad, schedd_host, start, end - start)
    # ARC enforces its limit by a periodic_remove.
    if outcome == "cancelled" and 0 < (number(get("JobTimeLimit")) or 0) <= end - start:
        outcome = "timeout"
    user, system = number(get("RemoteUserCpu")), number(get("RemoteSysCpu"))
    kilobytes = number(get("ResidentSetSize_RAW")) or number(get("ResidentSetSize"))
    return FinishedJob(
        job,
        outcome,
        end,
        exit_code,
        cpu_seconds=None if user is None else user + (system or 0),
        requested_memory_mb=memory or number(get("MemoryProvisioned")),
        used_memory_mb=-(-kilobytes // 1024) if kilobytes else None,
        gpus=job.gpus,
    )


def _described(
    ad: Ad, local_id: str, state: JobState, queues: tuple[str, ...], reason: str | None
) -> Job:
    """What is known of a job before it starts. Equal names share their memory."""
    get = ad.get
    user, account = text(get("Owner")), _account(ad)
    return Job(
        local_id,
        state,
        queues,
        user=user and intern(user),
        account=account and intern(account),
        name=text(get("JobBatchName")) or name_from(get("JobDescription"), get("Cmd")),
        cpus=_on_all_slots(ad, number(get("RequestCpus"))),
        submit_time=number(get("QDate")) or None,
        time_limit_seconds=min(filter(None, map(number, map(get, _TIME_LIMITS))), default=None),
        pending_reason=reason,
        grid=identity_of(ad),
        gpus=_on_all_slots(ad, number(get("RequestGPUs"))) or None,
    )


def _started(job: Job, ad: Ad, schedd_host: str, start: int | None, wall: int | None) -> Job:
    """A slot may have more than was asked for, and a request may depend on the slot."""
    get = ad.get
    slots = text(get("AllRemoteHosts")) or text(get("RemoteHost")) or text(get("LastRemoteHost"))
    if get("JobUniverse") in _SLOTLESS_UNIVERSES:
        slots = schedd_host
    return job._replace(
        start_time=start,
        wall_seconds=wall,
        hosts=hosts_of(slots),
        cpus=_on_all_slots(ad, number(get("CpusProvisioned"))) or job.cpus,
        gpus=_on_all_slots(ad, number(get("GPUsProvisioned"))) or job.gpus,
    )


def _on_all_slots(ad: Ad, each: int | None) -> int | None:
    slots = number(ad.get("MaxHosts")) if ad.get("JobUniverse") == _PARALLEL_UNIVERSE else 1
    return each and number(each * (slots or 1))


def hosts_of(slots: str | None) -> tuple[str, ...]:
    hosts = _HOST.findall(slots or "")
    return (intern(hosts[0]),) if len(hosts) == 1 else tuple(dict.fromkeys(map(intern, hosts)))


def name_from(description: object, program: object) -> str | None:
    """Of a job that has no JobBatchName."""
    name = text(description) or (text(program) or "").rpartition("/")[2]
    return intern(name) if name else None


def _account(ad: Ad) -> str | None:
    """AccountingGroup is `group.user`, and a route or a submit file may set it alone."""
    group, charged = text(ad.get("AcctGroup")), text(ad.get("AccountingGroup"))
    if not charged or (group and f"{charged}.".startswith(f"{group}.")):
        return group
    if (owner := text(ad.get("Owner"))) and charged.endswith(f".{owner}"):
        return charged.removesuffix(f".{owner}") or None
    return charged.rpartition(".")[0] or charged


def _exit_code(ad: Ad) -> int | None:
    """As a shell would report it."""
    if ad.get("ExitBySignal") is True:
        signal = number(ad.get("ExitSignal"))
        return 128 + signal if signal else None
    return number(ad.get("ExitCode"))


def _outcome_of_exit(exit_code: int | None) -> Outcome:
    if exit_code is None:
        return "unknown"
    return "failed" if exit_code else "completed"


def _outcome_of_removal(ad: Ad) -> Outcome:
    """HTCondor holds a job that passes a limit, and leaves it to be removed."""
    if ad.get("LastJobStatus") == HELD:
        code = ad.get("HoldReasonCode") or ad.get("LastHoldReasonCode")
        detail = ad.get("HoldReasonSubCode") or ad.get("LastHoldReasonSubCode")
        if code == _OUT_OF_RESOURCES:
            return "failed" if detail == _OUT_OF_DISK else "out_of_memory"
        if code in _OVER_TIME:
            return "timeout"
    return "cancelled"
