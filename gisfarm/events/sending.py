"""Sends what is in the outbox, in order and within a few seconds."""

from __future__ import annotations

import time
from collections import deque

from gisfarm.config.settings import Settings
from gisfarm.errors import GisfarmError
from gisfarm.events.composing import Composer
from gisfarm.events.outbox import Outbox, Position

# To connect and send, and then to wait for the last acknowledgements.
SENDING_SECONDS = 5
_PARTING_SECONDS = 1
# This many events may be unacknowledged, and so be sent again after a failure.
_WINDOW = 100
_EVENTS_PER_NOTE = 1000


def send_queued(settings: Settings, outbox: Outbox) -> None:
    """An event leaves the outbox when the broker has acknowledged it. Raises GisfarmError."""
    unsent = outbox.unsent()
    if not (upcoming := next(unsent, None)):
        return
    from gisfarm.events.broker import connected

    composer = Composer(settings)
    deadline = time.monotonic() + SENDING_SECONDS
    in_flight: deque[tuple[int, Position]] = deque()
    delivered: list[Position] = []
    with connected(settings.events, SENDING_SECONDS) as broker:
        try:
            while (upcoming and time.monotonic() < deadline) or (
                in_flight and time.monotonic() < deadline + _PARTING_SECONDS
            ):
                if upcoming and len(in_flight) < _WINDOW and time.monotonic() < deadline:
                    position, job = upcoming
                    sent = broker.client.publish(*composer.message(job, position.event), qos=1)
                    in_flight.append((sent.mid, position))
                    upcoming = next(unsent, None)
                else:
                    broker.step()
                while in_flight and in_flight[0][0] in broker.acknowledged:
                    number, position = in_flight.popleft()
                    broker.acknowledged.remove(number)
                    delivered.append(position)
                if len(delivered) >= _EVENTS_PER_NOTE:
                    outbox.mark_sent(delivered[-1])
                    delivered.clear()
        finally:
            if delivered:
                outbox.mark_sent(delivered[-1])
    if upcoming or in_flight:
        raise GisfarmError(f"{broker.url}: not everything was sent in {SENDING_SECONDS} seconds")
