"""Queues, from `bqueues -l`: the one form that every version has."""

from __future__ import annotations

import glob
import re
from typing import NamedTuple

from gisfarm.model import AccessList, Queue, Window
from gisfarm.model.windows import MINUTES_PER_DAY
from gisfarm.providers.lsf.groups import EVERY, Selection, list_words
from gisfarm.providers.lsf.output import count, megabytes, table

LIMIT_LINES = re.compile(r"(?m)^((?: +[A-Z]+LIMIT)+) *\n+(.*)")
WINDOW_LINE = re.compile(r"(?m)^(?:RUN|DISPATCH)_WINDOWS?:(.*)")
_TIME_LIMITS = ("CPULIMIT", "RUNLIMIT")
_SIZE_LIMITS = ("FILELIMIT", "DATALIMIT", "STACKLIMIT", "CORELIMIT", "MEMLIMIT", "SWAPLIMIT")


class QueueRecord(NamedTuple):
    """A queue whose hosts and users are still as LSF lists them."""

    queue: Queue
    hosts: tuple[str, ...]
    users: tuple[str, ...]
    # The slots of all its unfinished jobs.
    slots: int


def parse_queues(text: str, zone: str) -> list[QueueRecord]:
    if text.rstrip().endswith("-----"):
        raise ValueError("no queue follows the last rule")
    return [_record(name, body, zone) for name, body in queue_blocks(text)]


def queue_blocks(text: str) -> list[tuple[str, str]]:
    """Each queue's name, and what follows its description, which may hold any words."""
    blocks = []
    for block in re.split(r"\n-----+\s*\n(?=QUEUE: )", text.strip()):
        name = re.match(r"QUEUE: +(\S+)", block)
        _, heading, body = block.partition("\nPARAMETERS/STATISTICS")
        if not (name and heading) or "\nQUEUE: " in body:
            raise ValueError("expected 'QUEUE:' and 'PARAMETERS/STATISTICS' for each queue")
        blocks.append((name[1], body.lstrip()))
    return blocks


def parse_queue_slots(text: str) -> dict[str, int]:
    """The slots of each queue's unfinished jobs, from `bqueues -w`."""
    return {row["QUEUE_NAME"]: int(row["NJOBS"]) for row in table(text, ("QUEUE_NAME", "NJOBS"))}


def statistics_lines(body: str) -> str:
    return "\n".join([line for line in body.split("\n") if line.strip()][:2])


def _record(name: str, body: str, zone: str) -> QueueRecord:
    (row,) = table(statistics_lines(body), ("PRIO", "STATUS", "MAX", "NJOBS"))
    status = re.match(r"(Open|Closed):(Act|Inact)", row["STATUS"])
    if not status:
        raise ValueError(f"queue {name} has the status '{row['STATUS']}'")
    before, heading, after = body.partition("\nMAXIMUM LIMITS:")
    if heading or "\nDEFAULT LIMITS:" in body:
        defaults, maxima = _limits(before), _limits(after)
    else:
        defaults, maxima = {}, _limits(body)
    spans = [span for line in WINDOW_LINE.findall(body) for span in line.split() if "-" in span]
    queue = Queue(
        name,
        accepts=status[1] == "Open",
        dispatches=status[2] == "Act",
        priority=int(row["PRIO"]),
        max_wall_seconds=maxima.get("RUNLIMIT"),
        default_wall_seconds=defaults.get("RUNLIMIT"),
        max_cpu_seconds=maxima.get("CPULIMIT"),
        max_running_jobs=count(row["MAX"]),
        max_memory_mb=maxima.get("MEMLIMIT"),
        run_windows=tuple(dict.fromkeys(_window(span, zone) for span in spans)),
    )
    return QueueRecord(queue, _list("HOSTS", body), _list("USERS", body), int(row["NJOBS"]))


def _list(label: str, body: str) -> tuple[str, ...]:
    line = re.search(rf"(?m)^{label}:(.*(?:\n +\S.*)*)", body)
    if not line:
        raise ValueError(f"a queue has no {label} line")
    return list_words(line[1])


def _limits(text: str) -> dict[str, int | None]:
    """Seconds and megabytes by label. Columns do not line up, so values pair off in order."""
    limits: dict[str, int | None] = {}
    for labels, values in LIMIT_LINES.findall(text):
        seconds = [round(float(minutes) * 60) for minutes in re.findall(r"([\d.]+) min", values)]
        sizes = [megabytes(size) for size in re.findall(r"(?<!\S)[\d.]+ [KMGTPE]B?\b", values)]
        for kind, found in ((_TIME_LIMITS, seconds), (_SIZE_LIMITS, sizes)):
            names = [label for label in labels.split() if label in kind]
            if len(names) != len(found):
                raise ValueError(f"cannot read {labels.strip()} from '{values.strip()}'")
            limits.update(zip(names, found))
    return limits


def _window(span: str, zone: str) -> Window:
    """From two of `hour`, `hour:minute` or `day:hour:minute`, where day 0 is Sunday."""
    start, end = ([int(part) for part in point.split(":")] for point in span.split("-"))
    if max(len(start), len(end)) > 3 or (len(start) == 3) != (len(end) == 3):
        raise ValueError(f"'{span}' is not a time window")
    return Window("weekly" if len(start) == 3 else "daily", _minute(start), _minute(end), zone)


def _minute(point: list[int]) -> int:
    day, hour, minute = point if len(point) == 3 else (1, *point, 0)[:3]
    return (day - 1) % 7 * MINUTES_PER_DAY + hour * 60 + minute


def access_of(users: Selection) -> tuple[AccessList, ...]:
    """Who may submit. LSF's user groups are its own, so they become lists of users."""
    is_open = EVERY in users.included
    if is_open and not users.excluded:
        return ()
    denied = [(False, "*" if name == EVERY else glob.escape(name)) for name in users.excluded]
    allowed = ["*"] if is_open else [glob.escape(name) for name in users.included]
    rules = dict.fromkeys([*denied, *((True, name) for name in allowed)])
    return (AccessList("user", tuple(rules)),)
