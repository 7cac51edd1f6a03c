"""The CPUs that active reservations keep from ordinary jobs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from gisfarm.errors import CollectionError
from gisfarm.model import Problem
from gisfarm.providers.slurm import commands, squeue_format
from gisfarm.providers.slurm.nodes import Pairs, Reserved, cpus_of
from gisfarm.providers.slurm.values import parse_count, parse_hosts, parse_resources, parse_text
from gisfarm.runner import Command, Runner

NO_RESERVATIONS = "No reservations in the system"
_PAIR = re.compile(r"(?:^| )(ReservationName|Nodes|CoreCnt|NodeName|CoreIDs|TRES|State)=(\S*)")


def reserved_cpus(
    runner: Runner, listing: Command, nodes: Mapping[str, Pairs], problems: list[Problem]
) -> dict[str, Reserved]:
    """By node. Its flag comes seconds late, and stands for all its cores unless Slurm tells."""
    sizes = {name: cpus_of(one) or 0 for name, one in nodes.items() if "RESERVED" in one["State"]}
    reserved: Counter[str] = Counter()
    held: Counter[str] = Counter()
    try:
        for line in list(commands.records(listing)):
            reserved.update(_cpus_by_node(reservation_pairs(line), nodes))
        parts = [name for name, cpus in reserved.items() if 0 < cpus < (cpus_of(nodes[name]) or 0)]
        if any(nodes[name].get("CPUAlloc") != "0" for name in parts):
            for name, cpus in _held_in_reservations(runner):
                held[name] += cpus
    except CollectionError as error:
        if sizes and not commands.is_unrecorded(listing):
            problems.append(Problem("too few CPUs may be free on reserved nodes", str(error)))
    return {name: Reserved(cpus, held[name]) for name, cpus in {**sizes, **reserved}.items()}


def reservation_pairs(line: str) -> list[tuple[str, str]]:
    """What is read of a reservation, in order, since NodeName and CoreIDs repeat."""
    if not line.startswith("ReservationName="):
        return []
    return _PAIR.findall(line.partition(" Comment=")[0])


def _cpus_by_node(pairs: list[tuple[str, str]], nodes: Mapping[str, Pairs]) -> dict[str, int]:
    values = dict(pairs)
    cpus = parse_count(parse_resources(values.get("TRES", "")).get("cpu", ""))
    if values.get("State") != "ACTIVE" or not cpus:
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
