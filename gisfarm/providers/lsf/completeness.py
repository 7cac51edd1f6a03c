"""Checks a listing against the queues' counters, and against `bjobs -w` as a roll.

The long listing quotes nothing and has no end mark. A job's name comes before its user and state
there, and it or a path may hold whole records. On the roll, LSF's own fields come first.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Optional

from gisfarm.model import Job
from gisfarm.providers.lsf import values
from gisfarm.providers.lsf.jobs import Listing, says_no_jobs
from gisfarm.providers.lsf.long_listing import JOB_ID, Header, parse_record
from gisfarm.providers.lsf.output import RULE, pieces
from gisfarm.providers.lsf.values import Calendar
from gisfarm.runner import Command
from gisfarm.runner.base import CUT_OFF

HEADING = "JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME"
_ROW = re.compile(r"(\d+)(?:\[\d+\])? +(\S+) +([A-Z]+) +(\S+) +\S+ +")
_SUBMIT_TIME = re.compile(r" (\w{3} [ \d]\d \d\d:\d\d(?::\d\d)?(?: \d{4})?) *\Z")
_LONGEST_DATE = 30

# A job this new may have come after the listing: the roll shows minutes, and clocks differ.
_NEW_SECONDS = 180
# Without a roll only the queues' counters tell, and a busy farm moves between two commands.
_SHARE_OF_SLOTS_EXPECTED = 0.9
# While counters move, jobs may leave just before the list is made and others come just after.
_CHURN_SLOTS = 5
_CHURN_FRACTION = 0.01


class Counted(NamedTuple):
    """What the counters showed both before the listing and after it."""

    slots: int
    busy_queues: frozenset[str]
    moved: bool

    @classmethod
    def between(cls, before: Mapping[str, int], after: Mapping[str, int]) -> Counted:
        busy = (name for name, slots in after.items() if min(slots, before[name]) > 0)
        return cls(min(sum(before.values()), sum(after.values())), frozenset(busy), before != after)


def lacks_a_queue(listing: Listing, counted: Counted) -> bool:
    """Whether a busy queue has no job in the listing, and a quarter of all slots is missing."""
    if listing.unreadable or 4 * listing.slots > 3 * counted.slots:
        return False
    return not counted.busy_queues <= {job.queues[0] for job in listing.jobs.values()}


def is_short(listing: Listing, counted: Counted) -> bool:
    """Whether the queues hold more than a busy farm explains."""
    if listing.unreadable:
        return 2 * listing.slots < counted.slots
    churn = _CHURN_SLOTS + _CHURN_FRACTION * counted.slots if counted.moved else 0
    return listing.slots + churn < counted.slots


def parse_security_level(text: str) -> int:
    """From `bparams -a`."""
    if not (level := re.search(r"(?m)^\s*SECURE_JOB_INFO_LEVEL *= *(\d?)", text)):
        raise ValueError("there is no SECURE_JOB_INFO_LEVEL")
    return int(level[1] or 0)


class Row(NamedTuple):
    number: str
    user: str
    status: str
    queue: str
    # An array element's ends in its index.
    name: str
    # None where the name goes on in the next line.
    submit_time: Optional[str]


@dataclass
class Roll:
    # Lines by job number. They are split only when a job is in doubt.
    lines: dict[str, list[str]] = field(default_factory=dict)
    owners: set[tuple[str, str]] = field(default_factory=set)
    # In the order of each number's last row.
    unfinished: Counter[str] = field(default_factory=Counter)
    # The ids of long records that stand inside a job's name.
    quoted: Counter[str] = field(default_factory=Counter)
    has_broken_names: bool = False
    # Finished jobs come last, so a roll that has got to them lacks no unfinished one.
    ends_with_finished: bool = False
    _by_index: dict[str, dict[str, set[Row]]] = field(default_factory=dict)

    def rows(self, number: str) -> Iterator[Row]:
        return map(_row, self.lines.get(number, ()))

    def row_of(self, local_id: str) -> Row | None:
        """A job's row, unless the roll has none, or several that differ."""
        number, bracket, index = local_id.partition("[")
        if number not in self._by_index:
            by_index = self._by_index.setdefault(number, defaultdict(set))
            for row in self.rows(number):
                by_index[""].add(row)
                by_index["[" + row.name.rpartition("[")[2]].add(row)
        rows = self._by_index[number][bracket + index]
        return next(iter(rows)) if len(rows) == 1 else None


