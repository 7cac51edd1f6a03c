"""The reporting API: one job's way to tell a receiver about itself."""

from __future__ import annotations

import itertools
import numbers
import os
import socket
import time
from collections.abc import Mapping
from typing import Any

from gisfarm.config import load_settings
from gisfarm.config.monitor import Address, parse_address
from gisfarm.config.providers import own_job
from gisfarm.config.settings import Settings
from gisfarm.errors import ConfigError, UsageError
from gisfarm.monitor import apmon
from gisfarm.monitor.keys import MAX_ID_BYTES, MAX_NAME_BYTES, PARENT, Value, describe, is_name
from gisfarm.monitor.statuses import cms_status, standard_status
from gisfarm.textfiles import read_secret

TASK_VARIABLE = "GISFARM_TASK_ID"
JOB_VARIABLE = "GISFARM_JOB_ID"
# The array task that the id in JOB_VARIABLE was made in or for, and that so adds nothing to it.
ARRAY_TASK_VARIABLE = "GISFARM_ARRAY_TASK"
DESTINATION_VARIABLE = "GISFARM_MONITOR_TO"
PASSWORD_VARIABLE = "GISFARM_MONITOR_PASSWORD"
DEFAULT_TASK = "default"


def new_job_id() -> str:
    """An id that sorts by time, and that no other submission anywhere will have."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(6).hex()}"


def inherited_job() -> tuple[str | None, str | None]:
    """The job id that the environment gives this process, and its array's if it is a task."""
    if not (job := os.environ.get(JOB_VARIABLE)):
        return None, None
    _, batch = own_job() or (None, None)
    if batch and batch.array_index and os.environ.get(ARRAY_TASK_VARIABLE) != batch.local_id:
        return f"{job}_{batch.array_index}", job
    return job, None


class Reporter:
    """Sends reports about one job.

    `task`, `job` and `to` (HOST:PORT) default to the environment, which is how they reach the
    worker node; `to` then to the configuration. Use `new_job` at submission.
    """

    def __init__(
        self,
        task: str | None = None,
        job: str | None = None,
        *,
        to: str | None = None,
        settings: Settings | None = None,
    ) -> None:
        monitor = (settings or load_settings()).monitor
        self.task = _checked_id("task", task or os.environ.get(TASK_VARIABLE) or DEFAULT_TASK)
        inherited, self._parent = (None, None) if job else inherited_job()
        self.job = _checked_id("job", job or inherited or new_job_id())
        self._destination = _destination(to or os.environ.get(DESTINATION_VARIABLE) or monitor.to)
        self._password = os.environ.get(PASSWORD_VARIABLE, "")
        if self._destination and monitor.password_file and not self._password:
            self._password = read_secret(monitor.password_file, ConfigError)
        self._speaks_cms = monitor.key_names == "cms"
        self._instance = int.from_bytes(os.urandom(4), "big") >> 1
        self._sent = itertools.count()
        self._resolved: tuple[socket.AddressFamily, Any] | None = None
        #: Why the last report could not be sent, or None.
        self.error: str | None = None

    @classmethod
    def new_job(
        cls, task: str | None = None, *, to: str | None = None, settings: Settings | None = None
    ) -> Reporter:
        """A reporter for a job about to be submitted, with a new unique id."""
        return cls(task, new_job_id(), to=to, settings=settings)

    @property
    def to(self) -> str | None:
        """Where reports go, as HOST:PORT, or None if nowhere."""
        return str(self._destination) if self._destination else None

    def environment(self) -> dict[str, str]:
        """The variables that hand this job's identity to the worker node."""
        destination = {DESTINATION_VARIABLE: self.to} if self.to else {}
        _, batch = own_job() or (None, None)
        place = {ARRAY_TASK_VARIABLE: batch.local_id} if batch and batch.array_index else {}
        return {TASK_VARIABLE: self.task, JOB_VARIABLE: self.job, **destination, **place}

    def send(
        self, values: Mapping[str, object] | None = None, *, status: str | None = None
    ) -> bool:
        """Send one report, without values that are None. Returns whether it left this machine.

        The network never raises; `error` says what went wrong. Nothing is acknowledged.
        """
        values = {PARENT: self._parent, **(values or {}), **({"Status": status} if status else {})}
        parameters = self._parameters(values)
        if not self._destination:
            self.error = "there is no destination"
            return False
        envelope = apmon.Datagram(
            self.task, self.job, (), int(time.time()), password=self._password
        )
        try:
            family, address = self._resolved = self._resolved or _resolve(self._destination)
            with socket.socket(family, socket.SOCK_DGRAM) as sender:
                sender.settimeout(1)
                for part in apmon.split(envelope, parameters):
                    sequence = next(self._sent) % apmon.LAST_SEQUENCE + 1
                    numbered = part._replace(instance=self._instance, sequence=sequence)
                    sender.sendto(apmon.encode(numbered), address)
        except (OSError, UnicodeError) as error:
            self.error = f"{self._destination}: {getattr(error, 'strerror', None) or error}"
            self._resolved = None
            return False
        self.error = None
        return True

    def _parameters(self, values: Mapping[str, object]) -> list[apmon.Parameter]:
        named = {checked_key(name): _value(one) for name, one in values.items() if one is not None}
        if "Status" in named:
            status = standard_status(str(named.pop("Status")))
            named = {"Status": cms_status(status) if self._speaks_cms else status, **named}
        if self._speaks_cms and named:
            named = {describe(name).cms_name or name: value for name, value in named.items()}
            named = {**named, "taskId": self.task, "jobId": self.job}
        return [apmon.Parameter.of(name, value) for name, value in named.items()]


def checked_key(name: str) -> str:
    """The name under which a key is sent."""
    if not is_name(name.strip(), MAX_NAME_BYTES):
        raise UsageError(f"the key {name[:40]!r} must be one line of 1 to {MAX_NAME_BYTES} bytes")
    return describe(name.strip()).name


def _checked_id(kind: str, text: str) -> str:
    if not is_name(text.strip(), MAX_ID_BYTES):
        raise UsageError(f"the {kind} id must be one line of 1 to {MAX_ID_BYTES} bytes")
    return text.strip()


def _destination(text: str | None) -> Address | None:
    try:
        return parse_address(text) if text else None
    except ValueError as error:
        raise UsageError(f"the destination {text!r}: {error}") from None


def _resolve(destination: Address) -> tuple[socket.AddressFamily, Any]:
    found = socket.getaddrinfo(*destination, type=socket.SOCK_DGRAM)
    # UDP cannot tell which address listens, and a receiver is on IPv4 unless told otherwise.
    family, _, _, _, address = min(found, key=lambda one: one[0] != socket.AF_INET)
    return family, address


def _value(value: Any) -> Value:
    # The abstract types take in NumPy's numbers too.
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else str(value)
