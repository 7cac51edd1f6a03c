"""Why a job is pending. Slurm's longer reasons name users, groups, accounts and reservations."""

from __future__ import annotations

import re

OTHER = "Other"
_CODE = re.compile(r"[A-Z][A-Za-z]{2,60}")
# Only these words of a longer reason are passed on.
_PHRASES = (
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


def public_reason(text: str) -> str | None:
    if text in ("", "None", "(null)"):
        return None
    if _CODE.fullmatch(text):
        return text
    words = text.replace("_", " ")
    if re.match(r"Reservation .* deleted", words):
        return "ReservationDeleted"
    return next((phrase for phrase in _PHRASES if phrase in words), OTHER)


def is_hold(reason: str | None) -> bool:
    """Whether a job with this public reason is on hold, or waits for a dependency or a date."""
    return bool(reason and _WAITS_FOR_ITS_OWNER.search(reason))
