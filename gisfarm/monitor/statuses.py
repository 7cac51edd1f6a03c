"""The statuses that jobs report, and the state that follows from them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, get_args

from gisfarm.monitor.keys import Value, folded

State = Literal["submitted", "running", "succeeded", "failed", "cancelled", "killed", "lost"]
STATES: tuple[State, ...] = get_args(State)

SUBMITTED = "Submitted"
RUNNING = "Running"
# The command was told to end. Batch systems often kill the monitor before it can say more.
TERMINATING = "Terminating"
SUCCEEDED = "Succeeded"
FAILED = "Failed"
KILLED = "Killed"
CANCELLED = "Terminated by the User"

_STATE_OF: dict[str, State] = {
    SUBMITTED: "submitted",
    "FailedToSubmit": "failed",
    "DataSetNotAvailable": "failed",
    RUNNING: "running",
    TERMINATING: "running",
    SUCCEEDED: "succeeded",
    FAILED: "failed",
    KILLED: "killed",
    CANCELLED: "cancelled",
}
_BY_SPELLING = {folded(status): status for status in _STATE_OF}
_WMAGENT_KILLED = 9999


def standard_status(text: str) -> str:
    """A known status in its own spelling; any other as it is."""
    return _BY_SPELLING.get(folded(text), text)


def is_standard_status(status: str | None) -> bool:
    return status in _STATE_OF


def cms_status(status: str) -> str:
    return status.lower() if status in (SUBMITTED, RUNNING, SUCCEEDED, FAILED, KILLED) else status


def implied_status(values: Mapping[str, Value], state: State | None) -> str | None:
    """What a report without a status tells: CMS's wrappers send none. A new job has no state."""
    if state not in (None, "submitted", "running"):
        return None
    if (code := values.get("JobExitCode")) is not None:
        return SUCCEEDED if code == 0 else KILLED if code == _WMAGENT_KILLED else FAILED
    if state != "running" and not values.keys().isdisjoint(("WorkerNode", "WallTime", "ExeStart")):
        return RUNNING
    if state is None and ("SubmissionTool" in values or values.get("MessageType") == "JobMeta"):
        return SUBMITTED
    return None


def state_after(statuses: Iterable[str]) -> State:
    """The state of a job with these statuses, oldest first. The user's own leave it running."""
    state: State | None = None
    for status in statuses:
        following = _STATE_OF.get(status)
        # Submission is reported once the submit command returns, when the job may have begun.
        is_late = following == "submitted" and state is not None
        # A cancelled job is killed, or fails, because it was cancelled.
        is_effect = state == "cancelled" and following != "succeeded"
        if following and not is_late and not is_effect:
            state = following
    return state or "running"
