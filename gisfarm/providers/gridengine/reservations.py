"""Advance reservations, and the dates on which a calendar shuts queues."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from gisfarm.model import Reservation
from gisfarm.model.windows import time_zone
from gisfarm.providers.gridengine.calendars import Calendar
from gisfarm.providers.gridengine.configuration import Resource
from gisfarm.providers.gridengine.jobs import gpus_of
from gisfarm.providers.gridengine.values import IN_UTC, amount, instant
from gisfarm.runner import Command, Runner
from gisfarm.runner.base import CUT_OFF

_LIST = ("qrstat", "-xml", "-u", "*")
# qrstat escapes nothing. But a name holds no slash, and so cannot end its element.
_FIELD = re.compile(r"^ *<(id|name|owner|start_time|end_time)>([^/\n]*)</\1>$", re.MULTILINE)
_GRANT = re.compile(r'^ *<granted_slots +queue_instance="[^"@]*@([^"]*)" slots="(\d+)"', re.M)
_ALLOWED = re.compile(r"<acl_list>(.*?)</acl_list>", re.DOTALL)
_MAINTENANCE = re.compile(r"maint|downtime|outage", re.IGNORECASE)


class AdvanceReservations(NamedTuple):
    reservations: list[Reservation]
    # By host, the GPUs of those that are active.
    gpus: Counter[str]


def read_reservations(runner: Runner, gpu: Resource | None) -> AdvanceReservations:
    found = AdvanceReservations([], Counter())
    ids = [dict(_FIELD.findall(one)).get("id", "") for one in _summaries(runner.start(_LIST))]
    if not ids:
        return found
    command = runner.start(["qrstat", "-xml", "-ar", ",".join(ids)], IN_UTC)
    for text in _summaries(command):
        try:
            reservation = _reservation(text)
        except (KeyError, ValueError):
            raise command.failure(CUT_OFF) from None
        if (reservation.end or 0) > runner.now:
            found.reservations.append(reservation)
        asked = dict(re.findall(r'<resource name="([^"]*)" type="([^"]*)"', text))
        if gpu and reservation.is_active(runner.now):
            for host, slots in reservation.node_shares:
                found.gpus[host] += gpus_of(gpu, amount(asked.get(gpu.name)) or 0, slots, 1) or 0
    return found


def closures(calendars: dict[str, Calendar], zone: str, now: int) -> Iterator[Reservation]:
    """`calendars` are by queue."""
    queues = defaultdict(list)
    for name, calendar in calendars.items():
        for span in calendar.closures():
            queues[span].append(name)

    def seconds(clock: datetime) -> int:
        return int(clock.replace(tzinfo=time_zone(zone)).timestamp())

    for (start, end), names in sorted(queues.items()):
        if seconds(end) > now:
            # Named by its end, since the part of it that has passed is not looked at.
            name = f"calendar-until-{end:%Y%m%dT%H%M}-{names[0]}"
            yield Reservation(
                name, "maintenance", seconds(start), seconds(end), stopped_queues=tuple(names)
            )


def _summaries(command: Command) -> list[str]:
    text = command.text()
    if not text.rstrip().endswith("</qrstat>"):
        raise command.failure(CUT_OFF)
    return text.split("</ar_summary>")[:-1]


def _reservation(text: str) -> Reservation:
    fields, slots = dict(reversed(_FIELD.findall(text))), Counter[str]()
    for host, count in _GRANT.findall(text):
        slots[host] += int(count)
    allowed = re.findall(r'user="@?([^"]*)"', "".join(_ALLOWED.findall(text)))
    name = fields.get("name", "")
    return Reservation(
        f"{fields['id']}-{name}" if name else fields["id"],
        "maintenance" if _MAINTENANCE.match(name) else "reserved",
        instant(fields["start_time"]),
        instant(fields["end_time"]),
        node_names=tuple(slots),
        cpus=sum(slots.values()),
        reserved_for=tuple(dict.fromkeys([fields["owner"], *allowed])),
        node_shares=tuple(slots.items()),
    )
