"""The control directory of ARC's A-REX.

ARC 6: job.ID.local, job.ID.description and finished/job.ID.status
ARC 7: jobs/<ID in four parts>/local, .../description and finished/ID.status
"""

from __future__ import annotations

from collections.abc import Iterator

from gisfarm.errors import InputError
from gisfarm.grid.gateways.source import HALF_WRITTEN, Record, Source, field, job_number
from gisfarm.grid.mapfile import vo_of_fqan


def read_records(source: Source) -> Iterator[Record]:
    # A-REX keeps and rewrites an ended job's files for weeks, while its local id is free again.
    ended = set()
    with source.noting_faults(finished := f"{source.folder}/finished"):
        ended = {e.name.removeprefix("job.").removesuffix(".status") for e in source.walk(finished)}
    for arc_id, stem in _jobs(source):
        if arc_id in ended:
            continue
        for record in source.records_in(f"{stem}local", _parse, users_own=True):
            if job_number(record.local_id) in source.job_numbers:
                description = source.description_in(f"{stem}description", record.user)
                yield record._replace(job_id=record.job_id or arc_id, description=description)


def _jobs(source: Source) -> Iterator[tuple[str, str]]:
    """Each job's id, and what the paths of its files start with."""
    for entry in source.walk(source.folder):
        if entry.name.startswith("job.") and entry.name.endswith(".local"):
            yield entry.name[len("job.") : -len(".local")], entry.path.removesuffix("local")
        elif entry.name == "jobs" and entry.is_dir(follow_symlinks=False):
            for file in source.walk(entry.path, depth=4):
                if file.name == "local":
                    stem = file.path.removesuffix("local")
                    yield stem.removeprefix(entry.path).replace("/", ""), stem


def _parse(text: str, modified_at: int) -> list[Record]:
    # Without its line end, the id 12 may be the start of 1234.
    if not text.endswith("\n"):
        raise InputError(HALF_WRITTEN)
    # Of several `voms` lines the first counts.
    pairs = (line.partition("=") for line in reversed(text.split("\n")))
    values = {key.strip().lower(): value for key, _, value in pairs}
    local_id = field(values.get("localid"))
    if not local_id:
        return []
    job_id, subject = field(values.get("globalid")), field(values.get("subject"))
    vo = vo_of_fqan(field(values.get("voms")) or "")
    return [Record(local_id, modified_at, None, job_id, subject, vo)]
