"""A jobmanager's reservations as they are published: the batch system's, and the settings'."""

from __future__ import annotations

import itertools
import pwd
import re
from collections.abc import Collection, Iterator

from gisfarm.config import Settings
from gisfarm.config.downtimes import DowntimeSettings
from gisfarm.config.jobmanagers import matches
from gisfarm.errors import Finding
from gisfarm.formats import duration, local_minute
from gisfarm.frozen import replace
from gisfarm.model import Farm, Queue, Reservation
from gisfarm.model.reservations import occurrences

IN_DOWNTIME = "the site has declared a downtime"

_PEOPLES_UIDS = range(500, 2**32)
_NOBODY_UID = 65534
_WARNING_SECONDS = 86400
_MOST_FINDINGS = 5


def with_reservations(
    farm: Farm, settings: Settings, jobmanager: str, now: int, zone: str, earlier: Farm | None
) -> Farm:
    """Where the batch system fails to tell its reservations, those of `earlier` stand in."""
    # An entry needs a name, and LDAP does not tell names apart by their blanks.
    own = [one._replace(name=" ".join(one.name.split()) or one.kind) for one in farm.reservations]
    if earlier is farm:
        earlier = farm = replace(farm, queues=tuple(map(_out_of_downtime, farm.queues)))
    if earlier is not None and (earlier is farm or (farm.problems and not farm.knows_reservations)):
        known = (one for one in earlier.reservations if not one.is_declared)
        kept = {one.name: one for one in filter(None, (_current(one, now) for one in known))}
        own = list({**kept, **{one.name: one for one in own if earlier is not farm}}.values())
    declared = [
        one
        for downtime in settings.downtimes
        if _fits(downtime.jobmanagers, jobmanager) and (one := _declared(downtime, farm, now, zone))
    ]
    if not (own or declared or farm.reservations):
        return farm
    own = [one for one in own if not _is_hidden(one, farm)]
    people = {name.lstrip("+-").lower() for one in own for name in one.reserved_for} - {"root"}
    placed = [_placed(one, farm) for one in (*own, *declared)]
    stopped = {name for one in declared if one.is_active(now) for name in one.stopped_queues}
    # A job that needs CPUs which are reserved now is refused, but it waits if all of them are.
    is_all_reserved = any(
        len(one.node_names) == len(farm.nodes) and not one.node_shares
        for one in placed
        if one.is_active(now + 60)
    )
    return replace(
        farm,
        nodes=tuple(node._replace(reserved_cpus=0) for node in farm.nodes)
        if is_all_reserved
        else farm.nodes,
        reservations=tuple(_named(placed, people)),
        queues=tuple(_in_downtime(q) if q.name in stopped else q for q in farm.queues),
    )


def _in_downtime(queue: Queue) -> Queue:
    return replace(queue.stopped(IN_DOWNTIME), resumes_after_downtime=queue.dispatches)


def _out_of_downtime(queue: Queue) -> Queue:
    """A stored queue as the batch system told it."""
    reasons = [one for one in (queue.status_info or "").split("; ") if one != IN_DOWNTIME]
    return replace(
        queue,
        dispatches=queue.dispatches or queue.resumes_after_downtime,
        status_info="; ".join(reasons) or None,
        resumes_after_downtime=False,
    )


def _current(one: Reservation, now: int) -> Reservation | None:
    """What is left of a reservation that was seen some time ago."""
    spans = occurrences((one.start or 0, one.end), one.recurrence, now + 366 * 86400)
    for passed, (start, end) in enumerate(spans):
        if end is None or end > now or one.floats:
            if (rule := one.recurrence) and rule.times:
                rule = rule._replace(times=rule.times - passed)
            return one._replace(start=start or None, end=end, recurrence=rule)
    return None


def _fits(patterns: Collection[str], name: str) -> bool:
    return not patterns or any(matches(pattern, name) for pattern in patterns)


def _declared(downtime: DowntimeSettings, farm: Farm, now: int, zone: str) -> Reservation | None:
    start, end = downtime.span(zone)
    queues = tuple(queue.name for queue in farm.queues if _fits(downtime.queues, queue.name))
    if (end is not None and end <= now) or (downtime.queues and not queues):
        return None
    return Reservation(
        downtime.name or f"downtime-{downtime.start.clock:%Y-%m-%d}",
        "maintenance",
        start,
        end,
        stopped_queues=queues,
        is_total=not downtime.queues,
        is_declared=True,
        reason=downtime.reason,
        announced=downtime.announced and downtime.announced.instant(zone),
    )


def _is_hidden(one: Reservation, farm: Farm) -> bool:
    """Whether all that it holds has gone with hidden queues."""
    return (
        bool(one.node_names or one.stopped_queues)
        and set(one.node_names).isdisjoint(node.name for node in farm.nodes)
        and set(one.stopped_queues).isdisjoint(queue.name for queue in farm.queues)
    )


