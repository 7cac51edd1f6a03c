"""Queues, from `bqueues -l`: the one form that every version has."""

from __future__ import annotations

import glob
import re
from typing import NamedTuple, Optional

from gisfarm.model import AccessList, Queue
from gisfarm.model.queues import tightest
from gisfarm.providers.lsf.groups import EVERY, Selection, list_words
from gisfarm.providers.lsf.output import count, megabytes, table
from gisfarm.providers.lsf.windows import UnknownZoneError, parse_windows

LIMIT_LINES = re.compile(r"(?m)^((?: +[A-Z]+LIMIT)+) *\n+(.*)")
WINDOW_LINE = re.compile(r"(?m)^(?:RUN|DISPATCH)_WINDOWS?:(.*)")
INTERACTIVE_ONLY = re.compile(r"(?m)^SCHEDULING POLICIES:.*\bONLY_INTERACTIVE\b")
_SHARES = re.compile(r"(?m)^USER_SHARES:((?:\s*\[[^\]]*\])+)")
_MINUTES = re.compile(r"([\d.]+) min(?: of \S+)?")
_SIZE = re.compile(r"(?<!\S)[\d.]+ [KMGTPE]B?\b")
# PROCLIMIT is called TASKLIMIT since LSF 9.1.3.
_SLOT_LIMITS = ("PROCLIMIT", "TASKLIMIT")
_TIME_LIMITS = ("CPULIMIT", "RUNLIMIT")
_SIZE_LIMITS = ("FILELIMIT", "DATALIMIT", "STACKLIMIT", "CORELIMIT", "MEMLIMIT", "SWAPLIMIT")


class QueueRecord(NamedTuple):
    """A queue whose hosts and users are still as LSF lists them."""

    queue: Queue
    hosts: tuple[str, ...]
    users: tuple[str, ...]
    # The slots of all its unfinished jobs.
    slots: int
    # In a fairshare queue, those who have a share. A group is not always marked as one.
    shareholders: tuple[str, ...] = ()
    unknown_zone: Optional[str] = None


def parse_queues(text: str, zone: str, now: int) -> list[QueueRecord]:
    if text.rstrip().endswith("-----"):
        raise ValueError("no queue follows the last rule")
    return [_record(name, body, zone, now) for name, body in queue_blocks(text)]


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


def _record(name: str, body: str, zone: str, now: int) -> QueueRecord:
    (row,) = table(statistics_lines(body), ("PRIO", "STATUS", "MAX", "NJOBS"))
    status = re.match(r"(Open|Closed):(Act|Inact)(_W)?", row["STATUS"])
    if not status:
        raise ValueError(f"queue {name} has the status '{row['STATUS']}'")
    before, heading, after = body.partition("\nMAXIMUM LIMITS:")
    if heading or "\nDEFAULT LIMITS:" in body:
        defaults, maxima = _limits(before), _limits(after)
    else:
        defaults, maxima = {}, _limits(body)
    lines, unknown_zone = WINDOW_LINE.findall(body), None
    try:
        windows = [window for line in lines for window in parse_windows(line, zone, now)]
    except UnknownZoneError as error:
        windows, unknown_zone = [], str(error)
    # A job must also fit the slots that the queue, and one user in it, may have in all.
    slot_limits = (maxima.get("most slots"), count(row["MAX"]), count(row.get("JL/U", "-")))
    queue = Queue(
        name,
        priority=int(row["PRIO"]),
        max_wall_seconds=maxima.get("RUNLIMIT"),
        default_wall_seconds=defaults.get("RUNLIMIT"),
        max_cpu_seconds=maxima.get("CPULIMIT"),
        max_running_jobs=count(row["MAX"]),
        max_memory_mb=maxima.get("MEMLIMIT"),
        run_windows=tuple(dict.fromkeys(windows)),
        max_job_cpus=tightest(*slot_limits),
        max_cpus_per_node=count(row.get("JL/H", "-")),
        min_job_cpus=maxima.get("fewest slots"),
    )
    if status[1] == "Closed":
        queue = queue.refusing("it is closed")
    if INTERACTIVE_ONLY.search(body):
        queue = queue.refusing("it takes only interactive jobs")
    if status[2] == "Inact":
        queue = queue.stopped("its run window is shut" if status[3] else "it is inactive")
    if queue.max_job_cpus == 0:
        queue = queue.stopped("its limit on slots is 0")
    lists = _list("HOSTS", body), _list("USERS", body)
    return QueueRecord(queue, *lists, int(row["NJOBS"]), _shareholders(body), unknown_zone)


def _shareholders(body: str) -> tuple[str, ...]:
    """From `[ann, 10] [physics@, 5] [default, 1]`; none where everyone has a share."""
    shares = _SHARES.search(body)
    names = re.findall(r"\[\s*([^\s,\]]+)", shares[1]) if shares else []
    if {"default", "others", EVERY}.intersection(names):
        return ()
    # The @ gives each of a group's members a share of their own.
    return tuple(re.sub(r"/?@/?$", "/", name) for name in names)


def _list(label: str, body: str) -> tuple[str, ...]:
    line = re.search(rf"(?m)^{label}:(.*(?:\n +\S.*)*)", body)
    if not line:
        raise ValueError(f"a queue has no {label} line")
    return list_words(line[1])


def _limits(text: str) -> dict[str, int | None]:
    """Seconds and megabytes by label. Columns do not line up, so values pair off in order."""
    limits: dict[str, int | None] = {}
    for labels, values in LIMIT_LINES.findall(text):
        seconds = [round(float(minutes) * 60) for minutes in _MINUTES.findall(values)]
        sizes = [megabytes(size) for size in _SIZE.findall(values)]
        for kind, found in ((_TIME_LIMITS, seconds), (_SIZE_LIMITS, sizes)):
            names = [label for label in labels.split() if label in kind]
            if len(names) != len(found):
                raise ValueError(f"cannot read {labels.strip()} from '{values.strip()}'")
            limits.update(zip(names, found))
        if slots := _slot_limits(labels.split(), _SIZE.sub("", _MINUTES.sub("", values))):
            limits["most slots"] = slots[-1]
            limits["fewest slots"] = slots[0] if len(slots) > 1 and slots[0] > 1 else None
    return limits


def _slot_limits(labels: list[str], numbers: str) -> list[int]:
    """`[least [default]] most`, from among other limits that have one plain number each."""
    plain = [label for label in labels if label not in _TIME_LIMITS + _SIZE_LIMITS]
    at = next((at for at, label in enumerate(plain) if label in _SLOT_LIMITS), None)
    if at is None:
        return []
    words = numbers.split()
    own = words[at : len(words) - (len(plain) - 1 - at)]
    if not 1 <= len(own) <= 3:
        raise ValueError(f"cannot read {plain[at]} from '{numbers.strip()}'")
    return list(map(int, own))


def access_of(users: Selection) -> tuple[AccessList, ...]:
    """Who may submit. LSF's user groups are its own, so they become lists of users."""
    is_open = EVERY in users.included
    if is_open and not users.excluded:
        return ()
    denied = [(False, "*" if name == EVERY else glob.escape(name)) for name in users.excluded]
    allowed = ["*"] if is_open else [glob.escape(name) for name in users.included]
    rules = dict.fromkeys([*denied, *((True, name) for name in allowed)])
    return (AccessList("user", tuple(rules)),)