def read_roll(command: Command) -> Roll | None:
    """None where `bjobs` refuses, or has no jobs by now."""
    lines = pieces(command, re.compile("\n"))
    has_heading = any(line.split()[:4] == HEADING.split()[:4] for line in lines)
    roll, last_line = parse_rows(lines)
    if command.exit_code or (not has_heading and says_no_jobs(command, "")):
        return None
    if not has_heading or last_line.strip():
        raise command.failure(CUT_OFF)
    return roll


def parse_rows(lines: Iterable[str]) -> tuple[Roll, str]:
    """The roll, and its last line, which is empty unless it is cut off."""
    roll, line, follows_rule = Roll(), "", False
    for line in lines:
        if row := _ROW.match(line):
            number, user, status, _ = row.groups()
            roll.lines.setdefault(number, []).append(line)
            roll.owners.add((number, user))
            roll.ends_with_finished = status in values.FINISHED
            if not roll.ends_with_finished:
                roll.unfinished[number] = roll.unfinished.pop(number, 0) + 1
            follows_rule = False
        elif line.strip():
            roll.has_broken_names = True
            if follows_rule and (record := JOB_ID.match(line)):
                roll.quoted[record[1]] += 1
            # Of two rules in a row, the second is the start of a record in the long listing.
            follows_rule = not follows_rule and bool(RULE.fullmatch(f"\n{line}\n"))
    return roll, line


def _row(line: str) -> Row:
    start = _ROW.match(line)
    assert start
    number, user, status, queue = start.groups()
    date = _SUBMIT_TIME.search(line, max(start.end() - 1, len(line) - _LONGEST_DATE))
    name = line[start.end() : date.start() if date else None]
    # The cell for hosts is blank until a job starts.
    if not start[0].endswith(" " * 12):
        name = name.partition(" ")[2]
    return Row(number, user, status, queue, name.strip(), date[1] if date else None)


def verify(listing: Listing, roll: Roll | None, counted_slots: int, calendar: Calendar) -> bool:
    """Correct the listing by the roll, which was read after it. False if output was lost.

    `counted_slots` is the lesser of what the queues counted before and after the listing. Output
    is lost only if the counters and the roll both say so: counters move, and rows can be forged.
    """
    if roll is None:
        listing.unreadable += listing.ambiguous
        is_empty = not (listing.jobs or listing.finished)
        expected = _SHARE_OF_SLOTS_EXPECTED * counted_slots
        return is_empty or bool(listing.unreadable) or listing.slots >= expected

    _remove_quoted(listing, roll)
    last_id = next(reversed(listing.jobs), None)
    goes_past_roll = last_id is not None and _number(last_id) not in roll.lines
    _remove_strangers(listing, roll)
    _settle_doubts(listing, roll, calendar)
    missing, lacks_the_last = _missing_jobs(listing, roll, calendar)
    if roll.has_broken_names and not missing:
        # Those were pieces of names.
        listing.unreadable.clear()
    roll_ends_early = goes_past_roll and not roll.ends_with_finished
    ends_early = roll_ends_early or (lacks_the_last and missing > len(listing.unreadable))
    return not (ends_early and listing.slots < counted_slots)


