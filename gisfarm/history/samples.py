"""Samples of a farm's capacity, use and backlog.

What one collection saw holds until the next. If that is late, it holds only as long as it was
valid, and the rest has no sample. Old samples are added up into longer ones, which keeps every sum.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, Optional

from gisfarm.history.database import load_json
from gisfarm.history.steps import DAY, HOUR, QUARTER, Steps, local_steps, pieces
from gisfarm.history.store import History
from gisfarm.model import Farm, Snapshot
from gisfarm.model.usage import in_service

WHOLE_FARM = ""
# A sample starts in tier 0. At each of these ages it moves up, into a sample of that length.
_THINNING = ((HOUR, QUARTER), (2 * DAY, HOUR), (35 * DAY, DAY))
# A run within this time is not late, so an hourly cron line leaves no gaps with any `validity`.
_PUNCTUAL_SECONDS = HOUR + QUARTER
_ANY_TIER = f"tier IN {tuple(range(len(_THINNING) + 1))}"


class Levels(NamedTuple):
    """Of a queue or the whole farm, at one time or as means. None is unknown."""

    # Those that can take work, and those that jobs still hold on draining nodes.
    cpus: Optional[float] = None
    used_cpus: Optional[float] = None
    gpus: Optional[float] = None
    used_gpus: Optional[float] = None
    running_jobs: Optional[float] = None
    # Idle jobs. A held one could not run on a larger farm either.
    waiting_jobs: Optional[float] = None
    waiting_cpus: Optional[float] = None


_FIGURES = ", ".join(Levels._fields)


class Sums:
    """Samples added up. Each level has its own seconds, since one may be unknown for a while."""

    def __init__(self) -> None:
        self.amounts: dict[str, float] = defaultdict(float)
        self.seconds: dict[str, float] = defaultdict(float)

    def means(self) -> Levels:
        known = {name: self.amounts[name] / time for name, time in self.seconds.items() if time}
        return Levels(**known)


def levels_of(farm: Farm) -> dict[str, Levels]:
    """By queue. A queue's use is that of its own jobs, whatever else runs on its nodes."""
    # Jobs, CPUs and GPUs by queue and state.
    sums: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0, 0])
    for (queues, state, cpus, gpus), jobs in farm.alike_jobs():
        for name in {WHOLE_FARM, *queues}:
            for at, each in enumerate((1, cpus, gpus)):
                sums[name, state][at] += jobs * (each or 0)
    levels = {}
    for name, queue in {WHOLE_FARM: None, **{one.name: one for one in farm.queues}}.items():
        has = farm.capacity(queue)
        (running, cpus, gpus), waiting = sums[name, "running"], sums[name, "idle"][:2]
        level = Levels(
            _capacity(has.total_cpus, has.free_cpus, has.used_cpus) if has.total_nodes else None,
            gpus=_capacity(has.total_gpus, has.free_gpus, gpus),
        )
        if farm.sees_all_jobs:
            levels[name] = Levels(level.cpus, cpus, level.gpus, gpus, running, *waiting)
        else:
            levels[name] = level._replace(used_cpus=None if queue else has.used_cpus)
    return levels


def _capacity(usable: int | None, free: int | None, used: int | None) -> int | None:
    return None if usable is None else in_service(usable, used, free)


def add_sample(history: History, snapshot: Snapshot, now: int) -> None:
    """Book the time since the last collection, and keep this one's levels. Needs a transaction."""
    execute = history.connection.execute
    query = "SELECT cluster, first_time, time, valid_until, levels FROM levels WHERE jobmanager = ?"
    first_time = now
    for cluster, first, time, valid_until, levels in execute(query, (snapshot.id,)).fetchall():
        # A failure has taken the validity away.
        is_punctual = valid_until > time and now - time <= _PUNCTUAL_SECONDS
        end = now if is_punctual else min(now, valid_until)
        _book(history, cluster, time, end, load_json(levels))
        first_time = min(first, now) if cluster == snapshot.cluster else now
    if snapshot.failure:
        execute("UPDATE levels SET valid_until = time WHERE jobmanager = ?", (snapshot.id,))
    else:
        times, levels = (first_time, now, snapshot.valid_until or now), levels_of(snapshot.farm)
        row = (snapshot.id, snapshot.cluster, *times, json.dumps(levels))
        execute("REPLACE INTO levels VALUES (?, ?, ?, ?, ?, ?)", row)
    _thin(history, now)


