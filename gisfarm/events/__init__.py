"""Job lifecycle events: assembled into the history, and sent by `publish`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gisfarm.events.manager import JobManager as JobManager


def __getattr__(name: str) -> Any:
    # On first use, since `publish` needs only the sending half.
    if name != "JobManager":
        raise AttributeError(f"module 'gisfarm.events' has no attribute '{name}'")
    from gisfarm.events.manager import JobManager

    return JobManager
