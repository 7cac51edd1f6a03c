"""Reservations, and the CPUs that the active ones keep from ordinary jobs."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from gisfarm.errors import CollectionError
from gisfarm.model import Problem, Reservation
from gisfarm.model.reservations import Recurrence
from gisfarm.providers.slurm import commands, squeue_format
from gisfarm.providers.slurm.nodes import Pairs, Reserved, cpus_of
from gisfarm.providers.slurm.values import (
    parse_count,
    parse_hosts,
    parse_instant,
    parse_names,
    parse_resources,
    parse_text,
)
from gisfarm.runner import Command, Runner

NO_RESERVATIONS = "No reservations in the system"
_KEYS = "StartTime|EndTime|Nodes|CoreCnt|NodeName|CoreIDs|Flags|TRES|Users|Groups|Accounts|State"
_PAIR = re.compile(rf" ({_KEYS})=(\S*)")
_NAME = re.compile(r"ReservationName=(.*?)(?= (?:StartTime|Nodes)=|$)")
# The hours between occurrences, and the days on which they may start.
_RECURRENCES: dict[str, tuple[int, tuple[int, ...]]] = {
    "HOURLY": (1, ()),
    "DAILY": (24, ()),
    "WEEKDAY": (24, (0, 1, 2, 3, 4)),
    "WEEKEND": (24, (5, 6)),
    "WEEKLY": (168, ()),
}

Listed = list[tuple[str, str]]


def read_reservations(listing: Command, problems: list[Problem]) -> list[Listed] | None:
    """None where they are unknown."""
    try:
        lines = [line for line in commands.records(listing) if line.strip()]
        # Later lines may be the rest of a comment.
        if not lines or not (lines[0] == NO_RESERVATIONS or reservation_pairs(lines[0])):
            raise commands.unreadable(listing, "".join(lines[:1]))
    except CollectionError as error:
        if not commands.is_unrecorded(listing):
            problems.append(Problem("Slurm does not tell what is reserved", str(error)))
        return None
    return list(filter(None, map(reservation_pairs, lines)))


def build_reservations(
    listed: list[Listed], nodes: Mapping[str, Pairs], now: int, zone: str
) -> Iterator[Reservation]:
    """FLEX, MAGNETIC and the like only widen what its own jobs may do, so they are not read."""
    for pairs in listed:
        values = defaultdict(str, pairs)
        start, end = parse_instant(values["StartTime"]), parse_instant(values["EndTime"])
        flags, shares = parse_names(values["Flags"]), _cpus_by_node(pairs, nodes)
        rule = next((_RECURRENCES[flag] for flag in flags if flag in _RECURRENCES), None)
        # Slurm lists one for a while after its end.
        if start is None or (end is not None and end <= now and not rule):
            continue
        people = (parse_names(values[key]) for key in ("Users", "Groups", "Accounts"))
        yield Reservation(
            values["ReservationName"],
            "maintenance" if "MAINT" in flags else "reserved",
            start,
            end,
            node_names=parse_hosts(values["Nodes"]),
            cpus=parse_count(parse_resources(values["TRES"]).get("cpu", "")) or None,
            reserved_for=tuple(dict.fromkeys(name for names in people for name in names)),
            node_shares=tuple(
                (name, cpus)
                for name, cpus in shares.items()
                if name in nodes and cpus < (cpus_of(nodes[name]) or 0)
            ),
            recurrence=rule and Recurrence(rule[0], zone, rule[1]),
            floats="TIME_FLOAT" in flags,
        )


def reserved_cpus(
    runner: Runner, listed: list[Listed], nodes: Mapping[str, Pairs], problems: list[Problem]
) -> dict[str, Reserved]:
    """By node. Its flag comes seconds late, and stands for all its cores unless Slurm tells."""
    sizes = {name: cpus_of(one) or 0 for name, one in nodes.items() if "RESERVED" in one["State"]}
    reserved: Counter[str] = Counter()
    held: Counter[str] = Counter()
    for pairs in listed:
        if ("State", "ACTIVE") in pairs:
            reserved.update(_cpus_by_node(pairs, nodes))
    parts = [name for name, cpus in reserved.items() if 0 < cpus < (cpus_of(nodes[name]) or 0)]
    try:
        if any(nodes[name].get("CPUAlloc") != "0" for name in parts):
            for name, cpus in _held_in_reservations(runner):
                held[name] += cpus
    except CollectionError as error:
        problems.append(Problem("too few CPUs may be free on reserved nodes", str(error)))
    return {name: Reserved(cpus, held[name]) for name, cpus in {**sizes, **reserved}.items()}


def reservation_pairs(line: str) -> Listed:
    """What is read of a reservation, in order, since NodeName and CoreIDs repeat."""
    if not (name := _NAME.match(line)):
        return []
    rest = line[name.end() :].partition(" Comment=")[0]
    return [("ReservationName", name[1]), *_PAIR.findall(rest)]


def _cpus_by_node(pairs: Listed, nodes: Mapping[str, Pairs]) -> dict[str, int]:
    values = dict(pairs)
    if not (cpus := parse_count(parse_resources(values.get("TRES", "")).get("cpu", ""))):
        return {}
    cores = parse_count(values.get("CoreCnt", "")) or cpus
    shares = {
        name: -(-count * cpus // cores)
        for (key, name), (_, core_ids) in zip(pairs, pairs[1:])
        if key == "NodeName" and name in nodes and (count := len(parse_hosts(f"[{core_ids}]")))
    }
    # The others share the rest by their size: they are whole, or 22.05 does not tell their cores.
    names = parse_hosts(values.get("Nodes", ""))
    sizes = {one: cpus_of(nodes[one]) or 0 for one in names if one in nodes and one not in shares}
    rest, total = max(0, cpus - sum(shares.values())), sum(sizes.values())
    for name, size in sizes.items():
        shares[name] = rest * size // max(1, total)
        rest, total = rest - shares[name], total - size
    return shares


def _held_in_reservations(runner: Runner) -> Iterator[tuple[str, int]]:
    """For each node of each job that runs in a reservation, its even share of the job's CPUs."""
    for job in squeue_format.rows(runner, squeue_format.RESERVATION_FIELDS, "--states=R,CF,CG"):
        if parse_text(job["Reservation"]):
            hosts = parse_hosts(job["NodeList"])
            yield from ((host, (parse_count(job["NumCPUs"]) or 0) // len(hosts)) for host in hosts)