def _book(
    history: History, cluster: str, start: int, end: int, levels: dict[str, list[int | None]]
) -> None:
    """No time is booked twice, as when the clock goes back or two jobmanagers share a cluster."""
    query = (
        f"SELECT queue, max(end_time) FROM samples WHERE {_ANY_TIER}"
        " AND end_time > ? AND start_time < ? AND cluster = ? GROUP BY queue"
    )
    booked = dict(history.connection.execute(query, (start, end, cluster)))
    quarters = local_steps(QUARTER)
    history.connection.executemany(
        f"INSERT INTO samples VALUES (0, ?, ?, ?, ?, ?{', ?' * len(Levels._fields)})",
        (
            (cluster, queue, low, high, high - low, *(one and one * (high - low) for one in own))
            for queue, own in levels.items()
            for _, low, high in pieces(quarters, booked.get(queue, start), end)
        ),
    )


def _thin(history: History, now: int) -> None:
    execute = history.connection.execute
    sums = ", ".join(f"sum({name})" for name in Levels._fields)
    unknowns = ", ".join(f"{name} IS NULL" for name in Levels._fields)
    oldest = "SELECT min(end_time) FROM samples WHERE tier = ?"
    for tier, (age, size) in enumerate(_THINNING):
        steps = local_steps(size)
        while (end := execute(oldest, (tier,)).fetchone()[0]) is not None:
            if (edge := steps(end - 1)[1]) > now - age:
                break
            old = f"FROM samples WHERE tier = {tier} AND end_time <= {edge}"
            execute(
                "INSERT INTO samples SELECT tier + 1, cluster, queue, min(start_time),"
                f" max(end_time), sum(seconds), {sums} {old} GROUP BY cluster, queue, {unknowns}"
            )
            execute(f"DELETE {old}")


def drop_samples_before(history: History, instant: int) -> None:
    query = f"DELETE FROM samples WHERE {_ANY_TIER} AND end_time < ?"
    history.connection.execute(query, (instant,))
    # Or the days that have been dropped would read as idle ones.
    history.connection.execute("DELETE FROM levels WHERE time < ?", (instant,))
    query = "UPDATE levels SET first_time = ? WHERE first_time < ?"
    history.connection.execute(query, (instant, instant - HOUR))


def sampled_clusters(history: History) -> dict[str, tuple[int, int]]:
    """The times of each cluster's first and last collection."""
    query = "SELECT cluster, min(first_time), max(time) FROM levels GROUP BY 1 ORDER BY 1"
    return {name: (first, last) for name, first, last in history.connection.execute(query)}


def sums_of(
    history: History, queue: str | None, since: int, until: int, steps: Steps
) -> Iterator[tuple[int, str, str, Sums]]:
    """A step's start, a cluster, a queue and their samples. `queue` None stands for all of them.

    A sample that reaches over an edge is shared out evenly.
    """
    query = (
        f"SELECT cluster, queue, start_time, end_time, seconds, {_FIGURES} FROM samples"
        f" WHERE {_ANY_TIER} AND end_time > ? AND start_time < ?"
        f" AND queue {'!=' if queue is None else '='} ?"
    )
    found: dict[tuple[int, str, str], Sums] = defaultdict(Sums)
    rows = history.connection.execute(query, (since, until, queue or WHOLE_FARM))
    for cluster, name, start, end, seconds, *amounts in rows:
        for step, low, high in pieces(steps, max(start, since), min(end, until)):
            sums, share = found[step, cluster, name], (high - low) / (end - start)
            for figure, amount in zip(Levels._fields, amounts):
                if amount is not None:
                    sums.amounts[figure] += share * amount
                    sums.seconds[figure] += share * seconds
    return ((*key, sums) for key, sums in found.items())
