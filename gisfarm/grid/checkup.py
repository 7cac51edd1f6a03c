"""The grid files' part of `gisfarm doctor`."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from pathlib import Path

from gisfarm.config.grid import GatewaySettings, GridSettings
from gisfarm.config.settings import Settings
from gisfarm.errors import Finding
from gisfarm.gateway_helper.handover import GATEWAYS
from gisfarm.grid.cache import Cache
from gisfarm.grid.gateways import handed_over
from gisfarm.grid.gateways.source import Source
from gisfarm.grid.identity import gaps_of, read_gateway
from gisfarm.grid.mapfile import Mapfile, read_mapfile
from gisfarm.grid.offers import Survey, overridden
from gisfarm.grid.users import LocalUsers
from gisfarm.grid.vos import Vos
from gisfarm.model import Job, Problem, Queue

CUSTOMARY_MAPFILE = Path("/etc/grid-security/grid-mapfile")


def check_grid(settings: Settings) -> Iterator[Finding]:
    """Read every configured file afresh, and say what it yields or what is wrong with it."""
    # It is never saved.
    cache = Cache(settings.state_path, "doctor")
    yield from _check_authorization(settings, cache)
    yield from _check_offers(settings.grid)
    for gateway in settings.grid.gateways:
        yield from _check_jobmanager(gateway, settings)
        yield from _check_gateway(settings, gateway, cache)


def _check_authorization(settings: Settings, cache: Cache) -> Iterator[Finding]:
    grid, mapfile = settings.grid, Mapfile({}, {})
    if grid.mapfile:
        problems: list[Problem] = []
        mapfile = read_mapfile(grid.mapfile, problems)
        yield from _warnings(problems, "correct the file, or the path in grid.mapfile")
        if any(mapfile):
            counts = f"subjects: {len(mapfile.subjects):,}, VOs: {len(mapfile.vos):,}"
            yield Finding("ok", f"the grid-mapfile {grid.mapfile} is read ({counts})")
        elif not problems:
            yield Finding("warning", f"the grid-mapfile {grid.mapfile} maps nobody")
    elif os.path.exists(CUSTOMARY_MAPFILE):  # noqa: PTH110
        yield Finding("ok", f"{CUSTOMARY_MAPFILE} is not published; grid.mapfile would do that")
    vos = Vos(grid.vos, mapfile, LocalUsers(cache))
    for name, vo in vos.definitions.items():
        if vo.groups and not vos.members(name):
            yield Finding(
                "warning",
                f"this machine knows no user of the VO {name} (groups: {', '.join(vo.groups)})",
                f"name its users, groups or accounts in grid.vos.{name}",
            )
    if vos.definitions:
        yield Finding("ok", f"supported VOs: {', '.join(sorted(vos.definitions))}")
    elif {"glue2", "glue1"}.intersection(settings.schemas):
        yield Finding(
            "warning",
            "the GLUE trees name no VO, so DIRAC, JAliEn and lcg-infosites find no queue in them",
            "list the supported VOs in grid.vos",
        )


def _check_offers(grid: GridSettings) -> Iterator[Finding]:
    problems: list[Problem] = []
    survey = Survey(problems)
    queue = survey.complete(Queue(""), grid)
    for overrides in grid.queues.values():
        survey.complete(Queue(""), overridden(grid, overrides))
    yield from _warnings(problems, "correct the file, or its path in the grid section")
    if queue.scratch_free_mb is not None:
        yield Finding(
            "ok", f"the scratch area {grid.scratch} has {queue.scratch_free_mb:,} MB free"
        )
    elif grid.scratch and grid.measure_scratch and not problems:
        yield Finding(
            "warning",
            f"the scratch area {grid.scratch} is an empty folder on this machine's own disk, "
            "so its free space is not published",
            "mount it here, or set grid.measure_scratch to false",
        )
    if queue.application_environments:
        yield Finding("ok", f"application environments: {len(queue.application_environments):,}")


def _check_jobmanager(gateway: GatewaySettings, settings: Settings) -> Iterator[Finding]:
    names = [
        one.name or f"jobmanager-{one.provider}".lower()
        for one in settings.jobmanagers
        if one.name or one.provider
    ]
    is_ambiguous = gateway.jobmanager is None and len(names) > 1
    if is_ambiguous or (names and gateway.jobmanager not in (None, *names)):
        yield Finding(
            "warning",
            f"the gateway at {gateway.path} is not tied to one of the jobmanagers",
            f"set its 'jobmanager' to one of {', '.join(names)}",
        )


def _check_gateway(settings: Settings, gateway: GatewaySettings, cache: Cache) -> Iterator[Finding]:
    """Read the records as a run does, but with no user's faults left out."""
    problems: list[Problem] = []
    # A job of today makes BLAH's reader open today's log.
    jobs = [Job("", "idle", (), submit_time=int(time.time()))] if gateway.type == "blah" else []
    source = Source(settings, gateway, jobs, cache)
    records = read_gateway(source, problems)
    problems += gaps_of(gateway.type, records)
    remedy, where = "let this user read the records, or mend grid.gateways", gateway.path
    if gateway.type in GATEWAYS:
        command = handed_over.helper_command(source)
        remedy = f"mend grid.gateways or that file, or have root run each minute: {command}"
        if not problems and os.geteuid() and not handed_over.helpers_file(source).exists():
            message = f"only root can read the {gateway.type} gateway's records of other users"
            yield Finding("warning", message, f"have root run each minute: {command}")
            return
    yield from _warnings(problems, remedy)
    if problems:
        return
    if gateway.type == "blah" and not any(where.parent.glob(f"{where.name}*")):
        remedy = "give the log's name without the date, as in BLAHPD_ACCOUNTING_INFO_LOG"
        yield Finding("warning", f"there is no log {where}-YYYYMMDD", remedy)
    else:
        yield Finding("ok", f"the {gateway.type} gateway's records at {where} can be read")


def _warnings(problems: list[Problem], remedy: str) -> Iterator[Finding]:
    return (Finding("warning", str(problem), remedy) for problem in problems)
