"""What the templates in pages/ may use.

Every link is relative, so the pages work under any prefix that a proxy gives them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from typing import NamedTuple
from urllib.parse import urlencode

from flask import request
from jinja2 import Environment

from gisfarm import __version__, formats
from gisfarm.attributes import COUNTS, LISTED_KINDS, NUMBERS, QUEUE
from gisfarm.config.monitor import Address
from gisfarm.history.record import OUTCOMES
from gisfarm.model.usage import in_service
from gisfarm.web import plots
from gisfarm.web.documents.queues import SPANS
from gisfarm.web.documents.reservations import HORIZONS
from gisfarm.web.documents.rows import Document
from gisfarm.web.documents.usage import PERIODS
from gisfarm.web.sources import Sources

_TONES = {
    "good": "ok up production running completed succeeded open",
    "calm": "reserved idle submitted",
    "warn": "offline maintenance degraded queueing draining held suspended timeout preempted lost",
    "bad": "down stale closed failed killed out_of_memory node_fail",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


def prepare_templates(environment: Environment, sources: Sources) -> None:
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters.update(
        number=formats.rounded,
        value=formats.page_value,
        quantity=formats.quantity,
        duration=formats.duration,
        megabytes=formats.megabytes,
        percent=formats.percent,
        counted=formats.counted,
        clock=formats.clock,
        age=formats.age,
        sentence=formats.sentence,
        tone=tone,
    )
    environment.globals.update(
        link=link,
        here=here,
        totals=totals,
        in_service=in_service,
        queues_by_jobmanager=queues_by_jobmanager,
        timeline=timeline,
        waited=waited,
        receiver_address=lambda: _receiver_address(sources),
        plots=plots,
        now=lambda: datetime.now(timezone.utc),
        personal=sources.shows_personal_data,
        refresh=sources.settings.web.refresh,
        site_name=sources.settings.site_name,
        version=__version__,
        UNKNOWN=formats.UNKNOWN,
        QUEUE=QUEUE,
        LISTED_KINDS=LISTED_KINDS,
        NUMBERS=NUMBERS,
        OUTCOMES=OUTCOMES,
        SPANS=SPANS,
        HORIZONS=HORIZONS,
        PERIODS=PERIODS,
    )


def _receiver_address(sources: Sources) -> str:
    settings = sources.settings
    is_everywhere = settings.monitor.listen in ("0.0.0.0", "::")
    host = settings.host_name if is_everywhere else settings.monitor.listen
    return settings.monitor.to or str(Address(host, settings.monitor.port))


def link(path: str, **parameters: object) -> str:
    given = {
        name: int(value.timestamp()) if isinstance(value, datetime) else value
        for name, value in parameters.items()
        if value not in (None, "")
    }
    top = "../" * (request.path.count("/") - 1) or "./"
    return f"{top}{path}{'?' * bool(given)}{urlencode(given)}"


def here(under: str = "", **changes: object) -> str:
    """This page with some parameters changed."""
    query = urlencode({name: value for name, value in {**request.args, **changes}.items() if value})
    return f"{link(under or request.path[1:])}{'?' * bool(query)}{query}"


def tone(word: str) -> str:
    return _TONE_OF.get(word, "plain")


def totals(jobmanagers: Iterable[Document]) -> Document:
    """Sums over the data that has not expired. A sum of nothing known is unknown."""
    current = [one for one in jobmanagers if not one["expired"]]
    for part, kind in (("used_cpus", "cpus"), ("free_gpus", "gpus")):
        # A share must not be taken of a whole that includes those who do not tell their part.
        if any(one[part] is not None for one in current):
            untold = dict.fromkeys([f"total_{kind}", f"free_{kind}"])
            current = [one if one[part] is not None else {**one, **untold} for one in current]
    keys = [count.key for count in COUNTS]
    known = {key: [one[key] for one in current if one[key] is not None] for key in keys}
    return {name: sum(values) if values else None for name, values in known.items()}


def queues_by_jobmanager(queues: Iterable[Document]) -> dict[tuple[str, str], list[Document]]:
    grouped: dict[tuple[str, str], list[Document]] = {}
    for queue in queues:
        grouped.setdefault((queue["site"], queue["jobmanager"]), []).append(queue)
    return grouped


class Event(NamedTuple):
    time: datetime
    text: str
    # The batch system is trusted, and a report is only what the job says.
    is_reported: bool


def waited(entry: Document) -> float | None:
    """Seconds until an unfinished job started, or until now if it is pending."""
    submitted, started = entry["submit_time"], entry["start_time"]
    if submitted and started:
        return float((started - submitted).total_seconds())
    return formats.age(submitted) if entry["state"] in ("idle", "held") else None


def timeline(batch: Document, reports: Sequence[Document]) -> list[Event]:
    """`batch` is the job's entry or its record, or is empty."""
    eligible = batch.get("eligible_time")
    waits = batch.get("state") in ("idle", "held")
    outcome = str(batch.get("outcome")).replace("_", " ")
    before = {
        "Submitted": batch.get("submit_time"),
        "Became eligible": None if eligible == batch.get("submit_time") else eligible,
        "Started": batch.get("start_time"),
    }
    events = [Event(moment, text, False) for text, moment in before.items() if moment]
    # Of a job that waits, these are about another run.
    for report in (one for one in reports if not (one["outdated"] and waits)):
        events += [
            Event(one["time"], one["status"] or "A hidden status", True)
            for one in report["statuses"]
            if one["time"]
        ]
        if report["state"] == "lost":
            events.append(Event(report["last_seen"], "Fell silent", True))
    if end := batch.get("end_time"):
        is_exact = batch["source"] != "vanished"
        events.append(Event(end, f"Ended: {outcome}" if is_exact else "Found gone", False))
    return sorted(events, key=lambda event: event.time)
