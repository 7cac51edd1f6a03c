"""Advance, standing and maintenance reservations, from `pbs_rstat -f`. Torque has none."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from gisfarm.model import Reservation
from gisfarm.model.reservations import Recurrence
from gisfarm.providers.pbs.output import Attributes, Records, items_of
from gisfarm.providers.pbs.values import parse_instant, parse_integer
from gisfarm.runner import Command
from gisfarm.runner.base import CUT_OFF

RESERVATIONS = ("pbs_rstat", "-f")
HEADING = "Resv ID: "
# In these states it holds nothing: not yet, or no longer.
_VOID = ("NONE", "UNCONFIRMED", "FINISHED", "BEING_DELETED", "DELETED", "DELETING_JOBS")
_HOURS = {"HOURLY": 1, "DAILY": 24, "WEEKLY": 168}
_DAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")


def read_reservations(command: Command) -> Records:
    """By id. Unlike qstat, pbs_rstat neither indents nor wraps. A blank line ends each."""
    records: Records = {}
    for block in filter(str.strip, command.records("\n\n")):
        heading, *lines = block.strip().split("\n")
        pairs = (line.strip().partition(" = ") for line in lines)
        record = {name: value for name, _, value in pairs}
        if not re.fullmatch(rf"{HEADING}\S+", heading) or "reserve_state" not in record:
            raise command.failure(CUT_OFF)
        records[heading.removeprefix(HEADING)] = record
    return records


def reservations_of(records: Records, nodes: Records, zone: str) -> Iterator[Reservation]:
    for name, record in records.items():
        if record["reserve_state"].removeprefix("RESV_") in _VOID:
            continue
        shares = cpus_by_vnode(record.get("resv_nodes", ""))
        # The id tells the kind: R for advance, S for standing and M for maintenance.
        is_maintenance = name.startswith("M")
        place = record.get("Resource_List.place", "").split(":")
        if "exclhost" in place:
            hosts = {_host(one, nodes.get(one, {})) for one in shares}
            shares.update({one: 0 for one, node in nodes.items() if _host(one, node) in hosts})
        if is_maintenance or "excl" in place or "exclhost" in place:
            sizes = (nodes.get(one, {}).get("resources_available.ncpus") for one in shares)
            shares = Counter(
                {one: parse_integer(size) or shares[one] for one, size in zip(shares, sizes)}
            )
        people = (record.get(key) for key in ("Authorized_Users", "Authorized_Groups"))
        names = (item.partition("@")[0] for text in people for item in items_of(text))
        yield Reservation(
            name,
            "maintenance" if is_maintenance else "reserved",
            parse_instant(record.get("reserve_start")),
            parse_instant(record.get("reserve_end")),
            node_names=tuple(shares),
            cpus=sum(shares.values()) or parse_integer(record.get("Resource_List.ncpus")),
            reserved_for=tuple(dict.fromkeys(one.lstrip("+") for one in names if one)),
            node_shares=tuple(shares.items()),
            recurrence=_recurrence(record, zone),
        )


def cpus_by_vnode(chunks: str) -> Counter[str]:
    """From `(a:ncpus=2:mem=1gb)+(b[0]:ncpus=1+b[1]:ncpus=1)`."""
    cpus: Counter[str] = Counter()
    for part in filter(None, (one.strip("()") for one in chunks.split("+"))):
        count = re.search(r":ncpus=(\d{1,9})", part)
        cpus[part.partition(":")[0]] += int(count[1]) if count else 0
    return cpus


def _host(name: str, node: Attributes) -> str:
    return node.get("resources_available.host", name)


def _recurrence(record: Attributes, zone: str) -> Recurrence | None:
    """None also for a rule with several hours a day, or with days in every other week."""
    rule = dict(part.partition("=")[::2] for part in record.get("reserve_rrule", "").split(";"))
    hours, interval = _HOURS.get(rule.get("FREQ", "")), parse_integer(rule.get("INTERVAL")) or 1
    days = tuple(n for n, day in enumerate(_DAYS) if day in items_of(rule.get("BYDAY")))
    count, index = (parse_integer(record.get(f"reserve_{key}")) for key in ("count", "index"))
    times = count and count - (index or 1) + 1
    if not hours or not 0 < interval < 1000 or (times is not None and times < 2):
        return None
    if "BYHOUR" in rule and (hours == 1 or "," in rule["BYHOUR"]):
        return None
    if hours == _HOURS["WEEKLY"] and days[1:]:
        return Recurrence(24, zone, days, times) if interval == 1 else None
    return Recurrence(hours * interval, zone, () if hours == _HOURS["WEEKLY"] else days, times)
