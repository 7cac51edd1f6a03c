"""Joins gateways' records with the batch system's jobs, by local id, and gives each job its VO."""

from __future__ import annotations

import functools
import importlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from gisfarm.config.settings import Settings
from gisfarm.errors import InputError
from gisfarm.frozen import replace
from gisfarm.gateway_helper.folder import cause_of
from gisfarm.gateway_helper.record import Record, job_number
from gisfarm.grid.cache import Cache
from gisfarm.grid.carry_over import carry_over, news_of
from gisfarm.grid.descriptions import publishable
from gisfarm.grid.gateways.source import Source, policy_of
from gisfarm.grid.requeues import Requeues
from gisfarm.grid.vos import Vos
from gisfarm.model import Farm, GridIdentity, Job, Problem, Snapshot
from gisfarm.subjects import spelled

MAX_FAULTS_NAMED = 3
# How far the gateway's clock may be from that of the batch system.
CLOCK_SKEW_SECONDS = 60
_READERS = {"arc": "handed_over", "gram": "handed_over", "blah": "blah", "spool": "spool"}
_IDENTITY = slice(Record._fields.index("job_id"), Record._fields.index("token_groups") + 1)
# ARC 6 joins a token's issuer and subject with a slash. The subject may itself be a URL.
_TOKEN_SUBJECT = re.compile(r"(https://.+?)/(?:https?://.*|[^/]+)")


def identify(
    settings: Settings,
    snapshot: Snapshot,
    earlier: Farm | None,
    vos: Vos,
    cache: Cache,
    problems: list[Problem],
) -> Farm:
    """The farm, with a VO on each job that has one, and an identity on each grid job."""
    farm = snapshot.farm
    jobs, ended = list(farm.jobs), [finished.job for finished in farm.finished_jobs]
    every_job = [*jobs, *ended]
    gateways = [one for one in settings.grid.gateways if one.jobmanager in (None, snapshot.name)]
    if not (gateways or vos.definitions or any(job.grid for job in every_job)):
        return farm
    complete = _completer(settings, vos)
    if gateways:
        known = {job.local_id: job for job in earlier.jobs if job.grid} if earlier else {}
        sources = [Source(settings, gateway, every_job, cache) for gateway in gateways]
        passes, news = news_of(sources, vos, earlier)
        positions = carry_over(jobs, known, news)
        requeues = Requeues(snapshot, known, cache)
        wanted = [*(jobs[at] for at in positions), *ended]
        originals = list(map(requeues.as_first_submitted, wanted))
        told = _records_by_job(sources, originals, len(positions), problems)
        done = list(map(complete, wanted, told))
        for at, job in zip(positions, done):
            jobs[at] = job
        ended = done[len(positions) :]
        requeues.remember(jobs)
        farm = replace(
            farm,
            unidentified_since=_end_of_outage(sources, cache),
            gateway_passes=passes if all(source.is_read for source in sources) else (),
        )
    else:
        jobs, ended = ([complete(job, ()) for job in some] for some in (jobs, ended))
    finished = tuple(one._replace(job=job) for one, job in zip(farm.finished_jobs, ended))
    return replace(farm, jobs=tuple(jobs), finished_jobs=finished)


def _end_of_outage(sources: Sequence[Source], cache: Cache) -> int | None:
    """Since when a helper had been behind, if it has just caught up."""
    before, kept = cache.section("outages")
    for source in sources:
        if source.behind_since:
            kept[source.folder] = before.get(source.folder, source.behind_since)
    return min((before[folder] for folder in before.keys() - kept.keys()), default=None)


def read_gateway(source: Source, problems: list[Problem]) -> list[Record]:
    """A gateway's good records. Paths may hold users' names, so they stay in a problem's detail."""
    kind = source.gateway.type
    module = importlib.import_module(f"gisfarm.grid.gateways.{_READERS[kind]}")
    try:
        records: list[Record] = list(module.read_records(source))
    except (OSError, InputError) as error:
        detail = f"{source.folder}: {cause_of(error)}"
        problems.append(Problem(f"the {kind} gateway's records cannot be read", detail))
        return []
    source.is_read = True
    problems += source.problems
    if faults := source.faults:
        public = f"records of the {kind} gateway are skipped: {len(faults)}"
        problems.append(Problem(public, "; ".join(faults[:MAX_FAULTS_NAMED])))
    return records


