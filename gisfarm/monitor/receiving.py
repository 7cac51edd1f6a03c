"""The receiver's process: one thread empties the socket while the other writes the store."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import gc
import mmap
import pickle
import select
import signal
import socket
import sqlite3
import struct
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple, Optional

from gisfarm.config.monitor import MonitorSettings
from gisfarm.monitor.admission import Admission, Counters, RateLimit
from gisfarm.monitor.apmon import MAX_BYTES
from gisfarm.monitor.database import writing
from gisfarm.monitor.storing import Store

# The counters, as the two processes share them.
COUNTERS = struct.Struct(f"={len(dataclasses.fields(Counters))}q")

_MAX_WAITING = 20_000
_BATCH = 1000
_BATCH_SECONDS = 0.1
_PRUNE_SECONDS = 5
# Waking for each datagram costs more than reading it, so they gather in the socket's buffer:
# briefly in the small one that Linux allows by default, and longer in a larger one.
_GATHER_SECONDS_PER_BYTE = 0.003 / 425_984
_MAX_GATHER_SECONDS = 0.02


class Orders(NamedTuple):
    settings: MonitorSettings
    password: Optional[str]
    store: Path
    socket_descriptor: int
    counters_descriptor: int


def main() -> None:
    """Take orders from standard input, and work until it is closed."""
    orders: Orders = pickle.load(sys.stdin.buffer)
    # A service manager signals every process. We end with our parent, and store what waits first.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # The socket's buffer is small, so its thread must not wait long for its turn.
    sys.setswitchinterval(0.0005)
    # A batch is many small tuples with no cycles, which the collector would search again and again.
    gc.set_threshold(100_000)
    with writing(orders.store) as database:
        _Receiving(orders, database).run()


class _Receiving:
    def __init__(self, orders: Orders, database: sqlite3.Connection) -> None:
        self._orders = orders
        self._counters = Counters()
        self._shared = mmap.mmap(orders.counters_descriptor, COUNTERS.size)
        self._admission = Admission(orders.password, self._counters)
        self._store = Store(database, orders.settings, self._counters)
        self._waiting: collections.deque[tuple[bytes, str, int]] = collections.deque()
        self._failure = ""

    def run(self) -> None:
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        print("ready", flush=True)
        prune_at = 0.0
        while reader.is_alive() or self._waiting:
            if len(self._waiting) < _BATCH:
                reader.join(_BATCH_SECONDS)
            try:
                self._write()
                if time.monotonic() >= prune_at:
                    prune_at = time.monotonic() + _PRUNE_SECONDS
                    if self._store.prune(int(time.time())):
                        prune_at = 0
            except sqlite3.Error as error:
                self._complain(f"{self._orders.store}: {error}; reports are being dropped")
            # Not pack_into, which shows a reader zeros first.
            self._shared[:] = COUNTERS.pack(*dataclasses.astuple(self._counters))

    def _read(self) -> None:
        listener = socket.socket(fileno=self._orders.socket_descriptor)
        listener.setblocking(False)
        limit, counters = RateLimit(self._orders.settings), self._counters
        buffer_bytes = listener.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        gather_seconds = min(buffer_bytes * _GATHER_SECONDS_PER_BYTE, _MAX_GATHER_SECONDS)
        poller = select.poll()
        for source in (listener, sys.stdin):
            poller.register(source, select.POLLIN)
        is_last_round = False
        while not is_last_round:
            is_last_round = sys.stdin.fileno() in dict(poller.poll())
            time.sleep(gather_seconds)
            with contextlib.suppress(OSError):
                for _ in range(_MAX_WAITING):
                    data, sender = listener.recvfrom(MAX_BYTES + 1)
                    counters.received += 1
                    now = int(time.time())
                    if not limit.allows(sender[0], now):
                        counters.rate_limited += 1
                    elif len(self._waiting) >= _MAX_WAITING:
                        counters.overflowed += 1
                    else:
                        self._waiting.append((data, sender[0], now))

    def _write(self) -> None:
        taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), _BATCH))]
        if arrivals := [arrival for one in taken if (arrival := self._admission.admit(*one))]:
            try:
                self._store.add(arrivals)
            except sqlite3.Error:
                self._counters.unwritable += len(arrivals)
                raise
            self._counters.stored += len(arrivals)
            self._failure = ""

    def _complain(self, failure: str) -> None:
        if failure != self._failure:
            self._failure = failure
            with contextlib.suppress(OSError):
                print(f"gisfarm: {failure}", file=sys.stderr, flush=True)
