"""Keeps other sites' pages from reading, framing or scripting the dashboard."""

from __future__ import annotations

import ipaddress
import re

from gisfarm.config.web import WebSettings
from gisfarm.web.query import ForbiddenError

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class ForeignHostError(ForbiddenError):
    """The request names a host that is not ours."""


def check_host(settings: WebSettings, header: str | None, is_on_loopback: bool) -> None:
    """Stop DNS rebinding, in which a page that the admin visits points its own name at us."""
    if header is None or not (is_on_loopback or settings.hosts):
        return
    host = re.sub(r":[0-9]*$", "", header.lower()).rstrip(".")
    if host not in ("localhost", *settings.hosts) and not _is_address(host):
        raise ForeignHostError(
            f"this dashboard is not served under the name {host[:255]}",
            remedy="use localhost, or add the name to web.hosts",
        )


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return False
    return True
