"""The reservations, and the maintenance that every page announces."""

from __future__ import annotations

import itertools
import time

from gisfarm.attributes import RESERVATION
from gisfarm.directory.records import rows_of
from gisfarm.directory.reservations import read_reservations, with_unknown_reservations
from gisfarm.errors import DirectoryError
from gisfarm.web.documents.rows import Document, instant, jobmanager_row
from gisfarm.web.query import Query
from gisfarm.web.sources import Sources

# The days that the timeline covers.
HORIZONS = {"day": 1, "week": 7, "month": 31, "year": 366}

_ANNOUNCED_SECONDS = 14 * 86400
_MOST_OCCURRENCES = 400


def reservations(sources: Sources, query: Query) -> Document:
    personal, site, now = sources.shows_personal_data, query.text("site"), int(time.time())
    (offset, limit), reader = query.paging(), sources.reader()
    found = read_reservations(reader, site, personal=personal)
    shown = found[offset:][:limit]
    last = max(
        ((one.start or 0) if one.recurrence is None else now + 86400 for one in shown), default=0
    )
    fitting = (name for name, days in HORIZONS.items() if last < now + days * 86400)
    span = query.choice("span", HORIZONS) or next(fitting, "year")
    until = now + HORIZONS[span] * 86400
    rows = list(rows_of(RESERVATION, shown, instant, personal=personal))
    for row, one in zip(rows, shown):
        spans = itertools.islice(one.spans(now, until), _MOST_OCCURRENCES)
        row["occurrences"] = [
            {"start": instant(start), "end": instant(end)} for start, end in spans if start < until
        ]
    jobmanagers = reader.jobmanagers(site)
    return {
        "jobmanagers": list(map(jobmanager_row, jobmanagers)),
        "unknown_for": list(map(jobmanager_row, with_unknown_reservations(jobmanagers))),
        "total": len(found),
        "offset": offset,
        "limit": limit,
        "rows": rows,
        "span": span,
        "since": instant(now),
        "until": instant(until),
    }


def coming_maintenance(sources: Sources, site: str | None) -> list[Document]:
    """What is under way or starts within two weeks; that of a whole farm first."""
    try:
        found = read_reservations(sources.reader(), site, personal=False)
    except DirectoryError:
        # The pages that need the directory say that it is down.
        return []
    soon = time.time() + _ANNOUNCED_SECONDS
    coming = [one for one in found if one.is_maintenance and (one.start or 0) < soon]
    coming.sort(key=lambda one: not one.whole_farm)
    return list(rows_of(RESERVATION, coming, instant, personal=False))
