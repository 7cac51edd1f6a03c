"""Where a jobmanager takes grid jobs. Contact strings, GLUE's ids and accounting follow from it."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote

from gisfarm.config.providers import grid_name
from gisfarm.config.settings import Settings

_DEFAULTS = {
    "gram": ("gram://{host}:2119/{jobmanager}", 2119),
    "arc": ("https://{host}:443/arex", 443),
    "htcondor-ce": ("condor://{host}:9619", 9619),
}
_ADDRESS = re.compile(r"\w*://(\[[^]]*\]|[^/:]*)(?::([0-9]+))?")


class Endpoint(NamedTuple):
    type: str
    url: str
    host: str
    port: int

    @property
    def contact(self) -> str:
        return self.url.removeprefix("gram://")


def id_part(name: str) -> str:
    """Any name as a part of an id. Different names give different parts."""
    return quote(name, safe="@", errors="replace")


def endpoint_of(settings: Settings, jobmanager: str, lrms: str, contact: str | None) -> Endpoint:
    """From `glue.endpoint_url`, else the jobmanager's `contact`, else the gateway's default."""
    names = {"site": settings.site_name, "host": settings.host_name}
    names.update(jobmanager=jobmanager, lrms=grid_name(lrms))
    parts = {key: id_part(name) for key, name in names.items()}
    url = settings.glue.endpoint_url and settings.glue.endpoint_url.format(**parts)
    url = url or (contact if contact and "://" in contact else None)
    kind = settings.glue.endpoint_type or _type_of(settings, jobmanager, url)
    pattern, port = _DEFAULTS[kind]
    if not url and kind == "gram":
        url = f"gram://{contact}" if contact else pattern.format(**names)
    url = url or pattern.format(**parts)
    address = _ADDRESS.match(url)
    host, stated_port = address.groups() if address else (None, None)
    return Endpoint(kind, url, host or settings.host_name, int(stated_port or port))


def _type_of(settings: Settings, jobmanager: str, url: str | None) -> str:
    if url and url.startswith("condor://"):
        return "htcondor-ce"
    if url and url.rstrip("/").endswith("/arex"):
        return "arc"
    if url and url.startswith("gram://"):
        return "gram"
    gateways = {one.type for one in settings.grid.gateways if one.jobmanager in (None, jobmanager)}
    return "arc" if "arc" in gateways and "gram" not in gateways else "gram"
