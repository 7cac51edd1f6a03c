"""Checks, for `doctor`, what the GLUE trees describe and what EGI's profile would miss."""

from __future__ import annotations

from collections.abc import Iterator

from gisfarm.config import Settings
from gisfarm.config.endpoints import endpoint_of
from gisfarm.errors import ConfigError, Finding
from gisfarm.model import Farm, Snapshot
from gisfarm.schemas.glue.names import check_ids
from gisfarm.schemas.glue.views import environments_of


def check_glue(settings: Settings) -> Iterator[Finding]:
    if not _publishes_glue(settings):
        return
    try:
        check_ids(settings)
    except ConfigError as error:
        yield Finding("critical", str(error), error.remedy)
    glue = settings.glue
    if glue.subjects and settings.personal_data:
        yield Finding("ok", "glue.subjects is set: anyone can list the authorized subjects")
    gram_versions = [one.gram_version for one in settings.jobmanagers] or [None]
    needed = {
        "site": settings.site,
        "grid.vos": settings.grid.vos or settings.grid.mapfile,
        "glue.endpoint_version": glue.endpoint_version or all(gram_versions) or None,
        "glue.inbound_network": glue.inbound_network,
        "glue.outbound_network": glue.outbound_network,
    }
    # Above a resource BDII, the site's own BDII describes the site.
    if glue.level != "resource":
        needed.update({"glue.description": glue.description, "glue.web": glue.web})
        for key in ("place", "country", "latitude", "longitude"):
            needed[f"glue.location.{key}"] = getattr(glue.location, key)
        needed["glue.contacts"] = any(vars(glue.contacts).values()) or None
    yield from _lack(settings, [key for key, value in needed.items() if value is None])


def check_offers(settings: Settings, jobmanager: str, farm: Farm) -> Iterator[Finding]:
    """`farm` has the site's overrides."""
    offered = [queue for queue in farm.queues if queue.is_offered]
    if watched := [queue.name for queue in farm.queues if not queue.is_offered]:
        message = f"watched, but not offered to the grid: {', '.join(watched)}"
        yield (
            Finding("ok", message)
            if offered
            else Finding(
                "warning", message, "set 'offer: true' for the queues that the gateway serves"
            )
        )
    if not _publishes_glue(settings):
        return
    contact = settings.jobmanager_named(jobmanager).contact
    endpoint = endpoint_of(settings, jobmanager, farm.lrms_type, contact)
    yield Finding("ok", f"GLUE describes an endpoint of the type {endpoint.type}: {endpoint.url}")
    snapshot = Snapshot(settings.site_name, settings.host_name, jobmanager, endpoint.contact, farm)
    queues_by_key: dict[str, set[str]] = {}
    for one in environments_of(snapshot, settings, offered):
        for key, value in {
            "glue.benchmark": one.benchmark.reference_si00,
            "operating_system": one.os_version,
            "architecture": one.architecture,
            "max_memory": one.memory_mb,
            "cpus_per_socket": one.sockets or not one.cpus,
        }.items():
            if not value:
                queues_by_key.setdefault(key, set()).update(one.queues)
    yield from _lack(
        settings,
        [f"{key} (for {', '.join(sorted(names))})" for key, names in queues_by_key.items()],
    )


def _publishes_glue(settings: Settings) -> bool:
    return bool({"glue2", "glue1"}.intersection(settings.schemas))


def _lack(settings: Settings, keys: list[str]) -> Iterator[Finding]:
    if not keys:
        return
    message = f"EGI's profile of GLUE needs the settings {', '.join(keys)}"
    if "egi" in map(str.lower, settings.glue.grids):
        yield Finding("warning", message, f"add them to {settings.source}")
    else:
        yield Finding("ok", message)
