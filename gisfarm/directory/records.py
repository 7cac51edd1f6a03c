"""Jobmanagers, queues and jobs as read back from a directory.

Instants are seconds since the epoch. `None` means unknown, withheld or, for a limit, that there is
none. Where an entry is comes from its DN, which a site cannot forge in an index.
"""

from __future__ import annotations

import calendar
import functools
import re
from typing import NamedTuple, Optional

from gisfarm.ldif import Attributes, Entry, parse_dn

_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)?(\d\d)?(?:[.,]\d+)?(?:Z|([+-]\d\d)(\d\d)?)")
_PARENT = re.compile(r"(?:[^,\\]|\\.)*,(.*)", re.DOTALL)
_NONE = (None,)
_COUNTS = {
    "total_cpus": "farmTotalCPUs",
    "free_cpus": "farmFreeCPUs",
    "total_gpus": "farmTotalGPUs",
    "free_gpus": "farmFreeGPUs",
    "total_jobs": "farmTotalJobs",
    "running_jobs": "farmRunningJobs",
    "idle_jobs": "farmIdleJobs",
    "held_jobs": "farmHeldJobs",
    "suspended_jobs": "farmSuspendedJobs",
}


class PublishedJobManager(NamedTuple):
    site: str
    id: str
    lrms_type: Optional[str]
    lrms_version: Optional[str]
    cluster: Optional[str]
    contact: Optional[str]
    # "stale" once `valid_until` has passed, even if the publisher died saying "ok".
    health: str
    health_info: tuple[str, ...]
    collected_at: Optional[int]
    valid_until: Optional[int]
    total_cpus: Optional[int]
    free_cpus: Optional[int]
    total_gpus: Optional[int]
    free_gpus: Optional[int]
    total_jobs: Optional[int]
    running_jobs: Optional[int]
    idle_jobs: Optional[int]
    held_jobs: Optional[int]
    suspended_jobs: Optional[int]
    attributes: Attributes


class PublishedQueue(NamedTuple):
    site: str
    jobmanager: PublishedJobManager
    name: str
    contact: Optional[str]
    # "unknown" once `valid_until` has passed, whatever the entry says.
    status: str
    valid_until: Optional[int]
    total_cpus: Optional[int]
    free_cpus: Optional[int]
    total_gpus: Optional[int]
    free_gpus: Optional[int]
    total_jobs: Optional[int]
    running_jobs: Optional[int]
    idle_jobs: Optional[int]
    held_jobs: Optional[int]
    suspended_jobs: Optional[int]
    max_running_jobs: Optional[int]
    max_total_jobs: Optional[int]
    max_wall_seconds: Optional[int]
    max_cpu_seconds: Optional[int]
    max_memory_mb: Optional[int]
    priority: Optional[int]
    estimated_wait_seconds: Optional[int]
    worst_wait_seconds: Optional[int]
    # False: the queue admits everyone.
    is_restricted: bool
    authorized_vos: tuple[str, ...]
    # Whether the subject that was asked about is listed. None: no list could be tested, because
    # there is none or it is withheld, or no subject was given.
    lists_subject: Optional[bool]
    # As published, by their LDAP names.
    attributes: Attributes


class PublishedJob(NamedTuple):
    site: str
    jobmanager_id: str
    local_id: str
    state: str
    # The job's entry is under the first.
    queues: tuple[str, ...]
    user: Optional[str]
    name: Optional[str]
    cpus: Optional[int]
    pending_reason: Optional[str]
    submit_time: Optional[int]
    start_time: Optional[int]
    wall_seconds: Optional[int]
    hosts: tuple[str, ...]
    grid_job_id: Optional[str]
    grid_user: Optional[str]
    description: Optional[str]


class Place(NamedTuple):
    """The names in a DN; empty where it has none."""

    site: str
    jobmanager_id: str
    queue: str


@functools.lru_cache(maxsize=4096)
def place_of(dn: str) -> Place:
    # The name nearest to the top counts, so that an entry cannot pose as another site's.
    names = dict(parse_dn(dn))
    return Place(
        names.get("farmsitename", ""),
        names.get("farmjobmanagerid", ""),
        names.get("farmqueuename", ""),
    )