def gaps_of(kind: str, records: Iterable[Record]) -> list[Problem]:
    gaps = sorted({f"job {one.local_id} lacks {one.gap}" for one in records if one.gap})
    public = f"records of the {kind} gateway are incomplete: {len(gaps)}"
    return [Problem(public, "; ".join(gaps[:MAX_FAULTS_NAMED]))] if gaps else []


def _records_by_job(
    sources: Sequence[Source], jobs: Sequence[Job], unfinished: int, problems: list[Problem]
) -> list[list[Record]]:
    """Each gateway's newest record alone: an older one may be that of an earlier job."""
    told: list[list[Record]] = [[] for _ in jobs]
    for source in sources:
        source.jobs = jobs
        by_number, used = defaultdict(list), []
        for record in sorted(read_gateway(source, problems), key=lambda one: -one.submitted_by):
            by_number[job_number(record.local_id)].append(record)
        for position, job in enumerate(jobs):
            for record in by_number.get(job_number(job.local_id), ()):
                if _is_of(job, position >= unfinished, record, source):
                    told[position].append(record)
                    used.append(record)
                    break
        problems += gaps_of(source.gateway.type, used)
    return told


def _is_of(job: Job, has_ended: bool, record: Record, source: Source) -> bool:
    if job.submit_time is None or job.submit_time > record.submitted_by + CLOCK_SKEW_SECONDS:
        return False
    # Twice the skew, since some batch systems list jobs to the minute.
    if has_ended and job.submit_time < (record.accepted_at or 0) - 2 * CLOCK_SKEW_SECONDS:
        return False
    if record.had_ended and not has_ended:
        return False
    if record.user and source.user_name(record.user) != source.user_name(job.user or ""):
        return False
    return record.local_id == job.local_id or _covers(record.local_id, job.local_id)


def _covers(recorded: str, local_id: str) -> bool:
    """Whether an id means a job, or its whole array. Servers' names may be short or left out.

    In 12.3 the 3 is a task, and 12.3@host is a job of a server that no gateway here submits to.
    """
    if "@" in local_id:
        return False
    (recorded, *its_server), (local_id, *server) = recorded.split(".")[:2], local_id.split(".")[:2]
    if its_server and server and its_server[0].lower() != server[0].lower():
        is_task_of_it = server[0].isdigit() and not its_server[0].isdigit()
        if not is_task_of_it:
            return False
    return recorded == local_id or re.fullmatch(r"\d+(\[\])?", recorded) is not None


def _completer(settings: Settings, vos: Vos) -> Callable[[Job, Sequence[Record]], Job]:
    # Many jobs share each answer.
    shown = functools.cache(functools.partial(publishable, policy_of(settings.grid)))
    of_credential = functools.cache(vos.of_credential)

    @functools.cache
    def holder(subject: str | None) -> tuple[str | None, str | None]:
        token = _TOKEN_SUBJECT.fullmatch(subject or "")
        return subject and spelled(subject), token[1] if token else None

    def complete(job: Job, records: Sequence[Record]) -> Job:
        owner = job.user, job.group, job.account
        if not records and not job.grid:
            vo = vos.of_job(None, owner)
            return job._replace(vo=vo) if vo else job
        told: list[Sequence[str | None]] = [record[_IDENTITY] for record in records]  # type: ignore[misc]
        if job.grid:
            told.append(job.grid._replace(description=shown(job.grid.description)))
        job_id, subject, vo, description, fqan, issuer, groups = _merged(told)
        subject, its_issuer = holder(subject)
        issuer = issuer or its_issuer
        vo, fqan = of_credential(vo, fqan, issuer, groups)
        vo = vos.of_job(vo, owner)
        grid = GridIdentity(job_id, subject, vo, description, fqan, issuer, groups)
        return job._replace(grid=grid, vo=vo)

    return complete


def _merged(told: Sequence[Sequence[str | None]]) -> Sequence[str | None]:
    """Each value from the first that has it."""
    if len(told) == 1:
        return told[0]
    return [next(filter(None, values), None) for values in zip(*told)]
