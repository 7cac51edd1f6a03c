"""Starts and ends the private slapd's process."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path
from urllib.parse import quote, urlsplit

from gisfarm.directory.installation import Slapd, environment_for
from gisfarm.directory.instance import PID_NAME, SOCKET_NAME, Instance
from gisfarm.errors import DirectoryError
from gisfarm.state import open_private, replacing

APPARMOR_PROFILES = Path("/etc/apparmor.d")

_START_SECONDS = 120
_STOP_SECONDS = 30
# Enough for an index. slapd takes memory for every descriptor that it may open.
_MAX_OPEN_FILES = 16384


def check_free(url: str) -> None:
    """Raise DirectoryError unless slapd could listen at the URL."""
    parts = urlsplit(url)
    try:
        family, kind, _, _, address = socket.getaddrinfo(
            parts.hostname, parts.port, type=socket.SOCK_STREAM
        )[0]
        with socket.socket(family, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise DirectoryError(
                f"port {parts.port} on {parts.hostname} is in use by another program",
                remedy="choose another port with --port or directory.port",
            ) from None
        raise DirectoryError(
            f"cannot listen at {url}: {error.strerror}",
            remedy="check directory.listen, and use a port above 1023",
        ) from None


def listening_ports(pid: int) -> set[int]:
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        # Renamed in psutil 6.
        sockets = (getattr(process, "net_connections", None) or process.connections)("tcp")
        return {one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN}
    return set()


def run_tool(instance: Instance, slapd: Slapd, tool: str, *options: str, input: str = "") -> str:
    """Run slaptest, slapcat or another of the tools that are part of slapd."""
    done = subprocess.run(
        [_runnable(instance, slapd), "-T", tool, *options],
        cwd=instance.folder,
        env=environment_for(slapd.program),
        input=input.encode(),
        capture_output=True,
        umask=0o077,
    )
    if done.returncode:
        raise DirectoryError(
            f"slap{tool} failed: {_gist(done.stderr)}",
            remedy="check the 'directory' settings; slapd must be version 2.5 or later",
        )
    return done.stdout.decode(errors="replace")


def launch(instance: Instance, slapd: Slapd, config_file: Path, urls: list[str]) -> None:
    """Start slapd in its own session, and return once it listens."""
    own_socket = "ldapi://" + quote(f"/proc/self/cwd/{SOCKET_NAME}", safe="")
    # With -d it does not fork, so that its early death is seen, and it logs to standard error.
    options = ["-d", "none", "-f", config_file.name, "-h", " ".join([*urls, own_socket])]
    with open(instance.log_file, "ab", opener=open_private) as log:
        log.truncate(0)
        process = subprocess.Popen(
            [_runnable(instance, slapd), *options],
            cwd=instance.folder,
            env=environment_for(slapd.program),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            umask=0o077,
            preexec_fn=_limit_open_files,
        )
    deadline = time.monotonic() + _START_SECONDS
    while not (instance.pid() and _accepts(instance)):
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            process.wait()
            raise DirectoryError(
                f"slapd did not start: {_gist(instance.log_file.read_bytes())}",
                remedy=f"see {instance.log_file}; removing that folder loses only what the next "
                "publish restores",
            )
        time.sleep(0.01)


def terminate(instance: Instance, pid: int) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal_number)
        deadline = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < deadline:
            if _has_ended(pid):
                return
            time.sleep(0.01)
    raise DirectoryError(f"slapd (pid {pid}) does not end", remedy=f"see {instance.log_file}")


def was_cut_short(instance: Instance) -> bool:
    """Whether the last slapd had no chance to close its databases."""
    return (instance.folder / PID_NAME).exists()


def _has_ended(pid: int) -> bool:
    """A zombie has ended once its other threads have, which hold its ports until then."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True
    return "State:\tZ" in status and "Threads:\t1\n" in status


def _runnable(instance: Instance, slapd: Slapd) -> Path:
    """slapd, or a copy where AppArmor keeps the original to the system's folders."""
    program = slapd.program.resolve()
    if not (APPARMOR_PROFILES / ".".join(program.parts[1:])).exists():
        return slapd.program
    copy = instance.folder / "slapd"
    with replacing(copy) as file, program.open("rb") as original:
        shutil.copyfileobj(original, file)
        os.fchmod(file.fileno(), 0o700)
    return copy


def _accepts(instance: Instance) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(f"/proc/{instance.pid()}/cwd/{SOCKET_NAME}") == 0


def _limit_open_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, _MAX_OPEN_FILES),) * 2)


def _gist(log: bytes) -> str:
    """slapd's first complaint, without its time stamp and the lines that it always prints."""
    lines = re.sub(r"(?m)^[0-9a-f.]{8,} (0x\w+ )?", "", log.decode(errors="replace")).splitlines()
    complaints = (line for line in lines if not re.match(r"@\(#\)|\t|$|.*warning, threads", line))
    return next(complaints, "it gave no reason").strip()
