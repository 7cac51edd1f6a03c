"""What happened to a job, in order."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from gisfarm.web.documents.rows import Document
from gisfarm.web.formats import age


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
    return age(submitted) if entry["state"] in ("idle", "held") else None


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
