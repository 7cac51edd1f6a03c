"""Joins the site's grid files with one jobmanager's queues and jobs."""

from __future__ import annotations

from gisfarm.config.settings import Settings
from gisfarm.frozen import replace
from gisfarm.grid.authorization import authorize
from gisfarm.grid.cache import Cache
from gisfarm.grid.identity import identify
from gisfarm.grid.mapfile import Mapfile, read_mapfile
from gisfarm.grid.offers import add_offers
from gisfarm.grid.users import LocalUsers
from gisfarm.grid.vos import Vos
from gisfarm.model import Farm, Problem, Snapshot


def complete(
    settings: Settings, snapshot: Snapshot, cache: Cache, earlier: Farm | None
) -> Snapshot:
    grid, farm = settings.grid, snapshot.farm
    problems: list[Problem] = []
    users = LocalUsers(cache)
    mapfile = read_mapfile(grid.mapfile, problems) if grid.mapfile else Mapfile({}, {})
    vos = Vos(grid.vos, mapfile, users)

    farm = replace(farm, queues=add_offers(grid, farm.queues, problems))
    if grid.mapfile or grid.vos:
        farm = replace(farm, queues=authorize(farm, mapfile, vos, users, cache))
    # The jobs of a stale snapshot keep the identities and the counts that they had.
    if not snapshot.failure:
        farm = vos.count_jobs(
            identify(settings, replace(snapshot, farm=farm), earlier, vos, cache, problems)
        )
    farm = replace(farm, problems=(*farm.problems, *dict.fromkeys(problems)))
    return replace(snapshot, farm=farm)
