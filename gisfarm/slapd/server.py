"""The private slapd: starts it, stops it, and keeps it in line with the settings."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import hashlib
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote, urlsplit

from gisfarm.config.directory import DirectorySettings, ReplicaSettings
from gisfarm.config.settings import Settings
from gisfarm.directory.choice import belongs_to_another_user, private_target
from gisfarm.directory.client import Search, Writer
from gisfarm.directory.differences import deletions
from gisfarm.directory.installation import Slapd, environment_for, find_slapd
from gisfarm.directory.instance import PID_NAME, SOCKET_NAME, Instance, Launch, schema_digest
from gisfarm.directory.names import GLUE, GRID
from gisfarm.directory.target import refusal
from gisfarm.errors import DirectoryError, UsageError
from gisfarm.ldif import Change
from gisfarm.slapd.config import PrivateConfig, address_limit, private_config
from gisfarm.slapd.directives import Database
from gisfarm.slapd.index import branches_of, replica_as_json, top_entry
from gisfarm.state import locked, open_private, private_folder, replacing, state_errors

_LOCK_SECONDS = 180
_ALREADY_EXISTS = 68
APPARMOR_PROFILES = Path("/etc/apparmor.d")

_START_SECONDS = 120
_STOP_SECONDS = 30
# slapd takes memory for every descriptor that it may open.
_MAX_OPEN_FILES = 16384
_CONFIG_NAME = "slapd.conf"
# The lines of slapd.conf that say who may connect and read.
_ACCESS_SETTING = re.compile(r"(?m)^(?:TLS|rootpw |  by dn\.exact=).*")
# The follower is slapd's child, so that a service manager has one process to watch. If it is
# killed while slapd lives, it is started again.
_WITH_FOLLOWER = """
python=$1 state=$2; shift 2
while [ -e /proc/$$/cwd ] && ! "$python" -m gisfarm.slapd.follower "$state" $$; do sleep 2; done &
exec "$@"
"""


class Started(NamedTuple):
    action: Literal["started", "restarted", "already running"]
    urls: list[str]
    has_glue: bool
    restriction: str | None
    # Whether published entries were dropped, which the next publish restores.
    was_emptied: bool = False


def start(
    settings: Settings, port: int | None = None, replicate: dict[str, str] | None = None
) -> Started:
    """Start slapd, or restart it if its settings have changed.

    `port` and `replicate` add to the settings, and hold until others are given or `stop` is called.
    """
    instance, slapd = Instance(settings.state_path), find_slapd()
    with locked(instance.folder / "lock", _LOCK_SECONDS), state_errors(instance.folder):
        pid, last = instance.pid(), instance.last_launch()
        port = port or (last.port_option if last else None)
        replicate = replicate or (last.replicate_option if last else {})
        wanted = _with_options(settings.directory, port, replicate)
        config = private_config(wanted, slapd, _salt(instance))
        has_glue = any(database.suffix == GLUE for database in config.databases)
        launch = Launch(
            urls=config.urls,
            digest=config.digest,
            boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            databases={one.folder: _searchable_digest(one) for one in config.databases},
            branches={one.base: site.url for site in wanted.replicate for one in branches_of(site)},
            sites={replica.site: replica.url for replica in wanted.replicate},
            port_option=port,
            replicate_option=replicate,
            replicas=list(map(replica_as_json, wanted.replicate)),
            schema=schema_digest(),
        )
        started = Started("already running", config.urls, has_glue, config.restriction)
        # On record until they are deleted, in case this start is cut short.
        unwanted = dict.fromkeys(last.branches.keys() - launch.branches if last else (), "")
        if not (pid and last and last.digest == config.digest):
            draft = _checked_draft(instance, slapd, config)
            if pid:
                terminate(instance, pid)
            was_emptied = _prepare_databases(instance, slapd, draft, last, launch)
            instance.record(launch._replace(branches={**launch.branches, **unwanted}))
            _spawn(instance, slapd, draft.replace(instance.folder / _CONFIG_NAME), launch)
            started = started._replace(
                action="restarted" if pid else "started", was_emptied=was_emptied
            )
        _arrange_tree(settings, [GRID, GLUE] if has_glue else [GRID], unwanted)
        instance.record(launch)
        return started


def restart_with_same_settings(settings: Settings) -> None:
    """As `start`, unless the running slapd was started from other settings than these."""
    instance = Instance(settings.state_path)
    if not (last := instance.last_launch()):
        return
    wanted = _with_options(settings.directory, last.port_option, last.replicate_option)
    config = private_config(wanted, find_slapd(), _salt(instance))
    running = os.fsdecode((instance.folder / _CONFIG_NAME).read_bytes())
    if (
        config.urls == last.urls
        and {one.base for site in wanted.replicate for one in branches_of(site)} == {*last.branches}
        and {replica.site: replica.url for replica in wanted.replicate} == last.sites
        and {*_ACCESS_SETTING.findall(config.text)} == {*_ACCESS_SETTING.findall(running)}
    ):
        start(settings)


def stop(settings: Settings) -> bool:
    """End slapd, and say whether it ran. Its entries stay."""
    instance = Instance(settings.state_path)
    if belongs_to_another_user(settings):
        private_target(settings)
    if not instance.folder.is_dir():
        return False
    with locked(instance.folder / "lock", _LOCK_SECONDS), state_errors(instance.folder):
        if pid := instance.pid():
            terminate(instance, pid)
        if last := instance.last_launch():
            instance.record(last._replace(port_option=None, replicate_option={}))
        return bool(pid)


def _with_options(
    settings: DirectorySettings, port: int | None, replicate: dict[str, str]
) -> DirectorySettings:
    replicas = {replica.site: replica for replica in settings.replicate}
    for site, url in replicate.items():
        # The configured credentials are for the configured URL alone.
        if site not in replicas or replicas[site].url != url:
            replicas[site] = ReplicaSettings(site, url)
    try:
        return dataclasses.replace(
            settings,
            port=port or settings.port,
            replicate=tuple(replicas[site] for site in sorted(replicas)),
        )
    except ValueError as error:
        raise UsageError(f"directory: {error}") from None


def _salt(instance: Instance) -> bytes:
    """Kept, so that unchanged passwords give an unchanged configuration."""
    file = instance.folder / "salt"
    with contextlib.suppress(FileNotFoundError):
        if salt := file.read_bytes():
            return salt
    with replacing(file) as new:
        new.write(salt := os.urandom(16))
    return salt


def _checked_draft(instance: Instance, slapd: Slapd, config: PrivateConfig) -> Path:
    """The new slapd.conf. Everything that can be checked is, before a working server is stopped."""
    for database in config.databases:
        private_folder(instance.folder / database.folder)
    draft = instance.folder / f"{_CONFIG_NAME}.draft"
    with replacing(draft) as file:
        file.write(os.fsencode(config.text))
    _run_tool(instance, slapd, "test", "-u", "-f", draft.name)
    held_ports = _listening_ports(pid) if (pid := instance.pid()) else set()
    for url in config.urls:
        if int(url.rpartition(":")[2]) not in held_ports:
            _check_free(url)
    return draft


def _searchable_digest(database: Database) -> str:
    lines = [value for keyword, value in database.directives if keyword == "index"]
    return hashlib.sha256(ascii(lines).encode()).hexdigest()[:16]


def _prepare_databases(
    instance: Instance, slapd: Slapd, config_file: Path, last: Launch | None, launch: Launch
) -> bool:
    """Fit what is stored to the settings. Says whether published entries had to go."""
    # Writes are not synchronous, so only a crash of the whole machine can damage a database.
    was_cut_short = (instance.folder / PID_NAME).exists()
    crashed = last and last.boot_id != launch.boot_id and was_cut_short
    trusted = last.databases if last and not crashed else {}
    was_emptied = False
    for file in list(instance.folder.glob("*/data.mdb")):
        name = file.parent.name
        if name not in trusted or name not in launch.databases:
            file.unlink()
            (file.parent / "lock.mdb").unlink(missing_ok=True)
            was_emptied |= name == "grid"
        elif trusted[name] != launch.databases[name]:
            # Otherwise a search by a newly searchable attribute would miss the old entries.
            _run_tool(
                instance, slapd, "index", "-q", "-t", "-f", config_file.name, "-b", f"o={name}"
            )
    return was_emptied


def _arrange_tree(settings: Settings, suffixes: list[str], unwanted: Iterable[str]) -> None:
    """Make the top entries, and delete the copies that are no longer wanted."""
    writer = Writer(private_target(settings))
    changes = [Change("add", *top_entry(suffix)) for suffix in suffixes]
    for base in unwanted:
        if base.endswith(tuple(suffixes)):
            found = writer.client.search(Search(base, "(objectClass=*)"))
            changes += deletions(entry.dn for entry in found)
    for _, refusals in writer.apply(changes):
        for refused in refusals:
            if refused.code != _ALREADY_EXISTS:
                raise refusal(writer.target, refused.code, refused.message)


def _check_free(url: str) -> None:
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


def _listening_ports(pid: int) -> set[int]:
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        # Renamed in psutil 6.
        sockets = (getattr(process, "net_connections", None) or process.connections)("tcp")
        return {one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN}
    return set()


def _run_tool(instance: Instance, slapd: Slapd, tool: str, *options: str) -> None:
    """Run slaptest or another of the tools that are part of slapd."""
    done = subprocess.run(
        [_runnable(instance, slapd), "-T", tool, *options],
        cwd=instance.folder,
        env=environment_for(slapd.program),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        umask=0o077,
    )
    if done.returncode:
        raise DirectoryError(
            f"slap{tool} failed: {_gist(done.stderr)}",
            remedy=_limit_remedy()
            or "check the 'directory' settings; slapd must be version 2.5 or later",
        )


def _spawn(instance: Instance, slapd: Slapd, config_file: Path, launch: Launch) -> None:
    """Start slapd in its own session, and return once it listens."""
    own_socket = "ldapi://" + quote(f"/proc/self/cwd/{SOCKET_NAME}", safe="")
    # With -d it does not fork, so that its early death is seen, and it logs to standard error.
    options = ["-d", "none", "-f", config_file.name, "-h", " ".join([*launch.urls, own_socket])]
    command: list[str | Path] = [_runnable(instance, slapd), *options]
    # Left to itself, malloc reserves 64 MB for each of several threads.
    environment = {**environment_for(slapd.program), "MALLOC_ARENA_MAX": "2"}
    if launch.replicas:
        state_path = instance.folder.parent.absolute()
        command = ["/bin/sh", "-c", _WITH_FOLLOWER, "sh", sys.executable, state_path, *command]
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    with open(instance.log_file, "ab", opener=open_private) as log:
        log.truncate(0)
        process = subprocess.Popen(
            command,
            cwd=instance.folder,
            env=environment,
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
                remedy=_limit_remedy()
                or f"see {instance.log_file}; removing that folder loses only what the next "
                "publish restores",
            )
        time.sleep(0.01)


def _limit_remedy() -> str | None:
    return f"{limit}: raise that limit" if (limit := address_limit()) else None


def terminate(instance: Instance, pid: int) -> None:
    """End slapd and its follower, which are one process group."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, signal_number)
        deadline = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < deadline:
            if _has_ended(pid):
                return
            time.sleep(0.01)
    raise DirectoryError(f"slapd (pid {pid}) does not end", remedy=f"see {instance.log_file}")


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
