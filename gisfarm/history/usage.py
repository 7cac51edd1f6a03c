"""How full the farm was: the time that jobs used, against the capacity in the samples."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from datetime import date
from typing import Any, NamedTuple, Optional

from gisfarm.history.bookings import Booked, book
from gisfarm.history.queries import Selection
from gisfarm.history.samples import WHOLE_FARM, Sums, sampled_clusters, sums_of
from gisfarm.history.steps import DAY, HOUR, local_steps, pieces
from gisfarm.history.store import History

GROUPINGS = ("day", "queue", "vo", "user")
# The share of a period that samples must cover for its capacity to count as known.
_ENOUGH_SAMPLED = 0.99
# An end that lies further ahead is a wrong date, and must not make a row for each day until then.
_FURTHEST_SECONDS = 3650 * DAY


class Usage(NamedTuple):
    # A day, queue, VO or user. None holds the jobs that have none.
    name: Optional[str]
    core_hours: float
    gpu_hours: float
    # None unless the samples cover the period.
    capacity_core_hours: Optional[float]
    capacity_gpu_hours: Optional[float]
    # Fractions of the capacity. In a period that is sampled in part, they are of that part.
    cpu_utilization: Optional[float]
    gpu_utilization: Optional[float]
    # The fraction of the period for which the capacity is known, and its mean over that time.
    sampled: float
    mean_cpus: Optional[float]
    mean_gpus: Optional[float]
    since: int
    until: int


def usage_of(history: History, by: str, selection: Selection) -> list[Usage]:
    """Days in order, and other groups with the largest first.

    The period ends with the last collection or the last job, since nothing later is known.
    """
    since, furthest = selection.since or 0, int(time.time()) + _FURTHEST_SECONDS
    until = furthest if selection.until is None else min(selection.until, furthest)
    steps = local_steps(DAY) if by == "day" else lambda _: (0, furthest)
    booked, *times = book(
        history, selection._replace(until=until), steps, None if by == "day" else by
    )
    lives = {
        cluster: life
        for cluster, life in sampled_clusters(history).items()
        if selection.cluster in (None, cluster) and life[0] < until and life[1] > since
    }
    known = [one for one in times if one is not None]
    known += [one for life in lives.values() for one in life]
    if not known:
        return []
    first, until = max(min(known), since), min(max(known), until)

    queue = selection.queue or (None if by == "queue" else WHOLE_FARM)
    samples: dict[tuple[int, str | None], dict[str, Sums]] = defaultdict(dict)
    for step, cluster, name, sums in sums_of(history, queue, first, until, steps):
        if selection.cluster in (None, cluster):
            samples[step, name if by == "queue" else None][cluster] = sums

    def row(step: int, name: str | None, start: int, end: int) -> Usage:
        use, own = booked[step, name], samples[step, name if by == "queue" else None]
        living = {cluster for cluster, life in lives.items() if life[0] < end and life[1] > start}
        # Not every cluster has every queue.
        clusters = use.clusters.union(own, () if by == "queue" else living)
        is_all_use = by in ("day", "queue") and selection.user is None
        return _usage(name, use, own, clusters, is_all_use, start, end)

    if by == "day":
        days = pieces(steps, max(steps(first)[0], selection.since or first), until)
        return [
            row(step, None, start, end)._replace(name=date.fromtimestamp(step).isoformat())
            for step, start, end in days
        ]
    names = {name for _, name in (*booked, *(samples if by == "queue" else ()))}
    rows = [row(0, name, selection.since or first, until) for name in names]
    return sorted(rows, key=lambda one: (-one.core_hours, one.name or ""))


def _usage(
    name: str | None,
    use: Booked,
    samples: Mapping[str, Sums],
    clusters: Collection[str],
    is_all_use: bool,
    start: int,
    end: int,
) -> Usage:
    """`is_all_use`: the row is about the same jobs as the samples, so their use can stand in."""
    each = [samples.get(cluster) or Sums() for cluster in clusters]
    sampled = min((one.seconds["cpus"] for one in each), default=0) / (end - start)
    is_known = sampled >= _ENOUGH_SAMPLED
    # Where the batch system hid jobs, the bookings lack them.
    saw_jobs = all(one.seconds["running_jobs"] >= _ENOUGH_SAMPLED * (end - start) for one in each)

    def figures(kind: str, booked: float) -> list[float | None]:
        having = [one for one in each if one.seconds[kind]]
        if not (sampled and having):
            return [None, None, None]
        capacity = sum(one.amounts[kind] for one in having)
        mean = sum(getattr(one.means(), kind) for one in having)
        used = [getattr(one.means(), f"used_{kind}") for one in having]
        share = None
        if capacity and is_known and saw_jobs:
            share = round(booked / capacity, 4)
        elif capacity and is_all_use and None not in used:
            share = round(sum(used) / mean, 4)
        return [_hours(capacity) if is_known else None, share, round(mean, 2)]

    capacities, shares, means = zip(
        figures("cpus", use.cpu_seconds), figures("gpus", use.gpu_seconds)
    )
    hours = _hours(use.cpu_seconds), _hours(use.gpu_seconds)
    return Usage._make((name, *hours, *capacities, *shares, round(sampled, 4), *means, start, end))


def _hours(seconds: float) -> float:
    return round(seconds / HOUR, 6)


def usage_row(usage: Usage, by: str, instant: Callable[[int], object]) -> dict[str, Any]:
    """For JSON and CSV, with the times in the form that `instant` gives."""
    row = dict(zip((by, *Usage._fields[1:]), usage))
    return {**row, "since": instant(usage.since), "until": instant(usage.until)}