def match_roll(listing: Listing, roll: Roll, calendar: Calendar, *, lists_finished: bool) -> None:
    """Add the jobs whose records are unreadable, and remove those that a number has too many."""
    for local_id in listing.unreadable:
        row = None if local_id in roll.quoted else roll.row_of(local_id)
        if row and local_id not in listing:
            _add_from_row(listing, local_id, row, "", calendar)
    ids = [*listing.jobs, *listing.finished]
    possible = {
        number: _indexes_on(roll, number, lists_finished)
        for number, listed in Counter(map(_number, ids)).items()
        if listed > (len(roll.lines.get(number, ())) if lists_finished else roll.unfinished[number])
    }
    for local_id in ids if possible else ():
        indexes = possible.get(_number(local_id))
        if indexes is not None and _index(local_id) not in indexes:
            listing.remove(local_id)


def _indexes_on(roll: Roll, number: str, with_finished: bool) -> set[str] | None:
    """Those of a number's jobs, where a plain job's is empty. None if the names do not tell."""
    rows = [r for r in roll.rows(number) if with_finished or r.status not in values.FINISHED]
    indexes = {_index(row.name) for row in rows}
    if any(row.submit_time is None for row in rows) or len(indexes) < len(rows):
        return None
    return indexes


def _index(id_or_name: str) -> str:
    index = re.search(r"\[\d+\]\Z", id_or_name)
    return index[0] if index else ""


def _number(local_id: str) -> str:
    return local_id.partition("[")[0]


def _remove_quoted(listing: Listing, roll: Roll) -> None:
    """Remove a job if names account for all the records that have its id."""
    other_records = listing.repeats + Counter(listing.unreadable)
    for local_id, times in roll.quoted.items():
        if local_id in listing and times > other_records[local_id]:
            listing.remove(local_id)
            if _number(local_id) in roll.lines:
                listing.unreadable.append(local_id)


def _remove_strangers(listing: Listing, roll: Roll) -> None:
    """Remove jobs that are not on the roll, and doubt those that it gives another owner."""
    jobs = [*listing.jobs.values(), *(finished.job for finished in listing.finished.values())]
    strangers = [j.local_id for j in jobs if (_number(j.local_id), j.user) not in roll.owners]
    for local_id in strangers:
        listing.remove(local_id)
        if _number(local_id) in roll.lines:
            listing.ambiguous[local_id] = ""


def _settle_doubts(listing: Listing, roll: Roll, calendar: Calendar) -> None:
    """Take the user, state, queue and name of each job in doubt from the roll."""
    doubts, listing.ambiguous = listing.ambiguous, {}
    if roll.has_broken_names:
        for local_id in listing.unreadable:
            row = None if local_id in roll.quoted else roll.row_of(local_id)
            if row and row.submit_time is None:
                doubts[local_id] = ""
        listing.unreadable = [job for job in listing.unreadable if job not in doubts]
    for local_id, record in doubts.items():
        if row := roll.row_of(local_id):
            _add_from_row(listing, local_id, row, record, calendar)
        elif _number(local_id) in roll.lines:
            listing.unreadable.append(local_id)


def _add_from_row(
    listing: Listing, local_id: str, row: Row, record: str, calendar: Calendar
) -> None:
    header = Header(row.status, row.queue, row.user, row.name or None)
    try:
        listing.add(parse_record(local_id, record, header, calendar))
    except ValueError:
        if row.status not in values.FINISHED:
            state = values.STATES.get(row.status, "unknown")
            listing.add(Job(local_id, state, (row.queue,), row.user, name=header.name))


def _missing_jobs(listing: Listing, roll: Roll, calendar: Calendar) -> tuple[int, bool]:
    """How many of the roll's unfinished jobs are not listed, and whether its last one is not.

    A cut always loses the last. Jobs that are new enough to have come since are passed over.
    """
    listed = Counter(map(_number, listing.jobs))
    missing, lacks_the_last = 0, False
    for number, jobs in roll.unfinished.items():
        if jobs <= listed[number] or number in listing.finished:
            lacks_the_last = False
        elif not _is_new(next(roll.rows(number)), calendar):
            missing, lacks_the_last = missing + jobs - listed[number], True
    return missing, lacks_the_last


def _is_new(row: Row, calendar: Calendar) -> bool:
    try:
        return calendar.instant(row.submit_time or "") > calendar.now - _NEW_SECONDS
    except ValueError:
        return False
