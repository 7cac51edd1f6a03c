"""Starts and stops the receiver of job reports.

It works in a child process. In a thread it would queue for the interpreter behind every page
being rendered, and the kernel drops what is not read in time.
"""

from __future__ import annotations

import contextlib
import mmap
import pickle
import socket
import subprocess
import sys
import tempfile
from typing import IO

from gisfarm.config.monitor import Address
from gisfarm.config.settings import Settings
from gisfarm.errors import ConfigError, GisfarmError
from gisfarm.monitor.admission import Counters
from gisfarm.monitor.database import store_path, writing
from gisfarm.monitor.receiving import COUNTERS, Orders
from gisfarm.state import locked, state_errors
from gisfarm.textfiles import read_secret

_SOCKET_BUFFER_BYTES = 8 * 1024 * 1024
_STOP_SECONDS = 30
# The child imports what we import, whatever its working folder holds.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from gisfarm.monitor.receiving import main; main()"
)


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
