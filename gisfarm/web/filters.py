"""What the templates in pages/ may use.

Every link is relative, so the pages work under any prefix that a proxy gives them.
"""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timezone
from urllib.parse import urlencode

from flask import request
from jinja2 import Environment

from gisfarm import __version__
from gisfarm.attributes import COUNTS, LISTED_KINDS, NUMBERS, QUEUE
from gisfarm.config.monitor import Address
from gisfarm.formats import UNKNOWN, counted, duration, megabytes, percent
from gisfarm.history.record import OUTCOMES
from gisfarm.web import formats, plots
from gisfarm.web.documents.queues import SPANS
from gisfarm.web.documents.reservations import HORIZONS
from gisfarm.web.documents.rows import Document
from gisfarm.web.documents.usage import PERIODS
from gisfarm.web.sources import Sources
from gisfarm.web.timeline import timeline, waited

_TONES = {
    "good": "ok up production running completed succeeded open",
    "calm": "reserved idle submitted",
    "warn": "offline maintenance degraded queueing draining held suspended timeout preempted lost",
    "bad": "down stale closed failed killed out_of_memory node_fail",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


def prepare_templates(environment: Environment, sources: Sources) -> None:
    environment.trim_blocks = environment.lstrip_blocks = True
    for function in (
        *(formats.number, duration, megabytes, formats.value, formats.quantity),
        *(formats.clock, formats.age, counted, formats.sentence, percent, tone),
    ):
        environment.filters[function.__name__] = function
    environment.globals.update(
        link=link,
        here=here,
        totals=totals,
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
        UNKNOWN=UNKNOWN,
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
