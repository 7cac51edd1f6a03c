"""Settings of the dashboard and the metrics."""

import re
from pathlib import Path
from typing import Annotated, Optional

from gisfarm.config.values import Duration, Kind, Name, Port, setting
from gisfarm.frozen import frozen


def _parse_prefix(text: str) -> str:
    if not re.fullmatch(
        r"(?:/[\w~-][\w.~-]*)*", prefix := f"/{text.strip().strip('/')}".rstrip("/")
    ):
        raise ValueError("expected a path such as /farm")
    return prefix


def _parse_host(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_.-]+", host := text.strip().lower().rstrip(".")):
        raise ValueError("expected a host name with no scheme, port or path")
    return host


Prefix = Annotated[str, Kind("URL path", _parse_prefix)]
Host = Annotated[str, Kind("host name", _parse_host, is_word=True)]


@frozen
class WebSettings:
    listen: Name = setting(
        "127.0.0.1", "The address to serve on. There is no login: whoever connects may read."
    )
    port: Port = setting(8080, "The TCP port to serve on.")
    hosts: tuple[Host, ...] = setting(
        (),
        "The names under which browsers reach the dashboard, besides localhost and addresses. "
        "With none, other names are refused on loopback and accepted elsewhere.",
        example="[farm.example.org]",
    )
    path_prefix: Optional[Prefix] = setting(
        None,
        "The path under which a proxy passes requests on, unless it strips it.",
        example="/farm",
    )
    personal_data: bool = setting(
        False,
        "Whether pages and JSON show owners, subjects, job names, descriptions, task ids, the "
        "users' own keys and the nodes' reasons. "
        "The top-level personal_data must be true as well.",
    )
    refresh: Duration = setting(30, "How often an open page renews itself. 0 is never.")
    textfile: Optional[Path] = setting(
        None,
        "A file to which publish writes metrics for node_exporter's textfile collector.",
        example="/var/lib/prometheus/node-exporter/gisfarm.prom",
    )

    def __post_init__(self) -> None:
        if self.textfile and self.textfile.suffix != ".prom":
            raise ValueError("textfile: node_exporter reads only files that end in .prom")
