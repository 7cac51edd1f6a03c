"""What changed among the nodes, queues, limits and reservations of a farm.

Each collection is compared with an outline of the one before. That is stored with the changes, in
one transaction, so a run that is killed neither loses nor repeats any.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Optional

from gisfarm.formats import counted, duration, local_minute, megabytes
from gisfarm.history.database import load_json
from gisfarm.history.steps import DAY
from gisfarm.history.store import History
from gisfarm.hostlists import fold
from gisfarm.model import Farm, Queue, Snapshot
from gisfarm.model.farm import NO_USABLE_NODE
from gisfarm.model.reservations import Reservation

KINDS = ("node", "queue", "limit", "reservation")
_LIMITS = (
    *(name for name in vars(Queue("")) if name.startswith(("max_", "min_"))),
    *("default_wall_seconds", "priority", "run_windows"),
)
_MOST_REASONS = 3
_UNKNOWN_GRACE_SECONDS = 300

# As JSON has it: see `_outline`.
_Outline = dict[str, Any]
# By name, a node's state, reason, CPUs and GPUs.
_Nodes = dict[str, tuple[Any, ...]]


class Change(NamedTuple):
    """The same thing, as it happened to one or more nodes or queues between two collections."""

    # When it was first seen.
    time: int
    cluster: str
    kind: str
    names: list[str]
    # `added`, `removed`, `state`, `reason`, `size`, a limit's name, or of a reservation also
    # `changed`, `began` and `ended`.
    what: str
    before: Optional[str] = None
    after: Optional[str] = None
    # Why a node or queue is in its state, or whom a reservation is for.
    note: Optional[str] = None
    # The public name of a reservation whose own gives someone away.
    alias: Optional[str] = None

    @property
    def subject(self) -> str:
        """Such as `1,000 nodes n[1-1000]`."""
        noun = "queue" if self.kind == "limit" else self.kind
        names = fold(self.names) if noun == "node" else ", ".join(self.names)
        return f"{counted(len(self.names), noun) if self.names[1:] else noun} {names}".rstrip()

    @property
    def text(self) -> str:
        """What happened to the subject."""
        step = f"{self.before} -> {self.after}"
        if self.kind == "limit":
            return f"{self.what} {step}"
        if self.what == "reason":
            return f"still {self.after}, for another reason"
        if self.before:
            return step
        return f"{self.what}: {self.after}" if self.after else self.what

    def without_personal_data(self) -> Change:
        note = self.note if self.kind == "queue" else None
        return self._replace(names=[self.alias] if self.alias else self.names, note=note)


class _Event(NamedTuple):
    kind: str
    name: str
    what: str
    before: Optional[str] = None
    after: Optional[str] = None
    note: Optional[str] = None
    alias: Optional[str] = None


def note_changes(history: History, snapshot: Snapshot, is_degraded: bool, now: int) -> None:
    """Store how the farm differs from what it was last seen to be. Needs a transaction."""
    execute = history.connection.execute
    query = "SELECT outline FROM outlines WHERE jobmanager = ?"
    (stored,) = execute(query, (snapshot.id,)).fetchone() or ("{}",)
    new = _outline(snapshot, now)
    if not is_degraded and json.dumps(new) == stored:
        return
    old = load_json(stored)
    if old.get("cluster") != new["cluster"]:
        old = {}
    if is_degraded:
        new["degraded_since"] = old.get("degraded_since", now)
    # What an incomplete answer lacks has not gone, unless the trouble is a lasting one.
    is_whole = not is_degraded or now - new["degraded_since"] > DAY
    if not is_whole and (not old or old.get("is_partial")):
        new["is_partial"] = True
    if old:
        _bear_with_unknown_nodes(old, new, now)
        events = [
            *_node_events(old, new, is_whole),
            *_queue_events(old, new, is_whole),
            *_reservation_events(old, new, is_whole, now),
        ]
        # Nor is it new, when the first whole answer has it.
        if old.get("is_partial") and not is_degraded:
            events = [one for one in events if one.what != "added"]
        history.connection.executemany(
            "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((now, snapshot.cluster, *one) for one in _grouped(events)),
        )
    if (text := json.dumps(new)) != stored:
        execute("REPLACE INTO outlines VALUES (?, ?)", (snapshot.id, text))


def drop_changes_before(history: History, instant: int) -> None:
    history.connection.execute("DELETE FROM changes WHERE time < ?", (instant,))


class Choice(NamedTuple):
    """Which changes to read. None selects all, and `until` is excluded."""

    cluster: Optional[str] = None
    kind: Optional[str] = None
    since: Optional[int] = None
    until: Optional[int] = None

    def where(self) -> tuple[str, list[Any]]:
        tests = ("cluster = ?", "kind = ?", "time >= ?", "time < ?")
        given = {test: value for test, value in zip(tests, self) if value is not None}
        return " AND ".join(given) or "1", list(given.values())


def recent_changes(
    history: History, choice: Choice, limit: int = -1, offset: int = 0
) -> list[Change]:
    """The latest first."""
    where, values = choice.where()
    query = f"SELECT * FROM changes WHERE {where} ORDER BY time DESC, rowid DESC LIMIT ? OFFSET ?"
    rows = history.connection.execute(query, [*values, limit, offset])
    return [Change._make((*row[:3], load_json(row[3]), *row[4:])) for row in rows]


def count_changes(history: History, choice: Choice) -> dict[str, int]:
    """By kind."""
    where, values = choice.where()
    query = f"SELECT kind, count(*) FROM changes WHERE {where} GROUP BY kind"
    return {**dict.fromkeys(KINDS, 0), **dict(history.connection.execute(query, values))}


def _outline(snapshot: Snapshot, now: int) -> _Outline:
    farm = snapshot.farm
    return {
        "cluster": [snapshot.cluster, farm.lrms_type],
        "nodes": _node_groups(farm),
        "queues": {one.name: [one.status, snapshot.status_info_of(one)] for one in farm.queues},
        "limits": {one.name: _limits(one) for one in farm.queues if farm.knows_rules},
        "reservations": {one.name: _terms(one, now) for one in farm.reservations},
        "knows_reservations": farm.knows_reservations,
    }


def _node_groups(farm: Farm) -> list[Any]:
    """Like nodes together. One that can take work is `up`, be it idle, busy, reserved or asleep."""
    groups = defaultdict(list)
    for node in farm.nodes:
        state, reason = ("up", None) if node.usable else (node.state, node.reason)
        groups[state, reason, node.cpus, node.gpus].append(node.name)
    return list(groups.items())


def _limits(queue: Queue) -> dict[str, object]:
    windows = "; ".join(map(str, queue.run_windows)) or None
    return {name: windows if name == "run_windows" else getattr(queue, name) for name in _LIMITS}


def _terms(reservation: Reservation, now: int) -> dict[str, object]:
    """One that floats or recurs moves by itself, and that is no change."""
    floats, recurrence = reservation.floats, reservation.recurrence
    return {
        "kind": f"floating, {reservation.kind}" if floats else reservation.kind,
        "start": None if floats else reservation.start,
        "end": None if floats else reservation.end,
        "recurs": recurrence and str(recurrence._replace(times=None)),
        "has_begun": not floats and reservation.is_active(now),
        "nodes": len(reservation.node_names),
        "cpus": reservation.cpus,
        "for": ", ".join(reservation.reserved_for),
        "alias": reservation.alias,
        "is_declared": reservation.is_declared,
    }


def _bear_with_unknown_nodes(old: _Outline, new: _Outline, now: int) -> None:
    """A server that has restarted knows no node for a moment. Until then all stays as it was."""
    if not any(traits[0] == "unknown" for traits, _ in new["nodes"]):
        return
    before, after = _by_name(old["nodes"]), _by_name(new["nodes"])
    doubtful = {
        name: was
        for name, was in before.items()
        if was[0] != "unknown" and name in after and after[name][0] == "unknown"
    }
    since = old.get("unknown_since", now)
    if not doubtful or now - since >= _UNKNOWN_GRACE_SECONDS:
        return
    groups = defaultdict(list)
    for name, traits in {**after, **doubtful}.items():
        groups[traits].append(name)
    new.update(nodes=list(groups.items()), unknown_since=since)
    for name, (_, why) in new["queues"].items():
        if NO_USABLE_NODE in (why or "") and name in old["queues"]:
            new["queues"][name] = old["queues"][name]


# The next three also put into `new` what it lacks, but what has not gone.


def _node_events(old: _Outline, new: _Outline, is_whole: bool) -> Iterator[_Event]:
    before, after = _by_name(old["nodes"]), _by_name(new["nodes"])
    for name, now in after.items():
        if name not in before:
            yield _Event("node", name, "added", None, now[0], now[1])
        elif before[name] != now:
            yield from _events_of_node(name, before[name], now)
    for traits, names in old["nodes"]:
        missing = [name for name in names if name not in after]
        if is_whole:
            yield from (_Event("node", name, "removed") for name in missing)
        elif missing:
            new["nodes"].append([traits, missing])


def _by_name(groups: Iterable[Any]) -> _Nodes:
    return {name: tuple(traits) for traits, names in groups for name in names}


def _events_of_node(name: str, old: tuple[Any, ...], new: tuple[Any, ...]) -> Iterator[_Event]:
    # A closed node's last job ending, or being put back on it, is nobody's decision.
    if old[0] != new[0] and {old[0], new[0]} != {"draining", "offline"}:
        yield _Event("node", name, "state", old[0], new[0], new[1])
    elif new[1] and old[1] != new[1]:
        yield _Event("node", name, "reason", None, new[0], new[1])
    # A node that is down may not tell its size.
    if old[0] == new[0] == "up" and old[2] and new[2] and _size(*old[2:]) != _size(*new[2:]):
        yield _Event("node", name, "size", _size(*old[2:]), _size(*new[2:]))


def _size(cpus: int, gpus: int | None) -> str:
    return f"{cpus} CPUs, {gpus} GPUs" if gpus else f"{cpus} CPUs"


def _queue_events(old: _Outline, new: _Outline, is_whole: bool) -> Iterator[_Event]:
    for name, (status, why) in new["queues"].items():
        if name not in old["queues"]:
            yield _Event("queue", name, "added", None, status, why)
        elif status != old["queues"][name][0]:
            yield _Event("queue", name, "state", old["queues"][name][0], status, why)
    for name in old["queues"]:
        if name not in new["queues"] and is_whole:
            yield _Event("queue", name, "removed")
        else:
            new["queues"].setdefault(name, old["queues"][name])
    for name, limits in old["limits"].items():
        if name in new["queues"]:
            for limit, value in new["limits"].setdefault(name, limits).items():
                # A limit that an earlier release did not know has not changed.
                if limits.get(limit, value) != value:
                    texts = _limit_text(limit, limits[limit]), _limit_text(limit, value)
                    if texts[0] == texts[1]:
                        texts = str(limits[limit]), str(value)
                    yield _Event("limit", name, limit, *texts)


def _limit_text(name: str, value: Any) -> str:
    if value is None:
        return "none"
    if name.endswith("_seconds"):
        return duration(value)
    return megabytes(value) if name.endswith("_mb") else str(value)


def _reservation_events(old: _Outline, new: _Outline, is_whole: bool, now: int) -> Iterator[_Event]:
    def event(what: str, name: str, one: Any, earlier: Any = None) -> _Event:
        plans, whom = (earlier and _plan(earlier), _plan(one)), one["for"] and f"for {one['for']}"
        return _Event("reservation", name, what, *plans, whom, one["alias"])

    before, after = old["reservations"], new["reservations"]
    knew, knows = old.get("knows_reservations"), new["knows_reservations"]
    # One collection that cannot tell does not undo what was known.
    new["knows_reservations"] = knew or knows
    for name, one in after.items():
        if not (was := before.get(name)):
            # It may have been there all along, while the batch system did not tell.
            if knew or not knows or one["is_declared"]:
                yield event("added", name, one)
            continue
        if one["recurs"] and was["end"] and was["end"] <= now:
            was = {**was, "start": one["start"], "end": one["end"]}
        if (_plan(was), was["for"]) != (_plan(one), one["for"]):
            yield event("changed", name, one, was)
        if one["has_begun"] and not (was["has_begun"] or one["recurs"]):
            yield event("began", name, one)
    for name, was in before.items():
        if name in after:
            continue
        is_over = was["end"] and was["end"] <= now
        if (is_whole and knows) or was.get("is_declared") or (is_over and not was["recurs"]):
            yield event("ended" if is_over else "removed", name, was)
        else:
            after[name] = was


def _plan(reservation: dict[str, Any]) -> str:
    start, end, nodes, cpus = map(reservation.get, ("start", "end", "nodes", "cpus"))
    words = [
        reservation["kind"],
        nodes and f"on {counted(nodes, 'node')}",
        cpus and f"with {counted(cpus, 'CPU')}",
        start and f"from {local_minute(start)}",
        end and f"to {local_minute(end)}",
        reservation["recurs"],
    ]
    return " ".join(filter(None, words))


def _grouped(events: Iterable[_Event]) -> Iterator[tuple[str | None, ...]]:
    """Nodes that meet the same fate are one change, whatever their states and reasons were."""
    groups = defaultdict(list)
    for one in events:
        if one.kind == "node" and one.what != "size":
            key: object = one.what, "offline" if one.after == "draining" else one.after
        else:
            key = one if one.kind == "reservation" else one._replace(name="")
        groups[key].append(one)
    for group in groups.values():
        (kind, *_), names, (what, *_), *texts = zip(*group)
        yield kind, json.dumps(names), what, *map(_joined, texts, (" or ", " or ", "; ", ""))


def _joined(texts: Iterable[str | None], separator: str) -> str | None:
    distinct = list(dict.fromkeys(filter(None, texts)))
    if more := len(distinct[_MOST_REASONS:]):
        distinct[_MOST_REASONS:] = [f"{more:,} more"]
    return separator.join(distinct) or None


def change_row(change: Change, instant: Callable[[int], object]) -> dict[str, Any]:
    """For JSON, with the time in the form that `instant` gives."""
    words = {"subject": change.subject, "text": change.text}
    row = {**change._asdict(), "time": instant(change.time), **words}
    del row["alias"]
    return row