def _placed(one: Reservation, farm: Farm) -> Reservation:
    """With the queues that it touches."""
    sizes = {node.name: node.cpus or 0 for node in farm.nodes}
    names = tuple(name for name in one.node_names if name in sizes)
    held = set(names)
    whole = held - {name for name, cpus in one.node_shares if cpus < sizes.get(name, 0)}
    stopped = {queue.name for queue in farm.queues if queue.name in one.stopped_queues}
    stopped |= {q.name for q in farm.queues if q.routes_to and stopped.issuperset(q.routes_to)}
    touched = [q for q in farm.queues if q.name in stopped or not held.isdisjoint(q.node_names)]

    def is_spared(queue: Queue) -> bool:
        left = (node for node in farm.nodes_of(queue) if node.name not in whole)
        runs_jobs = any(node.usable and node.cpus != 0 for node in left)
        return queue.name not in stopped and queue.dispatches and runs_jobs

    if stopped and one.cpus is None:
        idled = {name for queue in touched for name in queue.node_names}
        one = one._replace(cpus=sum(sizes.get(name, 0) for name in idled) or None)
    return one._replace(
        node_names=names,
        stopped_queues=tuple(sorted(stopped)),
        queues=tuple(queue.name for queue in touched),
        is_total=(one.is_declared and one.is_total)
        or (bool(touched) and not any(map(is_spared, farm.queues))),
    )


def _named(reservations: list[Reservation], people: set[str]) -> Iterator[Reservation]:
    """By their start, each with a public name of its own."""
    ordered = sorted(reservations, key=lambda one: (one.start or 0, one.name))
    private = {one.name for one in ordered if not one.is_declared and _is_telling(one, people)}
    taken = {one.name for one in ordered} - private
    seen: set[str] = set()
    for one in ordered:
        alias = None
        if one.name in private or one.name in seen:
            stem = one.kind if one.name in private else one.name
            alias = next(name for n in itertools.count(1) if (name := f"{stem}-{n}") not in taken)
            taken.add(alias)
        name = alias if alias and one.name in seen else one.name
        seen.add(one.name)
        yield one._replace(name=name, alias=None if alias == name else alias)


def _is_telling(one: Reservation, people: set[str]) -> bool:
    """Whether its name gives someone away. Batch systems make up such names as ann_3 and ann#0."""
    name = one.name.lower()
    words = {*re.findall(r"[a-z]+", name), *re.findall(r"[a-z0-9]+", name)}
    return (
        (one.kind == "reserved" and re.fullmatch(r".+[_#]\d{1,3}", name) is not None)
        or any(person in (name if len(person) > 2 else words) for person in people if person)
        or any(map(_is_a_login, {*words, *_phrases(name), *_phrases(one.name)}))
    )


def _phrases(name: str) -> Iterator[str]:
    """Each word, and each run of two or three: a login may be Ann, ann.lee or a_lee."""
    words = list(re.finditer(r"[^\W_]+", name))
    for at, first in enumerate(words):
        for last in words[at : at + 3]:
            yield name[first.start() : last.end()]


def _is_a_login(word: str) -> bool:
    try:
        uid = pwd.getpwnam(word).pw_uid
    except (KeyError, ValueError):
        return False
    return uid in _PEOPLES_UIDS and uid != _NOBODY_UID


def check_reservations(farm: Farm, now: int) -> Iterator[Finding]:
    """For `doctor`. Maintenance is a warning from a day before it starts."""
    coming = [one for one in farm.reservations if one.is_maintenance]
    for one in coming[:_MOST_FINDINGS]:
        wait = (one.start or 0) - now
        what = "the whole farm" if one.is_total else f"part of the farm ({', '.join(one.queues)})"
        start = f"starts in {duration(wait)}" if wait > 0 else "is under way"
        end = f"until {local_minute(one.end)}" if one.end else "with no end"
        message = f"maintenance of {what} {start}, {end}: {one.name}"
        if wait > _WARNING_SECONDS:
            yield Finding("ok", message)
        else:
            yield Finding("warning", message, "tell the users; `gisfarm reservations` lists all")
    if farm.knows_reservations and not coming:
        yield Finding("ok", "no maintenance is listed")


def unknown_in_downtimes(settings: Settings, farms: dict[str, Farm]) -> Iterator[Finding]:
    """The names in declared downtimes that fit nothing. `farms` are by the jobmanagers' names."""
    if not farms or len(farms) < len(settings.jobmanagers):
        return
    queues = list(dict.fromkeys(queue.name for farm in farms.values() for queue in farm.queues))
    for downtime in settings.downtimes:
        for noun, patterns, names in (
            ("queue", downtime.queues, queues),
            ("jobmanager", downtime.jobmanagers, list(farms)),
        ):
            for pattern in patterns:
                if not any(matches(pattern, name) for name in names):
                    yield Finding(
                        "warning",
                        f"{settings.source}: downtimes: '{pattern}' matches no {noun}",
                        f"use one of {', '.join(names[:20])}, in the same letter case",
                    )
