"""What the batch system does not know: who may run, what a queue offers, and whose job it is."""

from __future__ import annotations

from itertools import chain
from operator import attrgetter

from gisfarm.config.grid import GridSettings
from gisfarm.config.settings import Settings
from gisfarm.grid.cache import Cache
from gisfarm.model import Farm, Snapshot


def add_grid_information(
    settings: Settings, snapshot: Snapshot, cache: Cache | None = None, earlier: Farm | None = None
) -> Snapshot:
    """Complete a snapshot from the site's grid files. A bad file only adds a problem.

    What later runs can use is put in `cache`, for the caller to save. `earlier` is the
    last run's farm.
    """
    # A batch system may itself know who sent a job.
    jobs = chain(snapshot.farm.jobs, (one.job for one in snapshot.farm.finished_jobs))
    if settings.grid == GridSettings() and not any(map(attrgetter("grid"), jobs)):
        return snapshot
    from gisfarm.grid.completion import complete

    return complete(settings, snapshot, cache or Cache(settings.state_path, snapshot.id), earlier)
