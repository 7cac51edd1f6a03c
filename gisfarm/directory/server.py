"""`directory start` and `directory stop`: brings the private slapd in line with the settings."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Literal, NamedTuple

from gisfarm.config.directory import DirectorySettings, ReplicaSettings
from gisfarm.config.settings import Settings
from gisfarm.directory import process, storage
from gisfarm.directory.connection import connect
from gisfarm.directory.databases import GLUE, GRID
from gisfarm.directory.failures import refusal
from gisfarm.directory.installation import find_slapd
from gisfarm.directory.instance import Instance, Launch
from gisfarm.directory.private_config import PrivateConfig, private_config
from gisfarm.directory.replication import glue_parents
from gisfarm.directory.target import private_target
from gisfarm.errors import UsageError
from gisfarm.ldif import Entry
from gisfarm.state import locked, private_folder, replacing, state_errors

_LOCK_SECONDS = 180
_ALREADY_EXISTS = 68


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
            databases={one.folder: storage.shape(one) for one in config.databases if one.folder},
            branches={one.suffix: storage.digest(one.options) for one in config.followers},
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
        process.run_tool(instance, slapd, "test", "-u", "-f", draft.name)
        held_ports = process.listening_ports(pid) if pid else set()
        for url in config.urls:
            if int(url.rpartition(":")[2]) not in held_ports:
                process.check_free(url)
        if pid:
            process.terminate(instance, pid)
        was_emptied = storage.drop_unusable_databases(instance, last, launch)
        storage.drop_outdated_branches(instance, slapd, draft, last, launch)
        instance.record(launch)
        process.launch(instance, slapd, draft.replace(draft.with_suffix("")), config.urls)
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
            process.terminate(instance, pid)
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
