"""What the batch system does not know: who may run, what a queue offers, and whose job it is."""

from __future__ import annotations

from gisfarm.config.grid import GridSettings
from gisfarm.config.settings import Settings
from gisfarm.grid.cache import Cache
from gisfarm.model import Snapshot


def add_grid_information(
    settings: Settings, snapshot: Snapshot, cache: Cache | None = None
) -> Snapshot:
    """Complete a snapshot from the site's grid files. A bad file only adds a problem.

    What later runs can use is put in `cache`, for the caller to save.
    """
    if settings.grid == GridSettings():
        return snapshot
    from gisfarm.grid.completion import complete

    return complete(settings, snapshot, cache or Cache(settings.state_path, snapshot.id))
