"""Jobs. These are named tuples because a run builds and compares 100,000 of them."""

from typing import Literal, NamedTuple, Optional, get_args

from gisfarm.model.waits import ExpectedStart

JobState = Literal["running", "idle", "held", "suspended", "unknown"]
JOB_STATES: tuple[JobState, ...] = get_args(JobState)

Outcome = Literal[
    "completed",
    "failed",
    "cancelled",
    "timeout",
    "out_of_memory",
    "node_fail",
    "preempted",
    "unknown",
]


class GridIdentity(NamedTuple):
    """What the gateway that submitted a job knows about it."""

    job_id: Optional[str] = None
    subject: Optional[str] = None
    vo: Optional[str] = None
    description: Optional[str] = None
    # The first VOMS attribute or, for a token, its first group in the VO: /atlas/Role=production.
    fqan: Optional[str] = None
    # Of a token. Its groups are separated by blanks.
    issuer: Optional[str] = None
    token_groups: Optional[str] = None


class Job(NamedTuple):
    """An unfinished job or array task. An array's parent is not a job."""

    local_id: str
    state: JobState
    # A pending job may wait in several queues; its entry goes under the first.
    queues: tuple[str, ...]
    user: Optional[str] = None
    group: Optional[str] = None
    account: Optional[str] = None
    name: Optional[str] = None
    cpus: Optional[int] = None
    submit_time: Optional[int] = None
    start_time: Optional[int] = None
    wall_seconds: Optional[int] = None
    time_limit_seconds: Optional[int] = None
    # Anyone may read this, so a provider removes names of users, groups and accounts from it.
    pending_reason: Optional[str] = None
    # Each host once, in the batch system's order.
    hosts: tuple[str, ...] = ()
    grid: Optional[GridIdentity] = None
    # On all its nodes together: what it holds or, while it waits, asks for.
    gpus: Optional[int] = None
    # The run sets this, for local jobs too: from `grid`, else from the group, account or user.
    vo: Optional[str] = None
    # The whole reason, where `pending_reason` leaves something out. It may name nodes and people.
    pending_detail: Optional[str] = None
    # When the batch system's own scheduler means to start an idle job.
    planned_start: Optional[int] = None
    # The run sets this, from the plan or else from the queue's waits.
    expected_start: Optional[ExpectedStart] = None


class FinishedJob(NamedTuple):
    """A job that has ended, while the batch system still tells how. `job.state` is unknown."""

    job: Job
    outcome: Outcome
    end_time: Optional[int] = None
    exit_code: Optional[int] = None
    cpu_seconds: Optional[int] = None
    requested_memory_mb: Optional[int] = None
    used_memory_mb: Optional[int] = None
    gpus: Optional[int] = None
