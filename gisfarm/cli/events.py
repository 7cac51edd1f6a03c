"""`gisfarm events`: assemble job lifecycle events into the history."""

from __future__ import annotations

import argparse
import logging
import signal
from dataclasses import replace
from pathlib import Path

from gisfarm.cli import warn
from gisfarm.cli._arguments import add_list, checked
from gisfarm.config import load_settings
from gisfarm.config.events import parse_broker, parse_topic_filter
from gisfarm.config.values import parse_name, parse_zone
from gisfarm.errors import EXIT_FAILED, EXIT_OK
from gisfarm.events.manager import JobManager, Tally
from gisfarm.formats import counted, named_clusters, shown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    text = "store the jobs of saved events"
    read = actions.add_parser("read", help=text, description=f"{text.capitalize()}.")
    read.set_defaults(action=_read, broker=None, topics=None)
    add_list(
        read,
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="lines as `mosquitto_sub -v` prints them, or bare payloads; - for stdin",
    )

    text = "subscribe to a broker and store jobs as they end"
    listen = actions.add_parser("listen", help=text, description=f"{text.capitalize()}.")
    listen.set_defaults(action=_listen)
    listen.add_argument(
        "--broker",
        type=checked(parse_broker),
        metavar="URL",
        help="mqtt://HOST:PORT or mqtts://HOST:PORT (default: events.broker)",
    )
    listen.add_argument(
        "--topic",
        dest="topics",
        action="append",
        type=checked(parse_topic_filter),
        metavar="FILTER",
        help="what to subscribe to; may be repeated (default: events.topics)",
    )

    for action in (read, listen):
        action.add_argument(
            "--cluster",
            type=checked(parse_name),
            help="the cluster that the jobs ran on (default: the one in the topic)",
        )
        action.add_argument(
            "--timezone",
            type=checked(parse_zone),
            metavar="ZONE",
            help="the zone of the events' times (default: events.timezone)",
        )


def run(args: argparse.Namespace) -> int:

    settings = load_settings(args.config)
    events = replace(
        settings.events,
        broker=args.broker or settings.events.broker,
        topics=tuple(args.topics or settings.events.topics),
    )
    manager = JobManager(
        replace(settings, events=events), cluster=args.cluster, timezone=args.timezone
    )
    manager.on_fail = lambda job: warn(
        f"job {job.local_id} of {job.cluster} timed out: {job.reason}"
    )
    log = logging.getLogger("gisfarm.events")
    log.setLevel(logging.INFO)
    log.addHandler(_ToStandardError())
    exit_code: int = args.action(args, manager)
    return exit_code


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def _read(args: argparse.Namespace, manager: JobManager) -> int:
    tally = manager.read(*args.files)
    print(shown(_describe(tally)))
    if tally.problems:
        warn(f"not everything was read: {counted(tally.problems, 'problem')}")
    return EXIT_FAILED if tally.problems else EXIT_OK


def _describe(tally: Tally) -> str:
    if not tally.events:
        return "Found no job events."
    repeated = f" ({tally.repeated:,} repeated)" if tally.repeated else ""
    others = {"timed out": tally.failed, "waiting for more events": tally.waiting}
    return (
        f"Read {counted(tally.events, 'event')} of {named_clusters(tally.clusters)}{repeated}: "
        f"{counted(tally.stored)} stored"
        f"{''.join(f', {number:,} {what}' for what, number in others.items() if number)}."
    )


def _listen(args: argparse.Namespace, manager: JobManager) -> int:
    manager.on_store = lambda job: print(
        shown(f"Stored job {job.local_id} of {job.cluster}."), flush=True
    )
    signal.signal(signal.SIGTERM, lambda *_: manager.stop())
    manager.listen()
    return EXIT_OK
