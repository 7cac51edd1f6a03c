"""Follows the broker for as long as it is asked to, through any outage."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import time
from collections.abc import Generator, Iterator
from typing import Callable

from gisfarm.config.settings import Settings
from gisfarm.events.broker import BrokerError, Connection, RefusedError, connected
from gisfarm.events.files import Message
from gisfarm.events.payloads import DEFAULT_TOPICS
from gisfarm.state import LockedError, locked

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 20
_LONGEST_PAUSE_SECONDS = 30
_IDLE_SECONDS = 0.5
_BATCH_SIZE = 200


def batches(
    settings: Settings, stopped: Callable[[], bool]
) -> Generator[list[Message], None, None]:
    """Yield messages, and acknowledge them when the next are asked for.

    While the broker is connected and has nothing to deliver, empty batches keep coming.
    """
    topics = settings.events.topics or DEFAULT_TOPICS
    pause, has_connected, last_complaint = 1, False, ""
    with _only_listener(settings):
        while not stopped():
            try:
                with connected(settings.events, _CONNECT_SECONDS, _session(settings)) as connection:
                    connection.subscribe(topics, _CONNECT_SECONDS)
                    _log.info("listening to %s", connection.url)
                    pause, has_connected, last_complaint = 1, True, ""
                    yield from _batches_of(connection, topics, stopped)
            except BrokerError as error:
                if isinstance(error, RefusedError) and not has_connected:
                    raise
                if str(error) != last_complaint:
                    _log.warning("%s; trying again", last_complaint := str(error))
                until = time.monotonic() + pause
                while time.monotonic() < until and not stopped():
                    time.sleep(0.1)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _batches_of(
    connection: Connection, topics: tuple[str, ...], stopped: Callable[[], bool]
) -> Iterator[list[Message]]:
    from paho.mqtt.client import topic_matches_sub

    def wanted() -> list[Message]:
        # The session may still hold subscriptions of earlier settings.
        return [
            Message(one.topic, one.topic, bytes(one.payload))
            for one in arrived
            if any(topic_matches_sub(topic, one.topic) for topic in topics)
        ]

    arrived = connection.messages
    while not stopped():
        count = 0
        try:
            connection.step(0 if arrived else _IDLE_SECONDS)
            while count < len(arrived) < _BATCH_SIZE:
                count = len(arrived)
                connection.step(0)
        except BrokerError:
            # What came at QoS 0 will not come again.
            if last := wanted():
                yield last
            raise
        yield wanted()
        for message in arrived:
            connection.client.ack(message.mid, message.qos)
        arrived.clear()


def _session(settings: Settings) -> str:
    """One for each history, in the 23 letters and digits that every broker accepts."""
    place = f"{settings.host_name}:{settings.state_path}".encode(errors="replace")
    return f"gisfarm{hashlib.sha256(place).hexdigest()[:16]}"


@contextlib.contextmanager
def _only_listener(settings: Settings) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(settings.state_path / "listener.lock"))
        except LockedError:
            raise LockedError(f"another listener is running with {settings.state_path}") from None
        yield
