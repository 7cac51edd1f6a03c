"""The control folder of ARC's A-REX.

ARC 6: job.ID.local, job.ID.description and STAGE/job.ID.status
ARC 7: jobs/<ID in four parts>/local, .../description and STAGE/ID.status
"""

from __future__ import annotations

import calendar
import time
from collections import defaultdict
from collections.abc import Collection

from gisfarm.errors import InputError
from gisfarm.gateway_helper.descriptions import Policy
from gisfarm.gateway_helper.folder import File, Folder, cause_of
from gisfarm.gateway_helper.record import HALF_WRITTEN, Record, field

ENDED = "finished"


def list_jobs(folder: Folder) -> dict[str, str]:
    """The path of each job's file, with a stamp that changes when its local id may have."""
    stamps = {}
    # The files of states are a twelfth of all, so they are quicker to list.
    if folder.owner_of("processing") is None:
        names = [name for name in folder.names() if name.startswith("job.")]
        below = ["jobs"]
        for _ in range(5):
            below = [f"{path}/{name}" for path in below for name in folder.names(path)]
        stamps = {path: "listed" for path in names + below if path.endswith((".local", "/local"))}
    # In the order in which a job passes them, so that none is missed as it moves.
    for stage in ("restarting", "processing", ENDED):
        for entry in folder.entries(stage):
            job, _, kind = entry.name.rpartition(".")
            if kind == "status":
                path = f"{job}.local"
                if job[:4] != "job.":
                    path = f"jobs/{job[:3]}/{job[3:6]}/{job[6:9]}/{job[9:]}/local"
                stamps[path] = ENDED if stage == ENDED else str(entry.inode())
    return stamps


def read_job(
    folder: Folder, path: str, stamp: str, known: Collection[str], policy: Policy
) -> list[Record]:
    """The job's record, unless it has no local id yet, or a `known` one."""
    file = folder.read(path)
    # Without its line end, the id 12 may be the start of 1234.
    if file.text and not file.text.endswith("\n"):
        raise InputError(HALF_WRITTEN)
    values = defaultdict(list)
    for line in file.text.split("\n"):
        key, _, value = line.partition("=")
        values[key.strip().lower()].append(value)

    def first(key: str) -> str | None:
        return field(values[key][0]) if values[key] else None

    local_id = first("localid")
    if not local_id or local_id in known:
        return []
    # ARC does not escape line ends in a job's name or arguments.
    if len(values["subject"]) > 1:
        raise InputError("names two subjects")
    stem = path.removesuffix("local")
    job_id = first("globalid") or stem.removeprefix("job.").removeprefix("jobs/").replace("/", "")
    if "://" not in job_id and first("interface") == "org.nordugrid.arcrest" and first("headnode"):
        job_id = f"{(first('headnode') or '').rstrip('/')}/rest/1.0/jobs/{job_id}"
    submitted_by, lifetime = file.modified_at, first("lifetime") or ""
    # A-REX rewrites an ended job's file for weeks. This is when it ended.
    if stamp == ENDED and (cleanup := _instant(first("cleanuptime"))) and lifetime.isdecimal():
        submitted_by = min(submitted_by, max(0, cleanup - int(lifetime)))
    description = gap = None
    if policy.max_bytes and stamp != ENDED:
        try:
            description = _description(folder, f"{stem}description", file, policy)
        except FileNotFoundError:
            pass
        except (OSError, InputError) as error:
            gap = f"its description: {cause_of(error)}"
    record = Record(
        local_id,
        submitted_by,
        str(file.owner),
        job_id.rstrip("."),
        first("subject"),
        description=description,
        fqan=first("voms"),
        # ARC 6 records neither: its subject is ISSUER/SUBJECT.
        issuer=first("tokenclaim.iss"),
        token_groups=field(" ".join(values["tokenclaim.wlcg.groups"][:20])),
        accepted_at=_instant(first("starttime")),
        had_ended=stamp == ENDED,
        is_exposed=file.is_exposed,
        gap=gap,
    )
    return [record]


def _description(folder: Folder, path: str, local: File, policy: Policy) -> str | None:
    file = folder.read(path, may_cut=True)
    if file.owner != local.owner and (file.is_exposed or file.owner not in (0, folder.owner)):
        raise InputError("belongs to another user")
    if not file.text:
        raise InputError(HALF_WRITTEN)
    return policy.apply(file.text, is_whole=file.is_whole)


def _instant(text: str | None) -> int | None:
    try:
        return calendar.timegm(time.strptime(text or "", "%Y%m%d%H%M%SZ"))
    except ValueError:
        return None
