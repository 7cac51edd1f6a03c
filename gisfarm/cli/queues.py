"""gisfarm queues: the queues in a directory."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import get_args

from gisfarm.attributes import QUEUE
from gisfarm.cli import _listing, warn
from gisfarm.cli._arguments import add_filter
from gisfarm.config import load_settings
from gisfarm.directory.reader import PublishedJobManager, PublishedQueue, Reader
from gisfarm.errors import EXIT_OK
from gisfarm.formats import UNKNOWN, duration, has_unicode, number, shown
from gisfarm.model import QueueStatus
from gisfarm.model.usage import in_service
from gisfarm.tables import painted, table_lines, terminal_width

_STYLES = {"production": "green", "ok": "green", "closed": "red", "unknown": "red", "stale": "red"}
_BAR = "LOAD"
_BAR_WIDTHS = range(4, 13)
_TEXT_COLUMNS = ("QUEUE", "STATUS", _BAR)
_OPTIONAL_COLUMNS = (_BAR, "FREE GPUS", "SUSP", "WAIT")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _listing.add_arguments(parser)
    add_filter(parser, "--queue", metavar="NAME", help="only these queues")
    add_filter(
        parser, "--state", choices=get_args(QueueStatus), help="only queues with such a status"
    )


def run(args: argparse.Namespace) -> int:
    reader = Reader.of(load_settings(args.config), args.ldap)
    jobmanagers, everything = reader.listing(args.site)
    _listing.warn_of_failures(reader)
    queues = [
        queue
        for queue in everything
        if queue.name in (args.queue or [queue.name])
        and queue.status in (args.state or [queue.status])
    ]
    if args.json or args.csv or args.columns:
        _listing.print_records(QUEUE, queues, args)
        _listing.warn_of_health(jobmanagers)
    elif args.queue or args.state:
        _print_tables(list({q.jobmanager[:2]: q.jobmanager for q in queues}.values()), queues)
    else:
        _print_tables(jobmanagers, queues)
    if not jobmanagers:
        _listing.warn_of_emptiness(reader, args.site)
    elif not queues and (args.queue or args.state):
        warn("no queue passes these filters")
    _listing.warn_of_unknown_queues(args.queue, everything)
    return EXIT_OK


def _print_tables(jobmanagers: list[PublishedJobManager], queues: list[PublishedQueue]) -> None:
    """One table for each jobmanager, all with the same columns."""
    titles, *lines = _lines(queues, _bar_width(queues)) if queues else [""]
    own: dict[object, list[tuple[PublishedQueue, str]]] = {one[:2]: [] for one in jobmanagers}
    for queue, line in zip(queues, lines):
        own[queue.jobmanager[:2]].append((queue, line))
    for position, jobmanager in enumerate(jobmanagers):
        rows = own[jobmanager[:2]]
        print(*[""] * bool(position), *_heading(jobmanager), sep="\n")
        print(painted(titles, "bold") if rows else "It has no queues.")
        for _, line in rows:
            print(line)
        for queue, _ in rows:
            if queue.status_info and queue.status != "unknown":
                print(painted(shown(f"{queue.name} is {queue.status}: {queue.status_info}"), "dim"))


def _lines(queues: Sequence[PublishedQueue], bar_width: int) -> list[str]:
    rows = [_cells(queue, bar_width) for queue in queues]
    titles = [
        title
        for title in rows[0]
        if title not in _OPTIONAL_COLUMNS
        or any(row[title] not in (UNKNOWN, "0", "") for row in rows)
    ]
    return table_lines(
        titles,
        ([row[title] for title in titles] for row in rows),
        numeric=set(titles) - set(_TEXT_COLUMNS),
        may_cut=["QUEUE"],
        painters={"STATUS": _styled, _BAR: lambda bar: painted(bar, "cyan")},
    )


def _cells(queue: PublishedQueue, bar_width: int) -> dict[str, str]:
    return {
        "QUEUE": queue.name,
        "STATUS": queue.status,
        _BAR: _bar(queue, bar_width),
        "USED": number(queue.used_cpus),
        "FREE": number(queue.free_cpus),
        "CPUS": number(queue.total_cpus),
        "FREE GPUS": f"{number(queue.free_gpus)}/{queue.total_gpus}"
        if queue.total_gpus
        else UNKNOWN,
        "RUN": number(queue.running_jobs),
        "IDLE": number(queue.idle_jobs),
        "HELD": number(queue.held_jobs),
        "SUSP": number(queue.suspended_jobs),
        "LIMIT": duration(queue.max_wall_seconds),
        "WAIT": duration(queue.estimated_wait_seconds),
    }


def _bar_width(queues: Sequence[PublishedQueue]) -> int:
    """The bar gets the room that the figures leave, if that is enough to tell anything."""
    if (room := terminal_width()) is None:
        return _BAR_WIDTHS[-1]
    spare = room - len(_lines(queues, 0)[0]) - 2
    return min(spare, _BAR_WIDTHS[-1]) if spare >= _BAR_WIDTHS[0] else 0


def _bar(queue: PublishedQueue, width: int) -> str:
    if queue.used_cpus is None or not (width and (queue.total_cpus or queue.used_cpus)):
        return ""
    whole = in_service(queue.total_cpus, queue.used_cpus, queue.free_cpus)
    share = min(max(queue.used_cpus / whole, 0), 1)
    # Rounding must not make the bar empty or full unless the queue is.
    filled = min(max(round(share * width), int(share > 0)), width - int(share < 1))
    full, empty = "█░" if has_unicode() else "#."
    return full * filled + empty * (width - filled)


def _styled(word: str) -> str:
    return painted(word, _STYLES.get(word.strip(), "yellow"))


def _heading(jobmanager: PublishedJobManager) -> list[str]:
    system = " ".join(filter(None, (jobmanager.lrms_type, jobmanager.lrms_version)))
    label = f"{shown(system)}: " if system else ""
    return [
        painted(shown(f"{jobmanager.site}  {jobmanager.id}"), "bold"),
        f"{label}{_styled(shown(jobmanager.health))}, {_listing.age_of(jobmanager)}",
        *(painted(shown(cause), "yellow") for cause in jobmanager.health_info),
    ]
