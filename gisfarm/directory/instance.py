"""The private directory's folder, and what it tells of the slapd that runs in it."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from gisfarm.attributes import KINDS
from gisfarm.config.ldap import is_loopback
from gisfarm.errors import StateError
from gisfarm.state import replacing, state_errors

FORMAT_VERSION = 1
# slapd works inside the folder, so it knows its files by these short names.
SOCKET_NAME = "ldapi"
PID_NAME = "slapd.pid"
_MAX_SOCKET_PATH_BYTES = 100
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class Launch(NamedTuple):
    """How slapd was last started."""

    urls: list[str]
    # Of everything that slapd reads only when it starts.
    digest: str
    boot_id: str
    # For each database's folder, a digest of the attributes that it keeps searchable.
    databases: dict[str, str]
    # For the DN of each branch that it copies from a site, that site's URL.
    branches: dict[str, str]
    # Every site that it follows, with its URL.
    sites: dict[str, str]
    port_option: int | None
    replicate_option: dict[str, str]
    # The settings of each site that it follows. Release 1.0 recorded neither these nor the schema.
    replicas: Sequence[dict[str, Any]] = ()
    schema: str = ""


def schema_digest() -> str:
    return f"{zlib.crc32(repr(KINDS).encode()):x}"


class Instance:
    def __init__(self, state_path: Path) -> None:
        self.folder = state_path / "directory"
        self.log_file = self.folder / "slapd.log"
        self._launch_file = self.folder / "launch.json"

    def pid(self) -> int | None:
        """The running slapd. A pid that has gone to another process does not count."""
        try:
            pid = int((self.folder / PID_NAME).read_text())
            is_slapd = Path(f"/proc/{pid}/comm").read_text() == "slapd\n"
            return pid if is_slapd and self.folder.samefile(f"/proc/{pid}/cwd") else None
        except (OSError, ValueError):
            return None

    def is_closed(self) -> bool:
        try:
            os.listdir(self.folder)  # noqa: PTH208
        except OSError as error:
            return isinstance(error, PermissionError)
        return False

    def socket_url(self, pid: int) -> str:
        path = os.fsencode(self.folder / SOCKET_NAME)
        if len(path) > _MAX_SOCKET_PATH_BYTES or not path.isascii():
            path = f"/proc/{pid}/cwd/{SOCKET_NAME}".encode()
        return f"ldapi://{quote(path, safe='')}"

    def listens_at(self, url: str) -> bool:
        """Whether a URL from `parse_url` certainly leads to this directory, while it runs."""
        scheme, host, port = _split(url)
        for own_scheme, own_host, own_port in map(_split, self.urls()):
            hosts = {own_host, _ANY_ADDRESS.get(own_host, own_host)}
            hosts |= {"localhost"} if any(map(is_loopback, hosts)) else set()
            hosts |= {os.uname().nodename.lower()} if own_host in _ANY_ADDRESS else set()
            if (scheme, port) == (own_scheme, own_port) and host in hosts:
                return True
        return False

    def urls(self) -> list[str]:
        launch = self.last_launch()
        return launch.urls if launch else []

    def last_launch(self) -> Launch | None:
        try:
            stored: dict[str, Any] = json.loads(self._launch_file.read_bytes())
            if stored.pop("version") > FORMAT_VERSION:
                raise StateError(
                    f"{self._launch_file}: written by a newer gisfarm", remedy="upgrade gisfarm"
                )
            return Launch(**stored)
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return None

    def record(self, launch: Launch) -> None:
        with state_errors(self.folder), replacing(self._launch_file) as file:
            file.write(json.dumps({"version": FORMAT_VERSION, **launch._asdict()}).encode())


def _split(url: str) -> tuple[str, str, str]:
    scheme, _, address = url.partition("://")
    host, _, port = address.rpartition(":")
    return scheme, host, port
