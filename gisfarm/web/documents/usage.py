"""Who uses the farm now, how full it was, and what has changed."""

from __future__ import annotations

import time

from gisfarm.directory.shares import share_rows, unlisted_jobs
from gisfarm.errors import DirectoryError, StateError
from gisfarm.formats import counted
from gisfarm.history.changes import KINDS, Choice, change_row, count_changes, recent_changes
from gisfarm.history.queries import Selection
from gisfarm.history.samples import WHOLE_FARM, Levels, sampled_clusters, sums_of
from gisfarm.history.steps import DAY, HOUR, QUARTER, local_steps, pieces
from gisfarm.history.store import History, open_history
from gisfarm.history.usage import GROUPINGS, usage_of, usage_row
from gisfarm.web.documents.rows import Document, instant, jobmanager_row
from gisfarm.web.query import Query, RequestError, personal_data_is_off
from gisfarm.web.sources import Sources

# In days.
PERIODS = {"day": 1, "week": 7, "month": 30, "year": 365}
_STEP_SIZES = (QUARTER, HOUR, 6 * HOUR, DAY)
_MOST_STEPS = 200
_MOST_DAYS = 3660
_LATEST = 4_133_980_800


def usage(sources: Sources, query: Query) -> Document:
    by, span = query.choice("by", GROUPINGS) or "day", query.choice("span", PERIODS) or "week"
    if by == "user" and not sources.shows_personal_data:
        raise personal_data_is_off("usage by user")
    since, until = _period(query, span)
    document: Document = {"jobmanagers": [], "present": None, "past": None, "warnings": []}
    # Each half of the page is worth having without the other.
    try:
        document.update(_present(sources, query.text("site")))
    except DirectoryError as error:
        document["warnings"].append(str(error))
    try:
        with open_history(sources.settings) as history:
            clusters = list(sampled_clusters(history))
            cluster = query.text("cluster") or next(iter(clusters), None)
            selection = Selection(cluster, query.text("queue"), since=since, until=until)
            document["past"] = {
                "clusters": clusters,
                "cluster": cluster,
                "queue": selection.queue,
                "span": None if query.text("since") or query.text("until") else span,
                "since": instant(since),
                "until": instant(until),
                "samples": _samples(history, selection, since, until),
                "by": by,
                "rows": [usage_row(one, by, instant) for one in usage_of(history, by, selection)],
            }
    except StateError as error:
        document["warnings"].append(str(error))
    return document


def _period(query: Query, span: str) -> tuple[int, int]:
    """Longer spans begin at midnight, so that their first day is a whole one."""
    since, until = query.period()
    until = int(time.time()) + 1 if until is None else until
    if since is None:
        since = max(until - PERIODS[span] * DAY, DAY)
        since = local_steps(QUARTER if span == "day" else DAY)(since)[0]
    if not (0 <= since < until <= min(since + _MOST_DAYS * DAY, _LATEST)):
        raise RequestError(f"since, until: expected at most {_MOST_DAYS} days, from 1970 to 2100")
    return since, until


def _present(sources: Sources, site: str | None) -> Document:
    reader = sources.reader()
    jobmanagers = reader.jobmanagers()
    listed = sources.catalog.jobs(reader, jobmanagers)
    jobmanagers = [one for one in jobmanagers if site in (None, one.site)]
    jobs = [job for job in listed.jobs if job.site == site] if site else listed.jobs
    unlisted = unlisted_jobs(jobs, jobmanagers)
    # The catalog has owners only where they may be shown.
    has_users = any(job.user for job in jobs)
    return {
        "jobmanagers": list(map(jobmanager_row, jobmanagers)),
        "jobs_read_at": instant(listed.read_at),
        "present": {
            "vos": share_rows(jobs, jobmanagers, "vo"),
            "users": share_rows(jobs, jobmanagers, "user") if has_users else None,
            "unlisted_jobs": unlisted,
        },
        "warnings": [f"the directory counts {counted(unlisted)} that it does not list"]
        if unlisted
        else [],
    }


def _samples(history: History, selection: Selection, since: int, until: int) -> list[Document]:
    """The mean levels in each step. They are unknown in a step that has no sample."""
    size = next((one for one in _STEP_SIZES if until - since <= _MOST_STEPS * one), DAY)
    steps = local_steps(size)
    sums = sums_of(history, selection.queue or WHOLE_FARM, since, until, steps)
    means = {step: one.means() for step, cluster, _, one in sums if cluster == selection.cluster}
    return [
        {
            "start": instant(start),
            "end": instant(end),
            **{
                key: one and round(one, 2)
                for key, one in means.get(step, Levels())._asdict().items()
            },
        }
        for step, start, end in pieces(steps, since, until)
    ]


def changes(sources: Sources, query: Query) -> Document:
    kind, (offset, limit) = query.choice("kind", KINDS), query.paging()
    choice = Choice(query.text("cluster"), None, *query.period())
    with open_history(sources.settings) as history:
        counts = count_changes(history, choice)
        found = recent_changes(history, choice._replace(kind=kind), limit, offset)
        lives = sampled_clusters(history)
    if not sources.shows_personal_data:
        found = [one.without_personal_data() for one in found]
    return {
        "watched": [
            {"cluster": cluster, "since": instant(first), "until": instant(last)}
            for cluster, (first, last) in lives.items()
        ],
        "kinds": counts,
        "total": counts[kind] if kind else sum(counts.values()),
        "offset": offset,
        "limit": limit,
        "changes": [change_row(one, instant) for one in found],
    }
