"""A server's entries, and then each change as it happens (LDAP Sync, RFC 4533).

No cookie is sent, so the server always starts with every entry. A cookie says "since this time" by
the server's clock: one reading that is ahead would hide all changes until that time has come.
"""

from __future__ import annotations

import socket
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from ldap3 import Connection
from ldap3.operation.search import search_operation
from ldap3.utils.asn1 import compute_ber_size, decode_message_fast, decode_sequence

from gisfarm.directory.client import BATCH_CHANGES
from gisfarm.directory.connection import connect
from gisfarm.directory.target import NO_SUCH_OBJECT, Target, referred, refusal, unreachable
from gisfarm.errors import DirectoryError
from gisfarm.ldif import Entry

# Ten times a queue with 50,000 subjects.
MAX_MESSAGE_BYTES = 64 * 1024 * 1024

# Mode refreshAndPersist. Not critical: a server that lacks it sends its entries, and ends.
_SYNC_REQUEST = ("1.3.6.1.4.1.4203.1.9.1.1", False, b"\x30\x03\x0a\x01\x03")
_SYNC_STATE = b"1.3.6.1.4.1.4203.1.9.1.2"
_ENTRY, _DONE, _REFERENCE, _INTERMEDIATE = 4, 5, 19, 25
_DELETED = 3
# The tags of refreshDelete and refreshPresent, which end the first entries.
_REFRESH_ENDS = (b"\xa1", b"\xa2")
# Changes that follow each other this closely make one batch, for at most so long.
_LULL_SECONDS = 0.02
_BATCH_SECONDS = 0.5
_KEEPALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 3}


class Update(NamedTuple):
    entry: Entry
    # Stays the same when an entry is renamed.
    uuid: bytes = b""
    is_deleted: bool = False


class Batch(NamedTuple):
    updates: list[Update]
    # Whether this batch completes the entries that the server had at the start.
    completes: bool = False


def feed(target: Target, base: str, filter: str) -> Generator[Batch, None, None]:
    """Yields until the server ends the search, and an empty batch when it has long been quiet."""
    with connect(target) as connection:
        _ask(connection, base, filter)
        is_complete = False
        try:
            for messages in _messages(connection.socket, target.timeout_seconds):
                if not messages and not is_complete:
                    raise unreachable(target, "timed out")
                updates = []
                for message in messages:
                    kind, fields = message["protocolOp"], [one[3] for one in message["payload"]]
                    if kind == _ENTRY:
                        updates.append(_update(fields, message["controls"]))
                    elif kind == _REFERENCE:
                        raise referred(target, fields[0].decode(errors="replace"))
                    elif kind == _INTERMEDIATE and fields[-1].startswith(_REFRESH_ENDS):
                        yield Batch(updates, completes=not is_complete)
                        updates, is_complete = [], True
                    elif kind != _INTERMEDIATE:
                        yield Batch(updates, completes=(kind, fields[0]) == (_DONE, 0))
                        _raise_unless_success(target, base, fields)
                        return
                yield Batch(updates)
        except OSError as error:
            raise unreachable(target, str(error)) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise DirectoryError(f"{target.label} sent what is not LDAP: {error}") from None


def _ask(connection: Connection, base: str, filter: str) -> None:
    """Sent past `Connection.search`, which holds every answer until the search has ended."""
    if connection.socket.family != socket.AF_UNIX:
        connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            connection.socket.setsockopt(socket.IPPROTO_TCP, option, value)
    request = search_operation(base, filter, "SUBTREE", "NEVER", ["*"], 0, 0, False, False, False)
    connection.send("searchRequest", request, [_SYNC_REQUEST])


def _messages(source: socket.socket, quiet_seconds: float) -> Iterator[list[dict[str, Any]]]:
    """Messages, in the groups in which they come. None, after `quiet_seconds` without any."""
    received = bytearray()
    while True:
        messages: list[dict[str, Any]] = []
        due = 0.0
        while not messages or (len(messages) < BATCH_CHANGES and time.monotonic() < due):
            source.settimeout(_LULL_SECONDS if messages else quiet_seconds)
            try:
                data = source.recv(64 * 1024)
            except socket.timeout:
                break
            if not data and messages:
                break
            if not data:
                raise ConnectionError("it closed the connection")
            if not messages:
                due = time.monotonic() + _BATCH_SECONDS
            received += data
            messages += _take_messages(received)
        yield messages


def _take_messages(received: bytearray) -> Iterator[dict[str, Any]]:
    while len(received) >= 2:
        size, header = compute_ber_size(received[:10])  # type: ignore[no-untyped-call]
        if size > MAX_MESSAGE_BYTES:
            raise ValueError(f"a message of over {MAX_MESSAGE_BYTES >> 20} MB")
        if len(received) < header + size:
            return
        yield decode_message_fast(bytes(received[: header + size]))  # type: ignore[no-untyped-call]
        del received[: header + size]


def _update(fields: list[Any], controls: list[Any] | None) -> Update:
    """The decoder gives each element as a tuple, whose fourth item is the value."""
    attributes = {
        name[3].decode(errors="replace"): [one[3].decode(errors="replace") for one in values[3]]
        for _, _, _, (name, values) in fields[1]
    }
    entry = Entry(fields[0].decode(errors="replace"), attributes)
    for _, _, _, control in controls or ():
        if control[0][3] == _SYNC_STATE:
            value = control[-1][3]
            state, uuid = decode_sequence(value, 0, len(value))[0][3][:2]
            return Update(entry, uuid[3], state[3] == _DELETED)
    return Update(entry)


def _raise_unless_success(target: Target, base: str, result: list[Any]) -> None:
    if result[0] == NO_SUCH_OBJECT:
        raise DirectoryError(f"{target.label} has no {base}")
    if result[0]:
        raise refusal(target, result[0], result[2].decode(errors="replace"))
