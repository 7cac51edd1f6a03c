"""`gisfarm history changes`: what changed among nodes, queues, limits and reservations."""

from __future__ import annotations

import argparse
import sys

from gisfarm.cli._arguments import checked
from gisfarm.cli.history.selection import add_period, period_of
from gisfarm.config.settings import Settings
from gisfarm.config.values import parse_name
from gisfarm.errors import EXIT_OK
from gisfarm.formats import iso_time, local_minute
from gisfarm.history.changes import KINDS, Change, Choice, change_row, recent_changes
from gisfarm.history.samples import sampled_clusters
from gisfarm.history.store import open_history
from gisfarm.tables import print_table, write_json

# Scattered nodes make a long host list. JSON has them all.
_LONGEST_SUBJECT = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_period(parser, "those seen")
    parser.add_argument("--cluster", type=checked(parse_name), help="only those of this cluster")
    parser.add_argument("--kind", type=str.lower, choices=KINDS, help="only those of this kind")


def run(args: argparse.Namespace, settings: Settings) -> int:
    with open_history(settings) as history:
        changes = recent_changes(history, Choice(args.cluster, args.kind, *period_of(args)))[::-1]
        lives = sampled_clusters(history)
    if args.json:
        write_json((change_row(one, iso_time) for one in changes), sys.stdout)
    elif changes:
        _print_changes(changes)
    elif seen := [life for name, life in lives.items() if args.cluster in (None, name)]:
        first, last = min(life[0] for life in seen), max(life[1] for life in seen)
        print(f"No changes. The farm has been watched from {_clock(first)} to {_clock(last)}.")
    else:
        print("No changes are known: `gisfarm publish` notes them from its second run on.")
    return EXIT_OK


def _print_changes(changes: list[Change]) -> None:
    columns = {
        "Seen": [_clock(one.time) for one in changes],
        "Cluster": [one.cluster for one in changes],
        "What": [_short(one.subject) for one in changes],
        "Change": [f"{one.text} ({one.note})" if one.note else one.text for one in changes],
    }
    if len(set(columns["Cluster"])) == 1:
        del columns["Cluster"]
    print_table(list(columns), zip(*columns.values()))


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_SUBJECT else f"{text[: _LONGEST_SUBJECT - 3]}..."


def _clock(moment: int) -> str:
    return local_minute(moment, with_zone=False)