@functools.lru_cache(maxsize=4096)
def parse_time(text: str | None) -> int | None:
    """A GeneralizedTime, or the time at the start of a change number, as seconds."""
    if not (parts := _TIME.match(text or "")):
        return None
    *moment, hours, minutes = map(int, parts.groups("0"))
    offset = hours * 3600 + (-minutes if (parts[7] or "").startswith("-") else minutes) * 60
    try:
        return calendar.timegm(tuple(moment)) - offset
    except ValueError:
        return None


def jobmanager_of(entry: Entry, now: float) -> PublishedJobManager:
    found, place = entry.attributes, place_of(entry.dn)
    valid_until = parse_time(_text(found, "farmValidUntil"))
    is_valid = valid_until is not None and now <= valid_until
    return PublishedJobManager(
        place.site,
        place.jobmanager_id,
        _text(found, "farmLRMSType"),
        _text(found, "farmLRMSVersion"),
        _text(found, "farmClusterName"),
        _text(found, "farmContactString"),
        (_text(found, "farmHealth") if is_valid else None) or "stale",
        tuple(found.get("farmHealthInfo", ())),
        parse_time(_text(found, "farmCollectedAt")),
        valid_until,
        **_counts(found),
        attributes=found,
    )


def queue_of(
    entry: Entry, jobmanager: PublishedJobManager, now: float, lists_subject: bool | None
) -> PublishedQueue:
    found, place = entry.attributes, place_of(entry.dn)
    valid_until = parse_time(_text(found, "farmValidUntil")) or jobmanager.valid_until
    is_valid = valid_until is not None and now <= valid_until
    vos = tuple(found.get("farmAuthorizedVO", ()))
    return PublishedQueue(
        place.site,
        jobmanager,
        place.queue,
        _text(found, "farmContactString") or jobmanager.contact,
        (_text(found, "farmQueueStatus") if is_valid else None) or "unknown",
        valid_until,
        **_counts(found),
        max_running_jobs=_number(found, "farmMaxRunningJobs"),
        max_total_jobs=_number(found, "farmMaxTotalJobs"),
        max_wall_seconds=_number(found, "farmMaxWallClockTime"),
        max_cpu_seconds=_number(found, "farmMaxCPUTime"),
        max_memory_mb=_number(found, "farmMaxMemoryMB"),
        priority=_number(found, "farmPriority"),
        estimated_wait_seconds=_number(found, "farmEstimatedWait"),
        worst_wait_seconds=_number(found, "farmWorstWait"),
        is_restricted=_text(found, "farmRestricted") == "TRUE"
        or bool(vos)
        or lists_subject is not None,
        authorized_vos=vos,
        lists_subject=lists_subject,
        attributes=found,
    )


def job_of(entry: Entry) -> PublishedJob:
    found = entry.attributes
    parent = _PARENT.match(entry.dn) if "\\" in entry.dn else None
    place = place_of(parent[1] if parent else entry.dn.partition(",")[2])
    others = [queue for queue in found.get("farmJobQueue", ()) if queue != place.queue]
    return PublishedJob(
        place.site,
        place.jobmanager_id,
        _text(found, "farmLocalJobID") or "",
        _text(found, "farmJobState") or "unknown",
        (place.queue, *others),
        _text(found, "farmLocalUser"),
        _text(found, "farmJobName"),
        _number(found, "farmCPUs"),
        _text(found, "farmPendingReason"),
        parse_time(_text(found, "farmSubmitTime")),
        parse_time(_text(found, "farmStartTime")),
        _number(found, "farmWallClockTime"),
        tuple(found.get("farmExecHost", ())),
        _text(found, "farmGridJobID"),
        _text(found, "farmGridUser"),
        _text(found, "farmJDL"),
    )


def _counts(found: Attributes) -> dict[str, int | None]:
    return {field: _number(found, name) for field, name in _COUNTS.items()}


def _text(found: Attributes, name: str) -> str | None:
    return found.get(name, _NONE)[0]


def _number(found: Attributes, name: str) -> int | None:
    """LDAP's integers have no bound; one that no real count reaches is taken as unknown."""
    if name not in found:
        return None
    text = found[name][0]
    try:
        return int(text) if len(text) < 19 else None
    except ValueError:
        return None
