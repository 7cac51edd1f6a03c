"""The overview, one queue, and the plain lists of other entries."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from gisfarm.attributes import QUEUE, Kind
from gisfarm.directory.reader import Listing, PublishedJob, PublishedQueue
from gisfarm.directory.records import rows_of
from gisfarm.errors import StateError
from gisfarm.history.bookings import book
from gisfarm.history.queries import Selection, queue_trend, recent_jobs
from gisfarm.history.steps import HOUR, even_steps
from gisfarm.history.store import History, open_history
from gisfarm.model import Window
from gisfarm.model.waits import DayScore, WaitRow, achieved
from gisfarm.web.documents.rows import Document, instant, jobmanager_row
from gisfarm.web.query import NotFoundError, Query, RequestError, personal_data_is_off
from gisfarm.web.sources import Sources

# The seconds of a step, and the number of steps.
SPANS = {"day": (3600, 24), "week": (6 * 3600, 28), "month": (86400, 30)}

_MOST_REASONS = 20


def overview(sources: Sources, query: Query) -> Document:
    listing = sources.reader().listing(query.text("site"))
    return {
        "jobmanagers": list(map(jobmanager_row, listing.jobmanagers)),
        "queues": list(
            rows_of(QUEUE, listing.queues, instant, personal=sources.shows_personal_data)
        ),
    }


def listed(kind: Kind, sources: Sources, query: Query) -> Document:
    """The entries of one of the `LISTED_KINDS`."""
    personal, site, (offset, limit) = (
        sources.shows_personal_data,
        query.text("site"),
        query.paging(),
    )
    if kind.is_private and not personal:
        raise personal_data_is_off(f"the list of {kind.plural}")
    reader = sources.reader()
    records = reader.records(kind, site)
    return {
        "jobmanagers": list(map(jobmanager_row, reader.jobmanagers(site))),
        "total": len(records),
        "offset": offset,
        "limit": limit,
        "rows": list(rows_of(kind, records[offset:][:limit], instant, personal=personal)),
    }


def one_queue(sources: Sources, query: Query) -> Document:
    span = query.choice("span", SPANS) or "day"
    reader = sources.reader()
    listing = reader.listing()
    queue = _named_queue(listing, query)
    catalog = sources.catalog.jobs(reader, listing.jobmanagers)
    pending = (
        job
        for job in catalog.jobs
        if queue.name in job.queues
        and job.state in ("idle", "held")
        and (job.site, job.jobmanager_id) == queue.jobmanager[:2]
    )
    try:
        trend, warnings = _trend(sources, _own_cluster(sources, listing, queue), queue, span), []
    except StateError as error:
        trend, warnings = None, [str(error)]
    return {
        "jobmanagers": [jobmanager_row(queue.jobmanager)],
        "queue": {
            **next(rows_of(QUEUE, [queue], instant, personal=sources.shows_personal_data)),
            "windows": list(map(_window, queue.run_windows)),
        },
        "pending_reasons": _reasons(pending),
        "jobs_read_at": instant(catalog.read_at),
        "trend": trend,
        "warnings": warnings,
        "waits": _waits(queue),
    }


def _waits(queue: PublishedQueue) -> Document:
    rows = sorted(filter(None, map(WaitRow.parse, queue.wait_table)), key=_least_of)
    scores = sorted(filter(None, map(DayScore.parse, queue.wait_scores)))
    jobs, coverage = achieved(scores)
    return {
        "table": [
            {**row._asdict(), **{key: getattr(row, key)._asdict() for key in row._fields[:3]}}
            for row in rows
        ],
        "scored_jobs": jobs,
        "coverage": coverage,
        "days": [
            {**one._asdict(), "day": datetime.fromisoformat(f"{one.day}T12:00+00:00")}
            for one in scores
        ],
    }


def _least_of(row: WaitRow) -> list[int]:
    return [span.least for span in row[:3]]


def _named_queue(listing: Listing, query: Query) -> PublishedQueue:
    name, site, jobmanager = map(query.text, ("queue", "site", "jobmanager"))
    if name is None:
        raise RequestError("queue: name a queue")
    found = [
        queue
        for queue in listing.queues
        if queue.name == name
        and site in (None, queue.site)
        and jobmanager in (None, queue.jobmanager.id)
    ]
    if not found:
        raise NotFoundError(f"the directory has no queue {name}")
    if len(found) > 1:
        raise RequestError(f"{len(found)} queues are called {name}; add site and jobmanager")
    return found[0]


def _window(text: str) -> Document:
    try:
        return {"window": text, "open": Window.parse(text, "UTC").is_open(time.time())}
    except ValueError:
        return {"window": text, "open": None}


def _reasons(pending: Iterable[PublishedJob]) -> list[Document]:
    """The commonest first. A batch system that words a reason for each job has a long tail."""
    times: dict[tuple[str | None, str | None], list[int | None]] = defaultdict(list)
    for job in pending:
        times[job.state, job.pending_reason].append(job.submit_time)
    groups = sorted(times.items(), key=lambda group: -len(group[1]))
    if rest := [one for _, some in groups[_MOST_REASONS:] for one in some]:
        groups[_MOST_REASONS:] = [((None, "(other)"), rest)]
    return [
        {
            "state": state,
            "reason": reason,
            "jobs": len(submitted),
            "oldest_submit_time": instant(min(filter(None, submitted), default=None)),
        }
        for (state, reason), submitted in groups
    ]


def _own_cluster(sources: Sources, listing: Listing, queue: PublishedQueue) -> str | None:
    """Its name in the history. In an index, another site may call its cluster as we call ours."""
    cluster, own_site = queue.jobmanager.cluster, sources.settings.site_name
    is_ours = any(one.cluster == cluster and one.site == own_site for one in listing.jobmanagers)
    return None if is_ours and queue.site != own_site else cluster


def _trend(
    sources: Sources, cluster: str | None, queue: PublishedQueue, span: str
) -> Document | None:
    """Up to now or, where that would show nothing, up to the last job that ended."""
    if cluster is None:
        return None
    step, steps = SPANS[span]

    def up_to(history: History, moment: int) -> tuple[int, list[Document]]:
        until = _end_of_step(moment, step)
        since = until - steps * step
        selection = Selection(cluster, queue.name, since=since, until=until)
        booked = book(history, selection, even_steps(since, step)).sums
        return until, [
            {
                **one._asdict(),
                "start": instant(one.start),
                "core_hours": round(booked[one.start, None].cpu_seconds / HOUR, 6),
            }
            for one in queue_trend(history, cluster, queue.name, since, until, step)
        ]

    with open_history(sources.settings) as history:
        until, periods = up_to(history, int(time.time()))
        if not any(one["jobs"] or one["core_hours"] for one in periods):
            if not (last := recent_jobs(history, Selection(cluster, queue.name, since=1), limit=1)):
                return None
            until, periods = up_to(history, min(last[0].latest_time, until - 1))
    return {
        "span": span,
        "step_seconds": step,
        "until": instant(until),
        "periods": periods,
    }


def _end_of_step(moment: int, step: int) -> int:
    """Steps begin at whole hours and days of the local clock."""
    return moment + step - (moment + time.localtime(moment).tm_gmtoff) % step
