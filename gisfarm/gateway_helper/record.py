"""What a gateway says about one batch job. Nothing else is handed over."""

from __future__ import annotations

from typing import NamedTuple, Optional

from gisfarm.errors import InputError

MAX_FIELD_LENGTH = 2048
HALF_WRITTEN = "is half-written"


class Record(NamedTuple):
    local_id: str
    # The batch system had the job by this time, so one submitted later is another job.
    submitted_by: int
    # A name or a uid. The record speaks for this user's jobs alone.
    user: Optional[str] = None
    # These seven are those of GridIdentity.
    job_id: Optional[str] = None
    subject: Optional[str] = None
    vo: Optional[str] = None
    description: Optional[str] = None
    fqan: Optional[str] = None
    issuer: Optional[str] = None
    token_groups: Optional[str] = None
    # When the gateway took the job, so one submitted earlier is another job.
    accepted_at: Optional[int] = None
    # When it was first read. Its local id may since have gone to another job.
    had_ended: bool = False
    # As in File.
    is_exposed: bool = False
    # What is left out of it, and why.
    gap: Optional[str] = None


def job_number(local_id: str) -> str:
    """`12`, from `12.server`, `12_3`, `12[3]` or `12+0`."""
    if local_id.isdigit():
        return local_id
    rest = local_id.lstrip("0123456789")
    return local_id[: -len(rest)] if local_id[:1].isdigit() and rest[0] in "._[+" else local_id


def field(value: str | None) -> str | None:
    """A one-line value of a record, or None if it is blank."""
    if value and len(value) > MAX_FIELD_LENGTH:
        raise InputError(f"holds a value longer than {MAX_FIELD_LENGTH:,} characters")
    return (value or "").strip() or None
