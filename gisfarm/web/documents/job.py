"""One job: its entry in the directory, its record in the history and its own reports."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, Optional

from gisfarm.directory.reader import JobFilter, PublishedJob, PublishedJobManager
from gisfarm.errors import DirectoryError, GisfarmError, StateError
from gisfarm.history.queries import Selection, recent_jobs
from gisfarm.history.record import JobRecord
from gisfarm.history.store import open_history
from gisfarm.monitor.queries import JobDetails, ReportedJob, Reports, open_reports
from gisfarm.web.documents import rows
from gisfarm.web.documents.rows import Document, instant
from gisfarm.web.query import NotFoundError, Query, RequestError
from gisfarm.web.sources import Sources

_MOST_NAMESAKES = 20
_MOST_RUNS = 5


class _BatchJob(NamedTuple):
    """Batch systems reuse ids, so it takes the cluster and the submit time to tell a job."""

    cluster: Optional[str]
    submit_time: Optional[int]
    entry: Optional[PublishedJob] = None
    jobmanager: Optional[PublishedJobManager] = None
    record: Optional[JobRecord] = None

    def reports(self, reports: Reports, local_id: str) -> list[ReportedJob]:
        until = self.record.end_time if self.record and not self.entry else None
        return reports.of_batch_job(self.cluster, local_id, self.submit_time, until)


def one_job(sources: Sources, query: Query) -> Document:
    """Any one of the three sources is enough. One that fails becomes a warning."""
    failures: list[GisfarmError] = []
    local_id, number = (query.text("id") or "").strip() or None, query.number("report")
    if number is not None:
        local_id, known, chosen, runs = _by_report(sources, number, failures)
    elif local_id:
        known = _batch_jobs(sources, local_id, query.text("site"), failures)
        chosen, runs = _choose(known, query), []
        # Reports may come before the first publishing run that sees the job.
        with _noting(failures), open_reports(sources.settings) as reports:
            wanted = chosen or _BatchJob(query.text("cluster"), query.number("submitted"))
            runs = wanted.reports(reports, local_id) if chosen or not known else []
    else:
        raise RequestError("id: name a job")
    if not chosen and not runs:
        raise failures[0] if failures else NotFoundError(f"no job {local_id} is known")
    details = []
    with _noting(failures), open_reports(sources.settings) as reports:
        details = [one for run in runs[-_MOST_RUNS:] if (one := reports.numbered(run.number))]
    personal = sources.shows_personal_data
    _, _, entry, jobmanager, record = chosen or _BatchJob(None, None)
    return {
        "id": local_id,
        "jobmanagers": [rows.jobmanager_row(jobmanager)] if jobmanager else [],
        "entry": entry
        and {**rows.job_row(entry, personal), **rows.fields(entry, ["description"], personal)},
        "record": record and rows.record_row(record, personal),
        "reports": [_report(one, personal) for one in details],
        "earlier_reports": [run.number for run in runs[:-_MOST_RUNS]],
        "namesakes": [_namesake(one) for one in known if one is not chosen],
        "warnings": list(dict.fromkeys(map(str, failures))),
    }


def _by_report(
    sources: Sources, number: int, failures: list[GisfarmError]
) -> tuple[str | None, list[_BatchJob], _BatchJob | None, list[ReportedJob]]:
    with open_reports(sources.settings) as reports:
        if not (details := reports.numbered(number)):
            raise NotFoundError(f"there is no report {number}; old ones are dropped")
        if not (local_id := details.job.local_id):
            return None, [], None, [details.job]
        known = _batch_jobs(sources, local_id, None, failures)
        owners = (one for one in known if details.job in one.reports(reports, local_id))
        return local_id, known, next(owners, None), [details.job]


def _batch_jobs(
    sources: Sources, local_id: str, site: str | None, failures: list[GisfarmError]
) -> list[_BatchJob]:
    """All with this id: the unfinished ones, and then the last to end."""
    jobs: list[_BatchJob] = []
    with _noting(failures):
        reader = sources.reader()
        jobmanagers = {one[:2]: one for one in reader.jobmanagers(site)}
        for entry in reader.jobs(JobFilter(site, ids=[local_id]), with_descriptions=True):
            # The filter also matches grid ids, which are personal.
            if entry.local_id == local_id and (jobmanager := jobmanagers.get(entry[:2])):
                jobs.append(_BatchJob(jobmanager.cluster, entry.submit_time, entry, jobmanager))
    with _noting(failures), open_history(sources.settings) as history:
        unfinished = {job[:2]: place for place, job in enumerate(jobs)}
        for record in recent_jobs(history, Selection(local_id=local_id), _MOST_NAMESAKES):
            place = unfinished.pop((record.cluster, record.submit_time), None)
            if place is None:
                jobs.append(_BatchJob(record.cluster, record.submit_time, record=record))
            else:
                jobs[place] = jobs[place]._replace(record=record)
    return jobs


def _choose(known: list[_BatchJob], query: Query) -> _BatchJob | None:
    cluster, submitted = query.text("cluster"), query.number("submitted")
    jobmanager = query.text("jobmanager")
    fitting = (
        one
        for one in known
        if cluster in (None, one.cluster)
        and submitted in (None, one.submit_time)
        and (not one.jobmanager or jobmanager in (None, one.jobmanager.id))
    )
    return next(fitting, None)


def _namesake(job: _BatchJob) -> Document:
    return {
        "site": job.entry and job.entry.site,
        "cluster": job.cluster,
        "submit_time": instant(job.submit_time),
    }


def _report(details: JobDetails, personal: bool) -> Document:
    values = {name: one for name, one in details.values.items() if personal or not one.key.personal}
    # The row has the latest status, if it may be shown.
    values.pop("Status", None)
    return {
        **rows.report_row(details.job, personal),
        "statuses": [
            {"time": instant(one.time), "status": rows.shown_status(one.status, personal)}
            for one in details.statuses
        ],
        "values": {
            name: {"value": one.value, "unit": one.key.unit} for name, one in values.items()
        },
        "series": {
            name: {
                "unit": one.key.unit,
                "points": [(at, value) for time, value in one.points if (at := instant(time))],
            }
            for name, one in details.series.items()
            if name in values
        },
    }


@contextlib.contextmanager
def _noting(failures: list[GisfarmError]) -> Iterator[None]:
    try:
        yield
    except (DirectoryError, StateError) as error:
        failures.append(error)
