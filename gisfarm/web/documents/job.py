"""One job: its entry in the directory, its record in the history and its own reports."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import NamedTuple, Optional

from gisfarm.directory.reader import JobFilter, PublishedJob, PublishedJobManager
from gisfarm.directory.records import start_as_of
from gisfarm.errors import DirectoryError, GisfarmError, StateError
from gisfarm.history.queries import Selection, ids_named, recent_jobs
from gisfarm.history.record import JobRecord
from gisfarm.history.store import open_history
from gisfarm.job_ids import TypedId
from gisfarm.model.lifecycle import RunId
from gisfarm.monitor.keys import OF_THE_NODE
from gisfarm.monitor.measurements import clock_skew, distance, is_same_name
from gisfarm.monitor.queries import JobDetails, ReportedJob, Reports, open_reports
from gisfarm.web.documents import rows
from gisfarm.web.documents.rows import Document, instant
from gisfarm.web.query import NotFoundError, Query, RequestError
from gisfarm.web.sources import Sources

_MOST_NAMESAKES = 20
_MOST_COMMANDS = 5
# More than a report may lie outside of its run.
_WAITING_SECONDS = 3


class _Run(NamedTuple):
    """One run of a batch job, as the directory or the history knows it. A page shows one."""

    id: RunId
    entry: Optional[PublishedJob] = None
    jobmanager: Optional[PublishedJobManager] = None
    record: Optional[JobRecord] = None

    # At another site, whose jobs the history and the reports here are seldom about.
    is_foreign: bool = False

    @property
    def end(self) -> int | None:
        return self.record.end_time if self.record and not self.entry else None


def one_job(sources: Sources, query: Query) -> Document:
    """Any one of the three sources is enough. One that fails becomes a warning."""
    failures: list[GisfarmError] = []
    local_id, number = (query.text("id") or "").strip() or None, query.number("report")
    site = query.text("site")
    is_foreign = site not in (None, sources.settings.site_name)
    if number is not None:
        local_id, known, chosen, commands = _by_report(sources, number, failures)
    elif local_id:
        known = _runs(sources, local_id, failures)
        if not known and (full_id := _full_id(sources, local_id, site, failures)) != local_id:
            local_id, known = full_id, _runs(sources, full_id, failures)
        chosen, commands = _choose(known, query, is_foreign), []
        # Reports may come before the first publishing run that sees the job.
        unseen = _Run(RunId(query.text("cluster"), local_id, query.number("submitted"), None))
        if chosen or not (known or is_foreign):
            with _noting(failures), open_reports(sources.settings) as reports:
                commands = _commands_of(chosen or unseen, known or [unseen], reports)
    else:
        raise RequestError("id: name a job")
    if not chosen and not commands and is_foreign and not failures:
        raise NotFoundError(
            f"{site} lists no job {local_id}",
            remedy="it may have ended; only that site's own history tells how",
        )
    if not chosen and not commands:
        raise failures[0] if failures else NotFoundError(f"no job {local_id} is known")
    details, numbers = [], [command.number for command in commands]
    with _noting(failures), open_reports(sources.settings) as reports:
        details = list(filter(None, map(reports.numbered, numbers[-_MOST_COMMANDS:])))
    personal = sources.shows_personal_data
    entry, jobmanager, record = chosen[1:4] if chosen else (None, None, None)
    # The batch system has the last word.
    state = entry.state if entry else record.outcome if record else commands[-1].state
    return {
        "id": local_id,
        "jobmanagers": [rows.jobmanager_row(jobmanager)] if jobmanager else [],
        "entry": entry
        and {**rows.job_row(entry, personal), **rows.fields(entry, ["description"], personal)},
        "record": record and rows.record_row(record, personal),
        "reports": [
            {**_report(one, personal), "outdated": _is_outdated(one.job, chosen)} for one in details
        ],
        "earlier_reports": numbers[:-_MOST_COMMANDS],
        "namesakes": [_namesake(one) for one in known if one is not chosen],
        "warnings": list(dict.fromkeys(map(str, failures))),
        "state": state,
        "expected_start": entry and _expected_start(entry),
    }


def _expected_start(entry: PublishedJob) -> Document | None:
    if start := start_as_of(entry, int(time.time())):
        return {
            "likely": instant(start.likely),
            "latest": instant(start.latest),
            "source": start.source,
        }
    return None


def _by_report(
    sources: Sources, number: int, failures: list[GisfarmError]
) -> tuple[str | None, list[_Run], _Run | None, list[ReportedJob]]:
    with open_reports(sources.settings) as reports:
        if not (details := reports.numbered(number)):
            raise NotFoundError(f"there is no report {number}; old ones are dropped")
        if not (local_id := details.job.local_id):
            return None, [], None, [details.job]
        known = _runs(sources, local_id, failures)
        owners = (one for one in known if details.job in _commands_of(one, known, reports))
        return local_id, known, next(owners, None), [details.job]


def _full_id(sources: Sources, text: str, site: str | None, failures: list[GisfarmError]) -> str:
    """The one id that is meant by a shorter form."""
    typed, found = TypedId(text), set()
    if not typed.prefixes:
        return text
    with _noting(failures):
        reader = sources.reader()
        jobs = sources.catalog.jobs(reader, reader.jobmanagers()).jobs
        found = {
            job.local_id for job in jobs if typed.names(job.local_id) and site in (None, job.site)
        }
    if not found and site in (None, sources.settings.site_name):
        with _noting(failures), open_history(sources.settings) as history:
            found = set(ids_named(history, typed))
    if len(found) > 1:
        raise NotFoundError(
            f"{text} is not one job but {len(found)}, such as {min(found)}",
            remedy="search the jobs or the history for it, to see them all",
        )
    return found.pop() if found else text


def _runs(sources: Sources, local_id: str, failures: list[GisfarmError]) -> list[_Run]:
    """All with this id: the unfinished ones, this site's first, and then the last to end."""
    jobs: list[_Run] = []
    with _noting(failures):
        reader = sources.reader()
        jobmanagers = {one[:2]: one for one in reader.jobmanagers()}
        for entry in reader.jobs(JobFilter(ids=[local_id]), with_descriptions=True):
            # The filter also matches grid ids, which are personal.
            if entry.local_id == local_id and (jobmanager := jobmanagers.get(entry[:2])):
                run_id = RunId(jobmanager.cluster, local_id, entry.submit_time, entry.start_time)
                is_foreign = entry.site != sources.settings.site_name
                jobs.append(_Run(run_id, entry, jobmanager, is_foreign=is_foreign))
    jobs.sort(key=lambda run: run.is_foreign)
    with _noting(failures), open_history(sources.settings) as history:
        for record in recent_jobs(history, Selection(local_id=local_id), _MOST_NAMESAKES):
            place = next(
                (at for at, run in enumerate(jobs) if run.entry and run.id.matches(record.run_id)),
                None,
            )
            if place is None:
                jobs.append(_Run(record.run_id, record=record))
            else:
                jobs[place] = jobs[place]._replace(record=record)
    return jobs


