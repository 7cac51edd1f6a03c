"""Publishes at QoS 1 on the socket of a connection that paho has made.

With paho's own `publish`, which makes several system calls for each message, sending takes three
times as long: 12,500 events cost a quarter of a large run more. Only PUBLISH and PUBACK are here.
"""

from __future__ import annotations

import contextlib
import select
import socket
import ssl
import struct
from collections.abc import Iterator
from itertools import cycle
from typing import cast

from gisfarm.events.broker import STEP_SECONDS, Connection

_PUBLISH_AT_QOS_1 = b"\x32"
_PUBACK = b"\x40\x02"
_ACKNOWLEDGEMENT = struct.Struct("!2sH")
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@contextlib.contextmanager
def publishing(connection: Connection) -> Iterator[Publisher]:
    publisher = Publisher(connection)
    try:
        yield publisher
    finally:
        publisher.stop()


class Publisher:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._socket = cast(socket.socket, connection.client.socket())
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._ids = cycle(range(1, 2**16))
        self._unsent, self._received = bytearray(), b""

    def queue(self, topic: str, payload: str) -> int:
        """Return the message's id. The next `exchange` sends it."""
        name, message_id = topic.encode(), next(self._ids)
        body = struct.pack(f"!H{len(name)}sH", len(name), name, message_id) + payload.encode()
        self._unsent += _PUBLISH_AT_QOS_1 + _length(len(body)) + body
        return message_id

    def exchange(self) -> list[int]:
        """Send and receive what can be, and return the ids that the broker has acknowledged."""
        # What a broker has acknowledged before it closed the connection is still to be read.
        with contextlib.suppress(OSError):
            if self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
        try:
            data = self._socket.recv(2**16)
        except _NOT_NOW:
            select.select([self._socket], [self._socket] if self._unsent else [], [], STEP_SECONDS)
            return []
        except OSError:
            data = b""
        if not data:
            raise self._connection.down("the connection was lost")
        received = self._received + data
        whole = len(received) - len(received) % _ACKNOWLEDGEMENT.size
        packets = list(_ACKNOWLEDGEMENT.iter_unpack(received[:whole]))
        self._received = received[whole:]
        if any(kind != _PUBACK for kind, _ in packets):
            raise self._connection.down("its answer is no acknowledgement")
        return [message_id for _, message_id in packets]

    def stop(self) -> None:
        # The broker would take paho's farewell for the end of a message that is half sent.
        if self._unsent:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


def _length(number: int) -> bytes:
    """Seven bits to a byte, the lowest first. The eighth says that more follow."""
    if number < 128:
        return bytes([number])
    return bytes([number % 128 + 128]) + _length(number // 128)
