"""The state files of Globus GRAM: job.HOST.ID, or USER/TAG/LRMS/job.ID since GRAM 5.2.

GRAM drops the end of the subject that it writes there. The whole one is in the certificates of
USER/HOST/LRMS.TAG.cred, which also holds a key.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Collection
from typing import Optional

from gisfarm.errors import InputError
from gisfarm.gateway_helper.certificates import holder_of
from gisfarm.gateway_helper.descriptions import Policy
from gisfarm.gateway_helper.folder import Folder, cause_of
from gisfarm.gateway_helper.record import HALF_WRITTEN, Record, field

MAX_NAMES_PER_USER = 200_000
TOO_MANY = "too many"
# Positions of lines, with the RSL as one. Those after it are missing or different in old versions.
_CONTACT, _STATUS, _LOCAL_IDS, _RSL, _LRMS, _CREATED_AT, _QUEUED_AT = 0, 2, 4, 5, 7, 11, 12
_FAILED_OR_DONE = ("4", "8")
# Lists of any length come first. Then: timings, address, subject, a state, tag, first local ids.
_TAIL = re.compile(r"^(?:\d+\.\d{9} ){7}[-\d ]+\n.*\n(.*)\n(?:.*\n(.*)\n(?:(.*)\n)?)?", re.M)


def list_jobs(folder: Folder) -> dict[str, str]:
    """Anyone may write in the top folder, so each user's share of the walk is limited."""
    stamps, names_of = {}, Counter[Optional[int]]()
    for top in folder.names():
        owner, paths = folder.owner_of(top), [top]
        while paths:
            path = paths.pop()
            names_of[owner] += 1
            if names_of[owner] > MAX_NAMES_PER_USER:
                if names_of[owner] == MAX_NAMES_PER_USER + 1:
                    stamps[top] = TOO_MANY
                break
            if not path.rpartition("/")[2].startswith("job."):
                if path.count("/") < 3:
                    paths += (f"{path}/{name}" for name in _names(folder, path))
            elif not path.endswith((".lock", ".tmp")):
                stamps[path] = "listed"
    return stamps


def _names(folder: Folder, path: str) -> list[str]:
    try:
        return folder.names(path)
    except OSError:
        # One user's folder must not cost all others theirs. Reading this name notes the fault.
        return ["job.*"]


def read_job(
    folder: Folder, path: str, stamp: str, known: Collection[str], policy: Policy
) -> list[Record]:
    """A record for each local id of the job that is not `known`."""
    if stamp == TOO_MANY:
        raise InputError(f"its owner has more than {MAX_NAMES_PER_USER:,} files here")
    file = folder.read(path)
    *lines, unfinished = file.text.split("\n")
    # The RSL's strings may hold line ends. A quote within one is doubled.
    quotes, end = 0, _RSL
    while end < len(lines) and (quotes := quotes + lines[end].count('"')) % 2:
        end += 1
    if unfinished or end >= len(lines):
        raise InputError(HALF_WRITTEN)
    lines[_RSL : end + 1] = ["\n".join(lines[_RSL : end + 1])]
    tail = _TAIL.search("\n".join([*lines[_RSL + 1 :], ""]))
    start, tag, first_ids = map(field, tail.groups() if tail else ("", "", ""))
    local_ids = (field(lines[_LOCAL_IDS]) or first_ids or "").replace(",", " ").split()
    subject = gap = None
    if local_ids:
        try:
            name = f"{''.join(lines[_LRMS : _LRMS + 1])}.{tag}.cred"
            subject = _whole_subject(folder, path.partition("/")[0], name, file.owner, start or "")
        except (OSError, InputError) as error:
            gap = f"its subject, which GRAM cuts short: the credential: {cause_of(error)}"

    def instant(position: int) -> int | None:
        text = "".join(lines[position : position + 1]).strip()
        return int(text) if re.fullmatch(r"[0-9]{10}", text) else None

    record = Record(
        "",
        instant(_QUEUED_AT) or file.modified_at,
        str(file.owner),
        field(lines[_CONTACT]),
        subject,
        description=policy.apply(lines[_RSL]),
        accepted_at=instant(_CREATED_AT),
        had_ended=lines[_STATUS].strip() in _FAILED_OR_DONE,
        is_exposed=file.is_exposed,
        gap=gap,
    )
    return [record._replace(local_id=one) for one in local_ids if one not in known]


def _whole_subject(folder: Folder, user: str, name: str, owner: int, start: str) -> str | None:
    for host in folder.names(user) if "/" not in name and name.isprintable() else ():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            credential = folder.read(f"{user}/{host}/{name}")
            if credential.owner != owner:
                raise InputError("belongs to another user")
            subject = holder_of(credential.text)
            if not f"{subject}/".startswith(f"{start}/"):
                raise InputError("is that of someone else")
            return field(subject)
    raise InputError("is missing")
