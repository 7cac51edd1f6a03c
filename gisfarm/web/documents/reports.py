"""The jobs that have reported, and the explorer of what they reported."""

from __future__ import annotations

from gisfarm.monitor.keys import OF_THE_NODE, describe
from gisfarm.monitor.queries import KeyInfo, open_reports
from gisfarm.monitor.statuses import STATES
from gisfarm.web.documents.rows import Document, fields, report_row
from gisfarm.web.query import NotFoundError, Query, personal_data_is_off
from gisfarm.web.sources import Sources

_MOST_BINS = 100


def reported_jobs(sources: Sources, query: Query) -> Document:
    personal, (offset, limit) = sources.shows_personal_data, query.paging()
    if (task := query.text("task")) and not personal:
        raise personal_data_is_off("a task id")
    with open_reports(sources.settings) as reports:
        page = reports.jobs(
            state=query.choice("state", STATES),
            task=task,
            search=query.search(),
            search_ids=personal,
            offset=offset,
            limit=limit,
        )
        states = reports.state_counts(task=task, search=query.search(), search_ids=personal)
    receiver = sources.receiver
    return {
        "receiver": receiver
        and {
            "up": receiver.is_running,
            "address": str(receiver.address),
            **fields(receiver.counters, ("received", "stored", "lost", "dropped")),
            **fields(receiver.counters, ("refused_values", "evicted_jobs")),
        },
        "states": states,
        "total": page.total,
        "offset": offset,
        "limit": limit,
        "jobs": [report_row(job, personal) for job in page.jobs],
    }


def explorer(sources: Sources, query: Query) -> Document:
    bins = query.number("bins", 1, _MOST_BINS)
    with open_reports(sources.settings) as reports:
        reported = reports.keys()
        keys = {key.name: key for key in reported if key.jobs and _is_shown(sources, key.name)}
        key, by = (_named_key(sources, keys, query.text(name)) for name in ("key", "by"))
        key = key or keys.get("MemoryMax") or next(iter(keys.values()), None)
        found = key and reports.distribution(key.name, by and by.name, bins=bins)
    return {
        "keys": [fields(one, ("name", "unit", "numeric", "jobs")) for one in keys.values()],
        "key": key and key.name,
        "by": by and by.name,
        "of_the_node": [one.name for one in (key, by) if one and one.name in OF_THE_NODE],
        "labels": found.labels if found else [],
        "edges": found.edges if found else [],
        "groups": [
            {**group._asdict(), "summary": group.summary and group.summary._asdict()}
            for group in (found.groups if found else ())
        ],
    }


def _is_shown(sources: Sources, name: str) -> bool:
    key = describe(name)
    # A status may be in the job's own words.
    return sources.shows_personal_data or not (key.personal or key.name == "Status")


def _named_key(sources: Sources, keys: dict[str, KeyInfo], name: str | None) -> KeyInfo | None:
    if name is None:
        return None
    # Asked first, so that the answer does not tell whether anyone reported such a key.
    if not _is_shown(sources, name):
        raise personal_data_is_off(f"the key {name}")
    if not (key := keys.get(describe(name).name)):
        raise NotFoundError(f"no job has reported the key {name}")
    return key
