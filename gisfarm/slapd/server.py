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
import time
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote, urlsplit

from gisfarm.config.directory import DirectorySettings, ReplicaSettings
from gisfarm.config.settings import Settings
from gisfarm.directory.connection import connect
from gisfarm.directory.installation import Slapd, environment_for, find_slapd
from gisfarm.directory.instance import PID_NAME, SOCKET_NAME, Instance, Launch
from gisfarm.directory.names import GLUE, GRID
from gisfarm.directory.target import private_target, refusal
from gisfarm.errors import DirectoryError, UsageError
from gisfarm.ldif import Entry, format_line, parse_dn, parse_entries
from gisfarm.slapd.config import PrivateConfig, private_config
from gisfarm.slapd.directives import Database
from gisfarm.slapd.index import glue_parents
from gisfarm.state import locked, open_private, private_folder, replacing, state_errors

_LOCK_SECONDS = 180
_ALREADY_EXISTS = 68
APPARMOR_PROFILES = Path("/etc/apparmor.d")

_START_SECONDS = 120
_STOP_SECONDS = 30
# Enough for an index. slapd takes memory for every descriptor that it may open.
_MAX_OPEN_FILES = 16384


class Started(NamedTuple):
    action: Literal["started", "restarted", "renewed", "already running"]
    urls: list[str]
    has_glue: bool
    # Whether published entries were dropped, which the next publish restores.
    was_emptied: bool = False


def start(
    settings: Settings, port: int | None = None, replicate: dict[str, str] | None = None
) -> Started:
    """Start slapd, or restart it if its settings have changed or it has taken too much memory.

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
            databases={one.folder: shape(one) for one in config.databases if one.folder},
            branches={one.suffix: digest(one.options) for one in config.followers},
            sites={replica.site: replica.url for replica in wanted.replicate},
            port_option=port,
            replicate_option=replicate,
        )
        is_unchanged = pid and last and last.digest == config.digest
        if is_unchanged and not instance.is_swollen():
            instance.record(launch)
            _add_top_entries(settings, wanted, has_glue)
            return Started("already running", config.urls, has_glue)

        # Everything that can be checked is, before a working server is stopped.
        draft = _write_draft(instance, config)
        run_tool(instance, slapd, "test", "-u", "-f", draft.name)
        held_ports = listening_ports(pid) if pid else set()
        for url in config.urls:
            if int(url.rpartition(":")[2]) not in held_ports:
                check_free(url)
        if pid:
            terminate(instance, pid)
        was_emptied = drop_unusable_databases(instance, last, launch)
        drop_outdated_branches(instance, slapd, draft, last, launch)
        instance.record(launch)
        _spawn(instance, slapd, draft.replace(draft.with_suffix("")), config.urls)
        _add_top_entries(settings, wanted, has_glue)
        if is_unchanged:
            return Started("renewed", config.urls, has_glue, was_emptied)
        return Started("restarted" if pid else "started", config.urls, has_glue, was_emptied)


def stop(settings: Settings) -> bool:
    """End slapd, and say whether it ran. Its entries stay."""
    instance = Instance(settings.state_path)
    if instance.belongs_to_another_user():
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


def _write_draft(instance: Instance, config: PrivateConfig) -> Path:
    for folder in filter(None, (database.folder for database in config.databases)):
        private_folder(instance.folder / folder)
    draft = instance.folder / "slapd.conf.draft"
    with replacing(draft) as file:
        file.write(os.fsencode(config.text))
    return draft


def _add_top_entries(settings: Settings, wanted: DirectorySettings, has_glue: bool) -> None:
    suffixes = [GRID, GLUE] if has_glue else [GRID]
    entries = [Entry(suffix, {"objectClass": ["organization"]}) for suffix in suffixes]
    target = private_target(settings)
    with connect(target) as connection:
        for dn, attributes in [*entries, *glue_parents(wanted)]:
            connection.add(dn, attributes=attributes)  # type: ignore[no-untyped-call]
            if connection.result["result"] not in (0, _ALREADY_EXISTS):
                raise refusal(target, connection.result["result"], connection.result["message"])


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


def _spawn(instance: Instance, slapd: Slapd, config_file: Path, urls: list[str]) -> None:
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


def shape(database: Database) -> str:
    """What is stored depends on the indexes."""
    return digest([value for keyword, value in database.directives if keyword == "index"])


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def drop_unusable_databases(instance: Instance, last: Launch | None, launch: Launch) -> bool:
    """Remove what is no longer wanted or cannot be trusted; say whether published entries went."""
    # Writes are not synchronous, so only a crash of the whole machine can damage a database.
    crashed = last and last.boot_id != launch.boot_id and was_cut_short(instance)
    trusted = last.databases if last and not crashed else {}
    was_emptied = False
    for file in list(instance.folder.glob("*/data.mdb")):
        name = file.parent.name
        if name not in trusted or trusted[name] != launch.databases.get(name):
            file.unlink()
            (file.parent / "lock.mdb").unlink(missing_ok=True)
            was_emptied |= name == "grid"
    return was_emptied


def drop_outdated_branches(
    instance: Instance, slapd: Slapd, config_file: Path, last: Launch | None, launch: Launch
) -> None:
    """Delete copies that are no longer wanted, or are to be made anew in another way."""
    before = last.branches if last else {}
    if not (
        outdated := {parse_dn(dn) for dn, how in before.items() if launch.branches.get(dn) != how}
    ):
        return
    for suffix in {f"o={dn[-1][1]}" for dn in outdated}:
        if not (instance.folder / suffix[2:] / "data.mdb").exists():
            continue
        options = ("-f", config_file.name, "-b", suffix)
        lines = run_tool(instance, slapd, "cat", *options).split("\n")
        keys = {entry.dn: parse_dn(entry.dn) for entry in parse_entries(lines)}
        doomed = [dn for dn, key in keys.items() if outdated & {key[-2:], key[-3:]}]
        doomed.sort(key=lambda dn: -len(keys[dn]))
        records = "".join(f"{format_line('dn', dn)}changetype: delete\n\n" for dn in doomed)
        run_tool(instance, slapd, "modify", *options, input=records)
