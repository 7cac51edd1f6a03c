"""Gives this release's schema to a private directory that an earlier release left running."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from gisfarm.config.settings import Settings
from gisfarm.directory.instance import Instance, schema_digest
from gisfarm.errors import GisfarmError


def upgrade_running_directory(settings: Settings) -> None:
    """Restart it where that is safe. Elsewhere it goes on taking what its schema allows."""
    instance = Instance(settings.state_path)
    pid, launch = instance.pid(), instance.last_launch()
    if not pid or not launch or launch.schema == schema_digest():
        return
    # Every publish comes here, and few get this far.
    from gisfarm.slapd import server

    with contextlib.suppress(GisfarmError, OSError):
        # systemd would lose a slapd that we replace, and kill one that its service leaves behind.
        is_of_systemd = b"\0INVOCATION_ID=" in b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
        if not is_of_systemd and "INVOCATION_ID" not in os.environ:
            server.restart_with_same_settings(settings)
