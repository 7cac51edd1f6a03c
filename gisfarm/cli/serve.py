"""gisfarm serve: the dashboard, the metrics and the receiver of job reports."""

from __future__ import annotations

import argparse
import contextlib
import signal
from typing import TYPE_CHECKING

from gisfarm.cli import print_error
from gisfarm.config import Settings, load_settings
from gisfarm.config.values import parse_port
from gisfarm.errors import EXIT_OK, ConfigError, GisfarmError, MissingExtraError

if TYPE_CHECKING:
    from gisfarm.monitor.receiver import Receiver


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        type=_port,
        metavar="N",
        help="the TCP port; 0 takes a free one (default: web.port)",
    )
    parser.add_argument(
        "--ldap",
        action="append",
        default=[],
        metavar="URL",
        help="the directory to show; repeat it for servers to try in turn",
    )


def run(args: argparse.Namespace) -> int:
    settings = load_settings(args.config)
    # Flask is an extra, and the command's help must work without it.
    try:
        from gisfarm.web.server import Server
    except ModuleNotFoundError as error:
        raise MissingExtraError("web", error.name or "Flask") from None
    from gisfarm.web.sources import Sources

    sources = Sources(settings, args.ldap)
    # SIGTERM stops the server as Ctrl-C does, with the exit code 0.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as running:
        if settings.monitor.receive:
            sources.receiver = _receiver(settings, running)
        running.enter_context(sources.catalog.following())
        server = running.enter_context(Server(sources, args.port))
        print(f"The dashboard is at {server.url}", flush=True)
        if sources.receiver and sources.receiver.is_running:
            print(f"Job reports are received at {sources.receiver.address} (UDP)", flush=True)
        server.run()
    return EXIT_OK


def _receiver(settings: Settings, running: contextlib.ExitStack) -> Receiver:
    """A receiver that cannot start is no reason to go without a dashboard, which will say so."""
    from gisfarm.monitor.receiver import Receiver

    receiver = Receiver(settings)
    try:
        running.enter_context(receiver)
    except ConfigError:
        raise
    except GisfarmError as error:
        print_error(GisfarmError(f"serving without a receiver: {error}", remedy=error.remedy))
    return receiver


def _port(text: str) -> int:
    try:
        return 0 if text == "0" else parse_port(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
