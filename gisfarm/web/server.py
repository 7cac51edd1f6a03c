"""Runs the application under waitress."""

from __future__ import annotations

import ipaddress
import logging
import socket

from waitress.server import create_server

from gisfarm.config.monitor import Address
from gisfarm.errors import GisfarmError
from gisfarm.web.app import create_app
from gisfarm.web.sources import Sources

_THREADS = 8
_MAX_REQUEST_BYTES = 32 * 1024


class Server:
    """Listens from the start, and answers in `run`. `port` overrides the setting."""

    def __init__(self, sources: Sources, port: int | None = None) -> None:
        web = sources.settings.web
        self._listener = _bound(Address(web.listen, web.port if port is None else port))
        host, port = self._listener.getsockname()[:2]
        address = ipaddress.ip_address(host.partition("%")[0])
        reachable = sources.settings.host_name if address.is_unspecified else host
        self.url = f"http://{Address(reachable, port or 0)}{web.path_prefix or ''}/"
        # It warns whenever a request has to wait for a thread.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._waitress = create_server(
            create_app(sources, is_on_loopback=address.is_loopback),
            sockets=[self._listener],
            threads=_THREADS,
            url_prefix=web.path_prefix or "",
            ident="gisfarm",
            max_request_header_size=_MAX_REQUEST_BYTES,
            max_request_body_size=_MAX_REQUEST_BYTES,
        )

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *exception: object) -> None:
        self._listener.close()

    def run(self) -> None:
        """Serve until a KeyboardInterrupt."""
        self._waitress.run()


def _bound(wanted: Address) -> socket.socket:
    try:
        family, _, _, _, address = min(socket.getaddrinfo(*wanted, type=socket.SOCK_STREAM))
        listener = socket.socket(family, socket.SOCK_STREAM)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except (OSError, UnicodeError) as error:
        raise GisfarmError(
            f"cannot serve on {wanted}: {getattr(error, 'strerror', error)}",
            remedy="choose another port with --port or web.port, or change web.listen",
        ) from None
    return listener
