"""`bjobs -w` as a roll of the jobs that exist, to check the long listing against.

The long listing quotes nothing and has no end mark. A job's name comes before its user and state
there, and may hold whole records. On the roll, LSF's own fields come first.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Optional

from gisfarm.providers.lsf import states
from gisfarm.providers.lsf.listing import says_no_jobs
from gisfarm.providers.lsf.long_jobs import JOB_ID
from gisfarm.providers.lsf.output import CUT_OR_UNKNOWN, RULE, pieces
from gisfarm.runner import Command

HEADING = "JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME"
_ROW = re.compile(r"(\d+)(?:\[\d+\])? +(\S+) +([A-Z]+) +(\S+) +\S+ +")
_SUBMIT_TIME = re.compile(r" (\w{3} [ \d]\d \d\d:\d\d(?::\d\d)?(?: \d{4})?) *\Z")
_LONGEST_DATE = 30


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
        raise command.failure(CUT_OR_UNKNOWN)
    return roll


def parse_rows(lines: Iterable[str]) -> tuple[Roll, str]:
    """The roll, and its last line, which is empty unless it is cut off."""
    roll, line, follows_rule = Roll(), "", False
    for line in lines:
        if row := _ROW.match(line):
            number, user, status, _ = row.groups()
            roll.lines.setdefault(number, []).append(line)
            roll.owners.add((number, user))
            if status not in states.FINISHED:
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