def _commands_of(run: _Run, known: list[_Run], reports: Reports) -> list[ReportedJob]:
    """Each report goes to the one run that it fits best; of equals, the first that is known."""
    of_cluster = {one.id.cluster: reports.of_batch_job(*one.id[:2]) for one in known}
    commands = of_cluster[run.id.cluster]
    skew = clock_skew(
        [(one.ran_at, one.last_seen if one.is_monitored else one.ran_at) for one in commands],
        [
            (one.id.attempt or one.id.submit_time or 0, one.end)
            for one in known
            if (one.id.cluster, one.is_foreign) == (run.id.cluster, run.is_foreign)
        ],
    )
    numbers = {cluster: {one.number for one in own} for cluster, own in of_cluster.items()}

    def owner(report: ReportedJob) -> _Run | None:
        fits = []
        for at, one in enumerate(known):
            gap = distance(report.ran_at - skew, one.id.submit_time, one.id.attempt, one.end)
            if gap is not None and report.number in numbers[one.id.cluster]:
                is_named = is_same_name(one.id.cluster or "", report.cluster or "/")
                # A run that still waits has no claim to what another one was running.
                waits = one.id.attempt is None and report.state != "submitted"
                fits.append((not is_named, one.is_foreign, gap + waits * _WAITING_SECONDS, at))
        return known[min(fits)[-1]] if fits else None

    return [one for one in commands if owner(one) is run]


def _is_outdated(report: ReportedJob, run: _Run | None) -> bool:
    """Whether the batch system gainsays the state that was last reported."""
    if run and run.entry and run.entry.state in ("idle", "held"):
        return report.state != "submitted"
    is_running = not run or (run.entry and run.entry.state != "suspended")
    return not is_running and report.state in ("submitted", "running")


def _choose(known: list[_Run], query: Query, is_foreign: bool) -> _Run | None:
    cluster, submitted = query.text("cluster"), query.number("submitted")
    site, jobmanager, started = (
        query.text("site"),
        query.text("jobmanager"),
        query.number("started"),
    )
    fitting = (
        one
        for one in known
        if cluster in (None, one.id.cluster)
        and submitted in (None, one.id.submit_time)
        and started in (None, one.id.attempt or 0)
        and (site in (None, one.entry.site) if one.entry else not is_foreign)
        and (not one.jobmanager or jobmanager in (None, one.jobmanager.id))
    )
    return next(fitting, None)


def _namesake(job: _Run) -> Document:
    return {
        "site": job.entry and job.entry.site,
        "cluster": job.id.cluster,
        "submit_time": instant(job.id.submit_time),
        "start_time": instant(job.id.attempt),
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
        # Which of the values are not the job's own.
        "of_the_node": sorted(OF_THE_NODE & values.keys()) if details.job.is_monitored else [],
        "refused_values": details.job.refused_values,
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
