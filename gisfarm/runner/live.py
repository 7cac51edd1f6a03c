"""Runs commands on this machine, or through a prefix such as ssh or sudo."""

from __future__ import annotations

import contextlib
import os
import re
import selectors
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import translate
from pathlib import Path

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.model.windows import time_zone
from gisfarm.pipes import PIPE_BYTES, let_fill, widen
from gisfarm.runner.base import Command, Runner

_ALWAYS_REMOVED = ("LC_*", "LANG", "LANGUAGE", "COLUMNS", "LINES", "GISFARM_*")
_REMOTE_SHELLS = {"ssh", "gsissh", "rsh"}
_MAX_STDERR_BYTES = 64 * 1024
_SECONDS_TO_DIE = 0.5


class LiveRunner(Runner):
    """`removed_variables` are patterns of variables that would change the commands' output."""

    def __init__(self, settings: JobManagerSettings, removed_variables: Sequence[str] = ()) -> None:
        self.now = int(time.time())
        self.zone = settings.timezone or local_zone()
        self.token = os.urandom(6).hex()
        self._settings = settings
        self._prefix = shlex.split(settings.prefix or "")
        self._started: list[LiveCommand] = []
        removed = re.compile("|".join(map(translate, (*_ALWAYS_REMOVED, *removed_variables))))
        self._inherited = {name: os.environ[name] for name in os.environ if not removed.match(name)}
        search = settings.environment.get("PATH") or os.environ.get("PATH") or os.defpath
        self._search_path = os.pathsep.join([*map(str, settings.path), search])

    def has(self, program: str) -> bool:
        return bool(self._prefix or shutil.which(program, path=self._search_path))

    def start(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Command:
        variables = {"LC_ALL": "C", **self._settings.environment, **(env or {})}
        command = LiveCommand(argv, self._settings)
        command.launch(
            self._with_prefix(argv, variables),
            {**self._inherited, **variables, "PATH": self._search_path},
        )
        self._started.append(command)
        return command

    def close(self) -> None:
        for command in self._started:
            command.kill()

    def _with_prefix(self, argv: Sequence[str], variables: dict[str, str]) -> list[str]:
        if not self._prefix:
            return list(argv)
        # Neither ssh nor sudo passes the environment on, so it travels as arguments.
        if self._settings.path:
            variables = {**variables, "PATH": self._search_path}
        words = ["env", *(f"{name}={value}" for name, value in variables.items()), *argv]
        uses_shell = self._settings.prefix_uses_shell
        if uses_shell is None:
            uses_shell = any(Path(word).name in _REMOTE_SHELLS for word in self._prefix)
        return [*self._prefix, *([shlex.join(words)] if uses_shell else words)]


class LiveCommand(Command):
    def __init__(self, argv: Sequence[str], settings: JobManagerSettings) -> None:
        super().__init__(argv)
        self._settings = settings
        # Only time spent waiting counts: a command must not time out while we parse its output.
        self._seconds_left = float(settings.timeout)

    def launch(self, full_argv: list[str], env: dict[str, str]) -> None:
        try:
            self._process = subprocess.Popen(
                full_argv,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise self.failure(
                f"cannot be run ({error.strerror})",
                remedy=f"put the folder of {full_argv[0]} on PATH, or in the jobmanager's 'path'",
            ) from None
        assert self._process.stdout
        widen(self._process.stdout.fileno())

    def raw_chunks(self) -> Iterator[bytes]:
        stderr, printed = bytearray(), 0
        try:
            for is_stdout, data in self._output():
                printed += len(data)
                if printed > self._settings.max_output * 1024 * 1024:
                    raise self.failure(f"printed more than {self._settings.max_output} MB")
                if is_stdout:
                    yield data
                elif len(stderr) < _MAX_STDERR_BYTES:
                    stderr += data
            self.exit_code = self._process.wait(self._seconds_left)
        except subprocess.TimeoutExpired:
            raise self.failure(
                f"gave no full answer within {self._settings.timeout} s",
                stderr.decode(errors="replace"),
                remedy="check the batch system's server, or raise the jobmanager's 'timeout'",
            ) from None
        finally:
            self.kill()
        self.stderr = stderr.decode(errors="replace")
        if self.exit_code < 0:
            raise self.failure(f"was killed by signal {-self.exit_code}")

    def kill(self) -> None:
        """End the command's whole process group, unless the command has been seen to exit."""
        if self._process.returncode is None:
            # SIGTERM first, because sudo passes it on to a child that we may not signal.
            for signal_number in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    os.killpg(self._process.pid, signal_number)
                    self._process.wait(_SECONDS_TO_DIE)
        for pipe in (self._process.stdout, self._process.stderr):
            if pipe:
                pipe.close()

    def _output(self) -> Iterator[tuple[bool, bytes]]:
        """Yield (is it standard output, data) until both streams are closed."""
        with selectors.PollSelector() as selector:
            for pipe in filter(None, (self._process.stdout, self._process.stderr)):
                selector.register(pipe, selectors.EVENT_READ)
            read, data = 0, b""
            while selector.get_map():
                began = time.monotonic()
                let_fill(read, len(data))
                ready = selector.select(self._seconds_left)
                self._seconds_left -= time.monotonic() - began
                if self._seconds_left <= 0:
                    raise subprocess.TimeoutExpired(self.argv, self._settings.timeout)
                for key, _ in ready:
                    if data := os.read(key.fd, PIPE_BYTES):
                        read += len(data)
                        yield key.fileobj is self._process.stdout, data
                    else:
                        selector.unregister(key.fileobj)


def local_zone() -> str:
    """This machine's time zone by its IANA name, else by its present offset."""
    name = os.environ.get("TZ", "").lstrip(":") or "/etc/localtime"
    if name.startswith("/"):
        name = os.path.realpath(name).partition("zoneinfo/")[2]
    if name in ("Etc/UTC", "UTC"):
        return "UTC"
    try:
        time_zone(name)
    except ValueError:
        offset = time.strftime("%z")
        return "UTC" if int(offset) == 0 else f"UTC{offset[:3]}:{offset[3:]}"
    return name
