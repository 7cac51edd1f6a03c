"""The system calls that let one process stand in for another."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import resource
import signal
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Callable, NamedTuple, NoReturn

EXIT_NOT_EXECUTABLE, EXIT_NOT_FOUND = 126, 127
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36


class Helper(NamedTuple):
    pid: int
    line: socket.socket


def become(command: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """Replace this process by a command as a shell would, without Python's traces."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    environment = {**_inherited_environment(), **variables}
    try:
        try:
            os.execvpe(command[0], list(command), environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A script with no #! line.
            os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], environment)
    except (OSError, ValueError) as error:
        is_missing = isinstance(error, (FileNotFoundError, ValueError))
        cause = "command not found" if is_missing else getattr(error, "strerror", error)
        warn(f"{command[0]}: {cause}")
        os._exit(EXIT_NOT_FOUND if is_missing else EXIT_NOT_EXECUTABLE)


def warn(message: str) -> None:
    """Print one line, if standard error can take it."""
    with contextlib.suppress(OSError):
        os.write(2, f"gisfarm: {message}\n".encode(errors="replace"))


def start_helper(work: Callable[[socket.socket], None]) -> Helper | None:
    """Fork a process that holds no file of the job's, only a line to us. None if that fails."""
    try:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            if pid := os.fork():
                return Helper(pid, ours)
            try:
                release_files([theirs.fileno()])
                work(theirs)
            finally:
                os._exit(0)
    except OSError:
        return None


def reserve_streams() -> None:
    """Keep our own files off the numbers of closed streams. A command still finds them closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def release_files(keep: Sequence[int]) -> None:
    """Let go of inherited files, so that a pipe ends when the command closes it."""
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        if descriptor > 2 and descriptor not in keep:
            with contextlib.suppress(OSError):
                os.close(descriptor)


def peak_kilobytes(pid: int) -> int:
    """The most that a process has had resident since it began its program; 0 if it has ended."""
    with contextlib.suppress(OSError, ValueError):
        status = Path(f"/proc/{pid}/status").read_bytes()
        return int(status.partition(b"\nVmHWM:")[2].partition(b"kB")[0])
    return 0


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with(parent: int) -> None:
    """Have SIGKILL, which the parent cannot pass on, reach this process all the same."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)


def end_like(wait_status: int) -> NoReturn:
    """Exit with a child's code, or die of its signal."""
    if not os.WIFSIGNALED(wait_status):
        os._exit(os.WEXITSTATUS(wait_status))
    number = os.WTERMSIG(wait_status)
    # A core dump of ours would overwrite the command's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _prctl(_PR_SET_DUMPABLE, 0)
    with contextlib.suppress(OSError, ValueError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    # A container's first process cannot kill itself.
    os._exit(128 + number)


def _prctl(option: int, value: int) -> None:
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _inherited_environment() -> dict[str, str]:
    """The environment without the LC_CTYPE that Python sets for itself in the C locale."""
    environment = dict(os.environ)
    # Python can inherit a variable with no name, but refuses to start a command with one.
    environment.pop("", None)
    with contextlib.suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        environment.pop("LC_CTYPE", None)
        for name, _, value in (entry.partition("=") for entry in entries):
            if name == "LC_CTYPE":
                environment[name] = value
    return environment
