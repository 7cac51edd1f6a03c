"""What the commands that read the directory share: their options, and safe output."""

from __future__ import annotations

import argparse
import csv
import json
import locale
import os
import re
import sys
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from gisfarm.csvtext import safe_cell

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from gisfarm.directory.reader import PublishedJobManager, PublishedQueue, Reader

UNKNOWN = "-"
Row = Mapping[str, object]

_UNLIMITED_WIDTH = 1000
_MAX_STALE_WARNINGS = 5


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ldap",
        action="append",
        default=[],
        metavar="URL",
        help="the directory to read; repeat it for servers to try in turn",
    )
    parser.add_argument("--site", metavar="NAME", help="only this site")
    add_filter(parser, "--queue", metavar="NAME", help="only these queues")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print a JSON list")
    formats.add_argument("--csv", action="store_true", help="print CSV")


def add_filter(
    parser: argparse.ArgumentParser,
    flag: str,
    *,
    help: str,
    metavar: str | None = None,
    choices: Sequence[str] = (),
) -> None:
    """An option that may be repeated, or hold several values with commas between them."""

    def values(text: str) -> list[str]:
        given = [one.strip().lower() if choices else one.strip() for one in text.split(",")]
        if choices and not set(given) <= set(choices):
            raise argparse.ArgumentTypeError(f"expected some of {', '.join(choices)}")
        return given

    help += f": {', '.join(choices)}" if choices else ""
    parser.add_argument(flag, type=values, action="extend", default=[], metavar=metavar, help=help)


def print_json(rows: Iterable[Row]) -> None:
    """A list with one row on each line, written as the rows come."""
    separator = "[\n"
    for row in rows:
        sys.stdout.write(separator + json.dumps(row))
        separator = ",\n"
    print("[]" if separator == "[\n" else "\n]")


def print_csv(columns: Sequence[str], rows: Iterable[Row]) -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    writer = csv.writer(sys.stdout)
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, (tuple, list)):
        value = " ".join(value)
    return safe_cell(value) if isinstance(value, str) else value


def has_unicode() -> bool:
    """Python writes UTF-8 even in the C locale, where a terminal may not read it."""
    names = (locale.nl_langinfo(locale.CODESET), sys.stdout.encoding)
    return all("utf" in name.lower() for name in names)


def shown(text: str | None) -> str:
    """Other people's text, with all that a terminal would act on or cannot show spelled out."""
    if not text:
        return UNKNOWN
    if text.isascii() and text.isprintable():
        return text
    is_wide = has_unicode()
    return "".join(
        one if one.isprintable() and (is_wide or one.isascii()) else ascii(one)[1:-1]
        for one in text
    )


def number(value: int | None) -> str:
    return UNKNOWN if value is None else str(value)


def duration(seconds: float | None) -> str:
    """The two largest units: 45s, 12m, 3h05m, 2d12h."""
    if seconds is None:
        return UNKNOWN
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    for large, small, units in ((days, hour, "dh"), (hours, minute, "hm"), (minutes, second, "ms")):
        if large:
            return f"{large}{units[0]}" + (f"{small:02}{units[1]}" if small else "")
    return f"{second}s"


def instant(seconds: int | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def natural_order(text: str) -> str:
    """A key that puts 9 before 10, and 12_9 before 12_10."""
    if text.isdigit():
        return text.zfill(20)
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), text)


def age_of(jobmanager: PublishedJobManager) -> str:
    if jobmanager.collected_at is None:
        return "never collected"
    return f"collected {duration(time.time() - jobmanager.collected_at)} ago"


def warn(message: str) -> None:
    print(f"gisfarm: {message}", file=sys.stderr)


def warn_of_failures(reader: Reader) -> None:
    for failure in reader.failures:
        warn(f"passed over a server: {failure}")


def warn_of_health(jobmanagers: Sequence[PublishedJobManager]) -> None:
    unwell = [one for one in jobmanagers if one.health != "ok"]
    for one in unwell[:_MAX_STALE_WARNINGS]:
        causes = f": {'; '.join(map(shown, one.health_info))}" if one.health_info else ""
        warn(f"{shown(one.site)} {shown(one.id)} is {shown(one.health)}, {age_of(one)}{causes}")
    if unwell[_MAX_STALE_WARNINGS:]:
        warn(f"{len(unwell) - _MAX_STALE_WARNINGS} more jobmanagers are stale or degraded")


def warn_of_emptiness(reader: Reader, site: str | None) -> None:
    if site and (sites := sorted({one.site for one in reader.jobmanagers()})):
        warn(f"there is no site {shown(site)}; {_nearest(site, sites)}")
    else:
        warn(
            f"nothing is published in {reader.target.label} yet; run 'gisfarm publish' or, "
            "on an index, see 'gisfarm directory status'"
        )


def warn_of_unknown_queues(names: Iterable[str], queues: Sequence[PublishedQueue]) -> None:
    known = {queue.name for queue in queues}
    for name in names:
        if known and name not in known:
            warn(f"there is no queue {shown(name)}; {_nearest(name, known)}")


def _nearest(name: str, known: Iterable[str]) -> str:
    import difflib

    names = sorted(set(known))
    similar = [one for one in names if one.lower() == name.lower()]
    if similar := similar or difflib.get_close_matches(name, names, n=1):
        return f"did you mean {shown(similar[0])}?"
    return "there are " + ", ".join([*map(shown, names[:10]), *(["..."] if names[10:] else [])])


def new_console() -> Console:
    """Reads no markup, and fits lines to a width only where there is one."""
    from rich.console import Console

    has_width = sys.stdout.isatty() or os.environ.get("COLUMNS", "").isdigit()
    width = None if has_width else _UNLIMITED_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def new_table(columns: Iterable[str], numeric: Collection[str] = (), gap: int = 2) -> Table:
    """Text is folded, never cut: rich's ellipsis is not ASCII, and half a name misleads."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False, padding=(0, gap, 0, 0))
    for name in columns:
        is_number = name in numeric
        table.add_column(
            name, justify="right" if is_number else "left", no_wrap=is_number, overflow="fold"
        )
    return table
