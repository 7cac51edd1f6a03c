"""gisfarm nodes: which nodes are down, why and since when, and which GPUs are free."""

from __future__ import annotations

import argparse
import gc
import sys
from collections.abc import Mapping, Sequence

from gisfarm.attributes import NODE
from gisfarm.cli import _listing, warn
from gisfarm.cli._arguments import add_filter, add_list, checked
from gisfarm.config import load_settings
from gisfarm.directory.nodes import (
    NodeFilter,
    count_states,
    gpus_by_model,
    like_nodes,
    only_counted,
    with_unknown_nodes,
)
from gisfarm.directory.reader import Reader
from gisfarm.directory.records import PublishedJobManager, PublishedNode, with_expiry
from gisfarm.errors import EXIT_FAILED, EXIT_OK
from gisfarm.formats import counted, local_minute, megabytes, number
from gisfarm.hostlists import matcher
from gisfarm.model import NODE_STATES, GPUModel
from gisfarm.tables import print_table, write_json

_GPU_COLUMNS = ("model", "gpus", "free_gpus")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _listing.add_arguments(parser)
    add_list(
        parser,
        "hosts",
        nargs="*",
        type=checked(matcher),
        metavar="HOSTS",
        help="only these nodes, such as 'wn[01-12]' or 'gpu*'",
    )
    add_filter(parser, "--queue", metavar="NAME", help="only the nodes of these queues")
    add_filter(parser, "--state", choices=NODE_STATES, help="only nodes in such a state")
    add_filter(parser, "--gpu-model", metavar="MODEL", help="only nodes with such GPUs")
    parser.add_argument("--reason", metavar="TEXT", help="only nodes whose reason holds this text")
    parser.add_argument("--unusable", action="store_true", help="only nodes that take no work")
    parser.add_argument(
        "--gpus", action="store_true", help="list no nodes, only their GPUs by model"
    )


def run(args: argparse.Namespace) -> int:
    gc.disable()
    reader = Reader.of(load_settings(args.config), args.ldap)
    published = reader.nodes(args.site)
    jobmanagers = reader.jobmanagers(args.site)
    names = (lambda name: any(has(name) for has in args.hosts)) if args.hosts else None
    where = NodeFilter(names, args.state, args.queue, args.gpu_model, args.reason, args.unusable)
    nodes = where.chosen(with_expiry(published, jobmanagers))
    hidden = only_counted(jobmanagers, published)
    # Counts cannot be filtered.
    in_sums = [] if any(where) else hidden
    gpus = gpus_by_model([*nodes, *(one for one in in_sums if not one.is_expired)])

    _listing.warn_of_failures(reader)
    _listing.warn_of_health(jobmanagers)
    unknown = with_unknown_nodes(jobmanagers)
    _warn_of_gaps(hidden, unknown)
    if not jobmanagers:
        _listing.warn_of_emptiness(reader, args.site)
    elif args.queue and not nodes:
        _listing.warn_of_unknown_queues(args.queue, reader.listing(args.site).queues)

    is_listing = not args.gpus and (args.json or args.csv or args.columns)
    is_whole = jobmanagers and not unknown and not (hidden and (is_listing or not in_sums))
    # An empty answer would pass for a farm that has no such nodes.
    if not is_whole and not (gpus if args.gpus else nodes or (in_sums and not is_listing)):
        return EXIT_FAILED
    if args.gpus:
        _print_gpus(gpus, args)
    elif is_listing:
        _listing.print_records(NODE, nodes, args)
    else:
        if nodes:
            _print_like_nodes(nodes)
        _print_summary(count_states(nodes, in_sums), gpus, jobmanagers)
    return EXIT_OK


def _print_like_nodes(nodes: Sequence[PublishedNode]) -> None:
    """Columns that tell nothing are left out."""
    groups = like_nodes(nodes)
    columns: dict[str, list[object]] = {
        "SITE": [one.site for one in groups],
        "JOBMANAGER": [one.jobmanager for one in groups],
        "STATE": [one.state for one in groups],
        "NODES": [one.nodes for one in groups],
        "CPUS": [one.cpus for one in groups],
        "USED": [one.used_cpus for one in groups],
        "FREE": [one.free_cpus for one in groups],
        "MEMORY": [one.memory_mb and megabytes(one.memory_mb) for one in groups],
        "FREE GPUS": [
            one.gpus and f"{number(one.free_gpus)}/{one.gpus} {','.join(one.gpu_models)}"
            for one in groups
        ],
        "SINCE": [one.since and local_minute(one.since, with_zone=False) for one in groups],
        "REASON": [one.reason for one in groups],
        "HOSTS": [one.hosts for one in groups],
    }
    if len({one[:2] for one in groups}) == len(set(columns["SITE"])):
        del columns["JOBMANAGER"]
    if len(set(columns["SITE"])) == 1:
        del columns["SITE"]
    columns = {title: cells for title, cells in columns.items() if set(cells) != {None}}
    print_table(
        list(columns),
        zip(*columns.values()),
        numeric=("NODES", "CPUS", "USED", "FREE", "MEMORY"),
        may_cut=("FREE GPUS", "REASON", "HOSTS"),
    )
    print()


def _print_summary(
    states: Mapping[str, int], gpus: Sequence[GPUModel], jobmanagers: Sequence[PublishedJobManager]
) -> None:
    counts = ", ".join(f"{count} {state}" for state, count in states.items() if count)
    total = f"{counted(sum(states.values()), 'node')} ({counts})" if counts else "No node matches"
    oldest = min(jobmanagers, key=lambda one: one.collected_at or 0)
    print(f"{total}; {'the oldest data ' * (len(jobmanagers) > 1)}{_listing.age_of(oldest)}")
    if gpus:
        print()
        _print_gpu_table(gpus)


def _print_gpus(gpus: Sequence[GPUModel], args: argparse.Namespace) -> None:
    rows = [(name or None, total, free) for name, total, free in gpus]
    if args.json:
        write_json((dict(zip(_GPU_COLUMNS, row)) for row in rows), sys.stdout)
    elif args.csv:
        _listing.print_csv(_GPU_COLUMNS, rows)
    elif gpus:
        _print_gpu_table(gpus)
    else:
        print("No GPUs are known to be usable")


def _print_gpu_table(gpus: Sequence[GPUModel]) -> None:
    print_table(
        ("GPU MODEL", "USABLE", "FREE"),
        [(one.name or None, *one[1:]) for one in gpus],
        numeric=("USABLE", "FREE"),
    )


def _warn_of_gaps(
    hidden: Sequence[PublishedJobManager], unknown: Sequence[PublishedJobManager]
) -> None:
    if count := sum(one.total_nodes or 0 for one in hidden):
        warn(
            f"this directory only counts {counted(count, 'node')}: "
            "nodes are listed to a site's readers alone; "
            "bind as one, or run gisfarm as the user who publishes"
        )
    for one in unknown[:1]:
        if one.is_expired:
            warn(f"the state of the nodes is unknown for {one.site} {one.id}")
        else:
            warn(
                f"{one.site} {one.id} publishes no nodes: "
                "its gisfarm, or its directory's schema, is of release 1.0; upgrade it"
            )
