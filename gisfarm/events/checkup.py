"""What `gisfarm doctor` says of job events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from gisfarm.config.ldap import is_loopback
from gisfarm.config.settings import Settings
from gisfarm.errors import Finding, GisfarmError
from gisfarm.events.broker import connected
from gisfarm.events.outbox import open_outbox, outbox_path
from gisfarm.events.pending import open_pending, pending_path

_CONNECT_SECONDS = 5


def check_events(settings: Settings) -> Iterable[Finding]:
    """Nothing, for a site that does not use events. No event is sent and no file is made."""
    findings: list[Finding] = []
    for check in (_broker, _privacy, _outbox, _pending):
        try:
            findings += check(settings)
        except GisfarmError as error:
            # The directory is published all the same.
            findings.append(Finding("warning", f"events: {error}", error.remedy))
    return findings


def _broker(settings: Settings) -> Iterator[Finding]:
    if settings.events.broker:
        with connected(settings.events, _CONNECT_SECONDS) as connection:
            yield Finding("ok", f"events: {connection.url} accepts the connection")


def _privacy(settings: Settings) -> Iterator[Finding]:
    events = settings.events
    address = urlsplit(events.broker or "")
    if address.scheme != "mqtt" or is_loopback(address.hostname or ""):
        return
    exposed = {
        "the password": events.password_file,
        "jobs' owners and names": events.emit and settings.personal_data,
    }
    if what := " and ".join(name for name, is_sent in exposed.items() if is_sent):
        message = f"events: {events.broker} gets {what} without encryption"
        yield Finding("warning", message, "use an mqtts:// broker")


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
