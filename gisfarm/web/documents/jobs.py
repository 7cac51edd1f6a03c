"""The lists of unfinished and of finished jobs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from gisfarm.directory.reader import PublishedJob
from gisfarm.history.queries import UNSUCCESSFUL, Selection, count_jobs, ids_named, recent_jobs
from gisfarm.history.record import OUTCOMES
from gisfarm.history.store import open_history
from gisfarm.job_ids import TypedId
from gisfarm.model import JOB_STATES
from gisfarm.subjects import spelled
from gisfarm.web.documents.rows import Document, instant, job_row, jobmanager_row, record_row
from gisfarm.web.query import ForbiddenError, Query, personal_data_is_off
from gisfarm.web.sources import Sources


def unfinished_jobs(sources: Sources, query: Query) -> Document:
    state, (offset, limit) = query.choice("state", JOB_STATES), query.paging()
    site, jobmanager = query.text("site"), query.text("jobmanager")
    user = _user(sources, query)
    reader = sources.reader()
    jobmanagers = reader.jobmanagers()
    listed = sources.catalog.jobs(reader, jobmanagers)
    jobs = listed.jobs
    if user and jobs and not any(job.user for job in jobs):
        raise ForbiddenError(f"{reader.target.label} does not show the dashboard who owns a job")
    if site or jobmanager:
        jobmanagers = [
            one for one in jobmanagers if site in (None, one.site) and jobmanager in (None, one.id)
        ]
        places = {one[:2] for one in jobmanagers}
        jobs = [job for job in jobs if job[:2] in places]
    if queue := query.text("queue"):
        jobs = [job for job in jobs if queue in job.queues]
    if reason := query.text("reason"):
        jobs = [job for job in jobs if job.pending_reason == reason]
    if user:
        jobs = [job for job in jobs if {user, spelled(user)} & {job.user, job.grid_user}]
    if text := query.search():
        jobs = _search(jobs, text)
    counts = Counter(job.state for job in jobs)
    if state:
        jobs = [job for job in jobs if job.state == state]
    return {
        "jobmanagers": list(map(jobmanager_row, jobmanagers)),
        "jobs_read_at": instant(listed.read_at),
        "states": {one: counts[one] for one in JOB_STATES},
        "total": len(jobs),
        "offset": offset,
        "limit": limit,
        "jobs": [job_row(job, sources.shows_personal_data) for job in jobs[offset:][:limit]],
    }


def finished_jobs(sources: Sources, query: Query) -> Document:
    (offset, limit), (since, until) = query.paging(), query.period()
    selection = Selection(
        query.text("cluster"),
        (query.text("queue") or "").strip() or None,
        _user(sources, query),
        query.choice("outcome", (*OUTCOMES, UNSUCCESSFUL)),
        since=since,
        until=until,
    )
    with open_history(sources.settings) as history:
        if (typed := TypedId(query.text("id") or "")).text:
            selection = selection._replace(local_ids=ids_named(history, typed))
        total = count_jobs(history, selection)
        records = recent_jobs(history, selection, limit, offset) if offset < total else []
    return {
        "total": total,
        "offset": offset,
        "limit": limit,
        "jobs": [record_row(record, sources.shows_personal_data) for record in records],
    }


def _user(sources: Sources, query: Query) -> str | None:
    user = query.text("user")
    if user and not sources.shows_personal_data:
        raise personal_data_is_off("a job's owner")
    return user


def _search(jobs: Sequence[PublishedJob], text: str) -> list[PublishedJob]:
    """The jobs that the text is an id of, and then those that hold it in any letter case."""
    wanted, names = text.casefold(), TypedId(text).names
    found = [job for job in jobs if wanted in _searched_text(job).casefold() or names(job.local_id)]
    return sorted(found, key=lambda job: (job.local_id != text, not names(job.local_id)))


def _searched_text(job: PublishedJob) -> str:
    texts = (
        job.pending_reason,
        job.pending_detail,
        job.user,
        job.name,
        job.grid_user,
        job.grid_job_id,
    )
    return "\n".join((job.local_id, *job.queues, *job.hosts, *filter(None, texts)))
