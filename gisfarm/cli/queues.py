"""gisfarm queues: the queues in a directory."""

from __future__ import annotations

import argparse
import itertools
from typing import TYPE_CHECKING, get_args

from rich.cells import cell_len
from rich.text import Text

from gisfarm.attributes import QUEUE
from gisfarm.cli import _listing
from gisfarm.cli._listing import UNKNOWN, duration, number, shown
from gisfarm.config.loading import load_settings
from gisfarm.directory.records import rows_of
from gisfarm.errors import EXIT_OK
from gisfarm.model import QueueStatus

if TYPE_CHECKING:
    from gisfarm.directory.reader import PublishedJobManager, PublishedQueue

_STYLES = {"production": "green", "ok": "green", "closed": "red", "unknown": "red", "stale": "red"}
_BAR = "LOAD"
_BAR_WIDTHS = range(4, 13)
_TEXT_COLUMNS = ("QUEUE", "STATUS", _BAR)
_OPTIONAL_COLUMNS = ("GPUS", "SUSP", "WAIT")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _listing.add_reading_arguments(parser)
    _listing.add_filter(
        parser, "--state", choices=get_args(QueueStatus), help="only queues with such a status"
    )


def run(args: argparse.Namespace) -> int:
    from gisfarm.directory.reader import Reader

    reader = Reader.of(load_settings(args.config), args.ldap)
    jobmanagers, everything = reader.listing(args.site)
    _listing.warn_of_failures(reader)
    queues = [
        queue
        for queue in everything
        if queue.name in (args.queue or [queue.name])
        and queue.status in (args.state or [queue.status])
    ]
    if args.json or args.csv:
        _listing.warn_of_health(jobmanagers)
    if args.json:
        _listing.print_json(rows_of(QUEUE, queues, _listing.instant))
    elif args.csv:
        _listing.print_csv(list(QUEUE.columns), rows_of(QUEUE, queues, _listing.instant))
    elif args.queue or args.state:
        _print_tables(list({q.jobmanager[:2]: q.jobmanager for q in queues}.values()), queues)
    else:
        _print_tables(jobmanagers, queues)
    if not jobmanagers:
        _listing.warn_of_emptiness(reader, args.site)
    elif not queues and (args.queue or args.state):
        _listing.warn("no queue passes these filters")
    _listing.warn_of_unknown_queues(args.queue, everything)
    return EXIT_OK


def _print_tables(jobmanagers: list[PublishedJobManager], queues: list[PublishedQueue]) -> None:
    """One table for each jobmanager, all with the same columns."""
    console = _listing.new_console()
    cells = list(map(_cells, queues))
    widths = {
        column: max(len(column), *(cell_len(row[column]) for row in cells))
        for column in (cells[0] if cells else ())
        if column not in _OPTIONAL_COLUMNS
        or any(row[column] not in (UNKNOWN, "0") for row in cells)
    }
    gap = _fit(widths, console.width) if widths else 0
    groups = itertools.groupby(zip(queues, cells), lambda pair: pair[0].jobmanager[:2])
    rows = {key: list(group) for key, group in groups}
    for position, jobmanager in enumerate(jobmanagers):
        console.print(*([Text()] if position else []), *_heading(jobmanager), sep="\n")
        table = _listing.new_table(widths, set(widths) - set(_TEXT_COLUMNS), gap)
        for column, width in zip(table.columns, widths.values()):
            column.width = width
        for queue, row in rows.get(jobmanager[:2], ()):
            styled = {"STATUS": _styled(row["STATUS"]), _BAR: _bar(queue, widths[_BAR])}
            table.add_row(*(styled.get(column, row[column]) for column in widths))
        console.print(table if table.rows else "It has no queues.")


def _cells(queue: PublishedQueue) -> dict[str, str]:
    return {
        "QUEUE": shown(queue.name),
        "STATUS": shown(queue.status),
        _BAR: "",
        "CPUS": _used(queue.free_cpus, queue.total_cpus),
        "GPUS": _used(queue.free_gpus, queue.total_gpus) if queue.total_gpus else UNKNOWN,
        "RUN": number(queue.running_jobs),
        "IDLE": number(queue.idle_jobs),
        "HELD": number(queue.held_jobs),
        "SUSP": number(queue.suspended_jobs),
        "LIMIT": duration(queue.max_wall_seconds),
        "WAIT": duration(queue.estimated_wait_seconds),
    }


def _fit(widths: dict[str, int], room: int) -> int:
    """Size the bar, then the names, to the room that there is. Return the gap between columns."""
    widths[_BAR] = _BAR_WIDTHS[0]
    gap = 2 if sum(widths.values()) + 2 * len(widths) <= room else 1
    spare = room - sum(widths.values()) - gap * (len(widths) - 1)
    if spare < 0:
        widths["QUEUE"] = max(len("QUEUE"), widths["QUEUE"] + spare)
    else:
        widths[_BAR] = min(_BAR_WIDTHS[-1], widths[_BAR] + spare)
    return gap


def _used(free: int | None, total: int | None) -> str:
    return UNKNOWN if free is None or total is None else f"{total - free}/{total}"


def _bar(queue: PublishedQueue, width: int) -> Text:
    if not queue.total_cpus or queue.free_cpus is None:
        return Text()
    share = min(max(1 - queue.free_cpus / queue.total_cpus, 0), 1)
    # Only an idle queue looks empty, and only a full one full.
    filled = min(max(round(share * width), int(share > 0)), width - int(share < 1))
    full, empty = "█░" if _listing.has_unicode() else "#."
    return Text.assemble((full * filled, "cyan"), (empty * (width - filled), "dim"))


def _styled(word: str) -> Text:
    return Text(word, _STYLES.get(word, "yellow"))


def _heading(jobmanager: PublishedJobManager) -> list[Text]:
    system = " ".join(filter(None, (jobmanager.lrms_type, jobmanager.lrms_version)))
    name = f"{shown(jobmanager.site)}  {shown(jobmanager.id)}"
    label = f"{shown(system)}: " if system else ""
    return [
        Text(name, "bold"),
        Text.assemble(label, _styled(shown(jobmanager.health)), f", {_listing.age_of(jobmanager)}"),
        *(Text(shown(cause), "yellow") for cause in jobmanager.health_info),
    ]
