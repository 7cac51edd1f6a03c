"""What `gisfarm doctor` says of job events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gisfarm.config.settings import Settings
from gisfarm.errors import Finding, GisfarmError
from gisfarm.events.broker import connected, require_privacy_of_jobs
from gisfarm.events.outbox import open_outbox, outbox_path
from gisfarm.events.pending import open_pending, pending_path

_CONNECT_SECONDS = 5


def check_events(settings: Settings) -> Iterable[Finding]:
    """Nothing, for a site that does not use events. No event is sent and no file is made."""
    findings: list[Finding] = []
    for check in (_broker, _outbox, _pending):
        try:
            findings += check(settings)
        except GisfarmError as error:
            # The directory is published all the same.
            findings.append(Finding("warning", f"events: {error}", error.remedy))
    return findings


def _broker(settings: Settings) -> Iterator[Finding]:
    if settings.events.broker:
        if settings.events.emit:
            require_privacy_of_jobs(settings)
        with connected(settings.events, _CONNECT_SECONDS) as connection:
            yield Finding("ok", f"events: {connection.url} accepts the connection")


def _outbox(settings: Settings) -> Iterator[Finding]:
    if settings.events.broker and settings.events.emit and outbox_path(settings).exists():
        with open_outbox(settings) as outbox:
            if unsent := outbox.count_unsent():
                remedy = "the next `gisfarm publish` that reaches the broker sends them"
                yield Finding("warning", f"events: {unsent:,} not sent yet", remedy)


def _pending(settings: Settings) -> Iterator[Finding]:
    if pending_path(settings).exists():
        with open_pending(settings) as pending:
            waiting, failed = pending.count_waiting(), pending.count_failed()
        message = (
            f"events: jobs that wait for more events: {waiting:,}; timed out lately: {failed:,}"
        )
        yield Finding("ok", message)
