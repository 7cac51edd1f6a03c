"""Joins gateways' records with the batch system's jobs, by local id."""

from __future__ import annotations

import importlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gisfarm.config.grid import GatewaySettings, GridSettings
from gisfarm.errors import InputError
from gisfarm.grid.cache import Cache
from gisfarm.grid.files import cause_of
from gisfarm.grid.gateways.source import CLOCK_SKEW_SECONDS, Record, Source, job_number
from gisfarm.grid.requeues import Requeues
from gisfarm.grid.vos import Vos
from gisfarm.model import Farm, GridIdentity, Job, Problem, Snapshot

MAX_FAULTS_NAMED = 3


def identify(
    grid: GridSettings, snapshot: Snapshot, vos: Vos, cache: Cache, problems: list[Problem]
) -> Farm:
    """The farm, with an identity on each job that came through a gateway."""
    farm = snapshot.farm
    gateways = [one for one in grid.gateways if one.jobmanager in (None, snapshot.name)]
    if not gateways:
        return farm
    requeues = Requeues(snapshot, cache)
    every_job = [*farm.jobs, *(finished.job for finished in farm.finished_jobs)]
    originals = list(map(requeues.as_first_submitted, every_job))
    by_number: dict[str, list[tuple[Record, Source]]] = defaultdict(list)
    for gateway in gateways:
        source = Source(gateway, originals, grid.max_description_bytes, cache)
        records = read_gateway(gateway, source, problems)
        for record in sorted(records, key=lambda record: -record.submitted_by):
            by_number[job_number(record.local_id)].append((record, source))

    def identified(job: Job, original: Job) -> Job:
        # Each gateway's newest record alone: an older one may be that of an earlier job.
        newest: dict[Source, Record] = {}
        for record, source in by_number.get(job_number(job.local_id), ()):
            if source not in newest and _is_of(original, record, source):
                newest[source] = record
        if not newest:
            return job
        job_id, subject, vo, description = _merged(list(newest.values()))
        vo = vos.of_job(vo, (job.user, job.group, job.account))
        return job._replace(grid=GridIdentity(job_id, subject, vo, description))

    done = tuple(map(identified, every_job, originals))
    jobs, ended = done[: len(farm.jobs)], done[len(farm.jobs) :]
    requeues.remember(jobs)
    finished = tuple(one._replace(job=job) for one, job in zip(farm.finished_jobs, ended))
    return replace(farm, jobs=jobs, finished_jobs=finished)


def read_gateway(gateway: GatewaySettings, source: Source, problems: list[Problem]) -> list[Record]:
    """A gateway's good records. Paths may hold users' names, so they stay in a problem's detail."""
    module = importlib.import_module(f"gisfarm.grid.gateways.{gateway.type}")
    try:
        _ = source.trusted_uids
        records: list[Record] = list(module.read_records(source))
    except (OSError, InputError) as error:
        detail = f"{source.folder}: {cause_of(error)}"
        problems.append(Problem(f"the {gateway.type} gateway's records cannot be read", detail))
        return []
    if faults := source.faults:
        public = f"records of the {gateway.type} gateway are skipped: {len(faults)}"
        problems.append(Problem(public, "; ".join(sorted(faults)[:MAX_FAULTS_NAMED])))
    return records


def _is_of(job: Job, record: Record, source: Source) -> bool:
    if job.submit_time is None or job.submit_time > record.submitted_by + CLOCK_SKEW_SECONDS:
        return False
    if record.user and source.user_name(record.user) != source.user_name(job.user or ""):
        return False
    return record.local_id == job.local_id or _covers(record.local_id, job.local_id)


def _covers(recorded: str, local_id: str) -> bool:
    """Whether an id means a job, or its whole array. Servers' names may be short or left out."""
    (recorded, *its_server), (local_id, *server) = recorded.split(".")[:2], local_id.split(".")[:2]
    if its_server and server and its_server[0].lower() != server[0].lower():
        return False
    return recorded == local_id or re.fullmatch(r"\d+(\[\])?", recorded) is not None


def _merged(records: Sequence[Record]) -> Sequence[str | None]:
    """Each value from the first record that has it."""
    if len(records) == 1:
        return records[0][3:]
    return [next(filter(None, values), None) for values in zip(*(one[3:] for one in records))]
