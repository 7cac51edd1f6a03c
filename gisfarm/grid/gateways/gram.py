"""The state files of Globus GRAM: job.HOST.ID, or USER/TAG/LRMS/job.ID since GRAM 5.2."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gisfarm.errors import InputError
from gisfarm.grid.gateways.source import HALF_WRITTEN, Record, Source, field

# Positions of lines. Those after the RSL are missing or different in old versions.
_CONTACT, _STATUS, _LOCAL_IDS, _RSL, _QUEUED_AT = 0, 2, 4, 5, 12
_FAILED_OR_DONE = ("4", "8")
# Lists of any length come first; then the timings, the client's address and the subject.
_SUBJECT = re.compile(r"^(?:\d+\.\d{9} ){7}[-\d ]+\n.*\n(.*)\n", re.MULTILINE)


def read_records(source: Source) -> Iterator[Record]:
    def parse(text: str, modified_at: int) -> list[Record]:
        *lines, unfinished = text.split("\n")
        if unfinished or len(lines) <= _RSL:
            raise InputError(HALF_WRITTEN)
        if lines[_STATUS].strip() in _FAILED_OR_DONE:
            return []
        queued_at = "".join(lines[_QUEUED_AT : _QUEUED_AT + 1]).strip()
        submitted_by = int(queued_at) if re.fullmatch(r"[0-9]{10}", queued_at) else modified_at
        found = _SUBJECT.search("\n".join([*lines[_RSL + 1 :], ""]))
        contact, subject = field(lines[_CONTACT]), field(found[1] if found else None)
        return [
            Record(local_id, submitted_by, None, contact, subject, None, source.cut(lines[_RSL]))
            for local_id in (field(lines[_LOCAL_IDS]) or "").replace(",", " ").split()
        ]

    for entry in source.walk(source.folder, depth=3):
        if entry.name.startswith("job.") and not entry.name.endswith((".lock", ".tmp")):
            yield from source.records_in(entry.path, parse, users_own=True)
