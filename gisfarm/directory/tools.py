"""Runs ldapsearch and ldapmodify, which are many times faster than ldap3 on many entries."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import select
import subprocess
import tempfile
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from gisfarm.directory.installation import environment_for, find_program
from gisfarm.directory.target import Target, unreachable
from gisfarm.pipes import PIPE_BYTES, let_fill, widen

# Older tools take TLS settings only from files and variables that we do not control.
_OLDEST_VERSION = (2, 5)


class Invocation(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]


class ToolError(Exception):
    """A tool ended badly. The exit code is the LDAP result code, or over 128 if there was none."""

    def __init__(self, exit_code: int, stderr: str) -> None:
        super().__init__(stderr)
        self.exit_code = exit_code
        self.stderr = stderr


def find_tool(name: str) -> str | None:
    """The path of ldapsearch or ldapmodify, unless it is missing or too old."""
    try:
        tempfile.gettempdir()
    except OSError:
        # Running one takes temporary files, and the disk is full.
        return None
    program = find_program(name)
    return str(program) if program and _version(program) >= _OLDEST_VERSION else None


def _environment(program: Path) -> dict[str, str]:
    # Loading SASL's plugins is a third of a short call. This folder has none: EXTERNAL is built in.
    return {**environment_for(program), "SASL_PATH": "/dev"}


@functools.cache
def _version(program: Path) -> tuple[int, ...]:
    try:
        done = subprocess.run(
            [program, "-VV"],
            env=_environment(program),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ()
    version = re.search(rb"OpenLDAP: \S+ (\d+)\.(\d+)", done.stderr)
    return tuple(map(int, version.groups())) if version else ()


@contextlib.contextmanager
def tool_invocation(target: Target) -> Iterator[Invocation]:
    """What makes a tool connect just as `connect` does, whatever ldap.conf and ~/.ldaprc say.

    The tools wait for an answer for ever; `tool_output` adds the time-out.
    """
    arguments = ["-H", target.url, "-o", f"nettimeout={target.timeout_seconds}"]
    arguments += ["-Q", "-N", "-Y", "EXTERNAL"] if target.binds_externally else ["-x"]
    if target.uses_tls:
        arguments += ["-ZZ"] if target.start_tls else []
        for name, value in tls_options(target).items():
            arguments += ["-o", f"{name}={value}"]
    with contextlib.ExitStack() as stack:
        if target.bind_dn and (password := target.password()):
            # The tools would take a line end for part of the password. This copy has no name, so
            # that not even a kill leaves it behind.
            copy = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            copy.write(password.encode())
            arguments += ["-D", target.bind_dn, "-y", f"/proc/{os.getpid()}/fd/{copy.fileno()}"]
        yield Invocation(arguments, _environment(find_program("ldapsearch") or Path()))


def tls_options(target: Target) -> dict[str, str]:
    """The target's TLS settings by the names that OpenLDAP gives them."""
    import ssl

    system = ssl.get_default_verify_paths()
    ca_file = target.ca_file or system.cafile
    options = {
        "tls_reqcert": "demand",
        "tls_reqsan": "try",
        "tls_cacert": ca_file,
        "tls_cacertdir": None if ca_file else system.capath,
        "tls_cert": target.cert_file,
        "tls_key": target.key_file or target.cert_file,
    }
    return {name: str(value) for name, value in options.items() if value}


def tool_output(
    target: Target,
    tool: str,
    arguments: Sequence[str],
    stdin: IO[bytes] | None = None,
    pass_fds: Sequence[int] = (),
) -> Generator[bytes, None, None]:
    """Yield what a tool prints. Raises ToolError if it fails, DirectoryError if it falls silent."""
    with tool_invocation(target) as invocation, tempfile.TemporaryFile() as stderr:
        with subprocess.Popen(
            [tool, *invocation.arguments, *arguments],
            env=invocation.environment,
            stdin=stdin or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            pass_fds=pass_fds,
        ) as process:
            assert process.stdout
            try:
                yield from _chunks(target, process.stdout.fileno())
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            stderr.seek(0)
            raise ToolError(process.returncode % 256, stderr.read().decode(errors="replace"))


def _chunks(target: Target, descriptor: int) -> Iterator[bytes]:
    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    widen(descriptor)
    read = 0
    while waiting.poll(target.timeout_seconds * 1000):
        if not (chunk := os.read(descriptor, PIPE_BYTES)):
            return
        yield chunk
        read += len(chunk)
        let_fill(read, len(chunk))
    raise unreachable(target, "timed out")
