"""The receiver of job reports.

It works in a child process. In a thread it would queue for the interpreter behind every page
being rendered, and the kernel drops what is not read in time.
"""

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
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, NamedTuple, Optional

from gisfarm.config.monitor import Address, MonitorSettings
from gisfarm.config.settings import Settings
from gisfarm.errors import ConfigError, GisfarmError
from gisfarm.monitor.admission import Admission, Counters, RateLimit
from gisfarm.monitor.apmon import MAX_BYTES
from gisfarm.monitor.database import store_path, writing
from gisfarm.monitor.store import Store
from gisfarm.state import locked, state_errors
from gisfarm.textfiles import read_secret

_SOCKET_BUFFER_BYTES = 8 * 1024 * 1024
_STOP_SECONDS = 30
# The child imports what we import, whatever its working folder holds.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from gisfarm.monitor.receiver import main; main()"
)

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


class Receiver:
    """Use `start` and `stop`, or `with`. `port` overrides the setting; 0 takes a free one."""

    def __init__(self, settings: Settings, port: int | None = None) -> None:
        self._settings = settings
        monitor = settings.monitor
        self.address = Address(monitor.listen, monitor.port if port is None else port)
        self._process: subprocess.Popen[bytes] | None = None
        self._shared: mmap.mmap | None = None
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Receiver:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def counters(self) -> Counters:
        """A fraction of a second old at most. They can still be read after `stop`."""
        return Counters(*COUNTERS.unpack(self._shared[:])) if self._shared else Counters()

    def start(self) -> None:
        """Return once datagrams are being stored, or raise a GisfarmError that says why not."""
        monitor, path = self._settings.monitor, store_path(self._settings)
        password = (
            read_secret(monitor.password_file, ConfigError) if monitor.password_file else None
        )
        with contextlib.ExitStack() as held:
            held.enter_context(locked(path.with_suffix(".lock")))
            # Here a damaged or newer file is an error with a remedy, not a child that died.
            with writing(path):
                pass
            with state_errors(path.parent):
                shared = held.enter_context(tempfile.TemporaryFile(dir=path.parent, buffering=0))
                shared.write(bytes(COUNTERS.size))
                self._shared = mmap.mmap(shared.fileno(), COUNTERS.size)
            with self._bound() as listener:
                descriptors = listener.fileno(), shared.fileno()
                process = self._process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, *sys.path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    bufsize=0,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
            assert process.stdin and process.stdout
            held.callback(_end, process, process.stdin)
            with process.stdout, contextlib.suppress(BrokenPipeError):
                process.stdin.write(pickle.dumps(Orders(monitor, password, path, *descriptors)))
                if process.stdout.readline():
                    self._held = held.pop_all()
                    return
            raise GisfarmError("the receiver of job reports ended as it started")

    def stop(self) -> None:
        """Store what has arrived, and end."""
        self._held.close()

    def _bound(self) -> socket.socket:
        try:
            family, kind, _, _, address = min(
                socket.getaddrinfo(*self.address, type=socket.SOCK_DGRAM)
            )
            with socket.socket(family, kind) as listener:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER_BYTES)
                listener.bind(address)
                self.address = self.address._replace(port=listener.getsockname()[1])
                return listener.dup()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", error)
            raise GisfarmError(
                f"cannot receive job reports on {self.address}: {cause}",
                remedy="change monitor.listen or monitor.port, or set monitor.receive to false",
            ) from None


def _end(process: subprocess.Popen[bytes], orders: IO[bytes]) -> None:
    orders.close()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class Orders(NamedTuple):
    settings: MonitorSettings
    password: Optional[str]
    store: Path
    socket_descriptor: int
    counters_descriptor: int


def main() -> None:
    """The child process: take orders from standard input, and work until it is closed."""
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
    """One thread empties the socket while the other writes the store."""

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
