"""Sends what is in the outbox, in order and within a few seconds."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gisfarm.config.settings import Settings
from gisfarm.errors import GisfarmError
from gisfarm.events.composing import Composer
from gisfarm.events.outbox import Entry, Outbox

if TYPE_CHECKING:
    from gisfarm.events.broker import Connection

# To connect and send, and then to wait for the last acknowledgements.
SENDING_SECONDS = 5
_PARTING_SECONDS = 1
# This many events may be unacknowledged, and so be sent again after a failure.
_WINDOW = 100
_EVENTS_PER_NOTE = 1000
# How long an event that is too large is tried again, in case the broker's limit is raised.
_OVERSIZED_DAYS = 7
_IDS_SHOWN = 5


def send_queued(settings: Settings, outbox: Outbox) -> None:
    """An event leaves the outbox when the broker has acknowledged it. Raises GisfarmError."""
    if next(outbox.unsent(), None):
        _Sender(settings, outbox).send()


class _Sender:
    """A broker has no way to refuse an event but to close the connection, as for one too large.

    So after a loss events go one at a time. One that then ends a connection is passed over for
    this run, with all that are as large and the later events of their jobs.
    """

    def __init__(self, settings: Settings, outbox: Outbox) -> None:
        self._settings, self._outbox, self._composer = settings, outbox, Composer(settings)
        self._deadline = time.monotonic() + SENDING_SECONDS
        # The message id, size, entry and position of each event that is not acknowledged yet.
        self._in_flight: deque[tuple[int, int, int, int]] = deque()
        self._singly = self._delivered = 0
        self._refused_size = math.inf
        self._passed_over: dict[int, Entry] = {}

    def send(self) -> None:
        from gisfarm.events.broker import BrokerError, connected

        is_done, seconds = False, float(SENDING_SECONDS)
        while not is_done and seconds > 0:
            with connected(self._settings.events, seconds) as broker:
                try:
                    is_done = self._send_over(broker)
                except BrokerError:
                    if self._singly and self._in_flight:
                        self._refused_size = self._in_flight[0][1]
                    self._singly = len(self._in_flight)
                    self._in_flight.clear()
            seconds = self._deadline - time.monotonic()
        complaints = self._settle_passed_over()
        if not is_done:
            complaints.append(f"not everything was sent in {SENDING_SECONDS} seconds")
        if complaints:
            remedy = "raise the broker's limit on a packet's size (Mosquitto: max_packet_size)"
            message = f"{broker.url}: {'; '.join(complaints)}"
            raise GisfarmError(message, remedy=remedy if self._passed_over else None)

    def _send_over(self, broker: Connection) -> bool:
        """Whether all was sent in time."""
        events, in_flight = self._events(), self._in_flight
        upcoming = next(events, None)
        sent: dict[int, int] = {}
        try:
            while (upcoming and time.monotonic() < self._deadline) or (
                in_flight and time.monotonic() < self._deadline + _PARTING_SECONDS
            ):
                has_room = len(in_flight) < (1 if self._singly else _WINDOW)
                if upcoming and has_room and time.monotonic() < self._deadline:
                    topic, payload = upcoming[:2]
                    message = broker.client.publish(topic, payload, qos=1)
                    in_flight.append((message.mid, len(topic) + len(payload), *upcoming[2:]))
                    upcoming = next(events, None)
                else:
                    broker.step()
                while in_flight and in_flight[0][0] in broker.acknowledged:
                    message_id, _, entry, position = in_flight.popleft()
                    broker.acknowledged.remove(message_id)
                    sent[entry] = position + 1
                    self._singly, self._delivered = max(0, self._singly - 1), self._delivered + 1
                    if not self._delivered % _EVENTS_PER_NOTE:
                        self._outbox.mark_sent(sent)
                        sent.clear()
        finally:
            self._outbox.mark_sent(sent)
        return not upcoming and not in_flight

    def _events(self) -> Iterator[tuple[str, str, int, int]]:
        """The topic, payload, entry and position of each event that is to be tried."""
        held_up = set()
        for entry in self._outbox.unsent():
            job = entry.job.cluster, entry.job.local_id
            for position in entry.positions:
                topic, payload = self._composer.message(entry.job, position)
                if job in held_up or len(topic) + len(payload) >= self._refused_size:
                    held_up.add(job)
                    self._passed_over[entry.number] = entry
                    break
                yield topic, payload, entry.number, position

    def _settle_passed_over(self) -> list[str]:
        """Say what the broker does not take. If it took others, give up the oldest of those."""
        if not (entries := self._passed_over.values()):
            return []
        ids = list(dict.fromkeys(entry.job.local_id for entry in entries))
        complaint = (
            f"the broker closes the connection on an event of {self._refused_size:,} bytes, which "
            f"holds up job {', '.join(ids[:_IDS_SHOWN])}{', ...' * (len(ids) > _IDS_SHOWN)}"
        )
        since = time.time() - _OVERSIZED_DAYS * 86400 if self._delivered else 0
        old = {one.number: one.positions.stop for one in entries if one.job.latest_time < since}
        self._outbox.mark_sent(old)
        dropped = f"starts and ends given up after {_OVERSIZED_DAYS} days: {len(old):,}"
        return [complaint, dropped] if old else [complaint]
