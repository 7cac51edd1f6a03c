"""Checks the lists against the server's counters, each other, and plain `qstat` as a roll.

Text that is cut between two records looks whole, and so does a list from which the server has
left other users' jobs out.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Literal, NamedTuple

from gisfarm.errors import CollectionError
from gisfarm.providers.pbs.jobs import JobListing
from gisfarm.providers.pbs.nodes import job_ids_on
from gisfarm.providers.pbs.output import Attributes, Records, is_true
from gisfarm.providers.pbs.values import parse_integer, short_host
from gisfarm.runner import Command

Verdict = Literal["whole", "hidden", "short"]

_STATE_COUNT = re.compile(r"(\w+):(-?\d{1,18})")
# While counters move, jobs may leave just before the list is made and others come just after.
_CHURN_JOBS = 5
_CHURN_FRACTION = 0.01

ROLL = ("qstat",)

_HEADING = re.compile(r"Job id |-+ ", re.I)
# A long id is cut short, but its number is always there.
_ROW = re.compile(r"([0-9]{1,18})\S* .* ([A-Z]) +\S+\s*")
_COMPLETED = "C"


class ServerStatus(NamedTuple):
    name: str
    server: Attributes
    queues: Records
    queues_command: Command

    @property
    def unfinished_jobs(self) -> int:
        """The lowest of the counts that the server keeps, since any of them can drift."""
        counts = (
            _sum_of_totals([self.server]),
            _sum_of_states([self.server]),
            _sum_of_totals(list(self.queues.values())),
            _sum_of_states(list(self.queues.values())),
        )
        return min((count for count in counts if count is not None), default=0)

    @property
    def counters(self) -> list[str | None]:
        records = (self.server, *self.queues.values())
        return [record.get(name) for record in records for name in ("total_jobs", "state_count")]


def judge_jobs(
    listing: JobListing,
    before: ServerStatus,
    after: ServerStatus,
    nodes: Records,
    read_roll: Callable[[], list[int] | None],
) -> Verdict:
    """Compare a job list with the counters from before and after it, and in doubt with a roll."""
    expected = min(before.unfinished_jobs, after.unfinished_jobs)
    if listing.counted >= expected:
        return "whole"
    has_one_owner = len({job.user for job in listing.jobs.values()}) <= 1
    if has_one_owner and not is_true(after.server.get("query_other_jobs")):
        return "hidden"
    churn = 0 if before.counters == after.counters else _CHURN_JOBS + _CHURN_FRACTION * expected
    if expected - listing.counted <= churn or (listing.is_xml and not has_one_owner):
        return "whole"
    roll = read_roll()
    if has_one_owner and _passed_over(listing, roll or _jobs_on(nodes, listing.torque)) > churn:
        return "hidden"
    if listing.is_xml:
        return "whole"
    # The roll has one row for an array, and Torque does not announce its tasks as Pro does.
    if roll is None or (listing.torque and "]" in next(reversed(listing.jobs), "")):
        return "short"
    return "whole" if _differences(listing, roll) <= churn else "short"


def lacks_queues(listing: JobListing, status: ServerStatus) -> bool:
    """Whether jobs are in queues that are not listed, and the server counts those jobs."""
    if all(job.queues[0] in status.queues for job in listing.jobs.values()):
        return False
    in_queues = _sum_of_states(list(status.queues.values())) or 0
    return in_queues < (_sum_of_states([status.server]) or 0)


def lacks_nodes(listing: JobListing, status: ServerStatus, nodes: Records) -> bool:
    """Whether Pro runs jobs on hosts that are not listed, and counts the CPUs that they use."""
    assigned = "resources_assigned.ncpus"
    on_nodes = sum(parse_integer(node.get(assigned)) or 0 for node in nodes.values())
    if not nodes or on_nodes >= (parse_integer(status.server.get(assigned)) or 0):
        return False
    listed = {
        short_host(name)
        for vnode, node in nodes.items()
        for name in (vnode, node.get("Mom", ""), node.get("resources_available.host", ""))
    }
    hosts = {host for job in listing.jobs.values() if job.state == "running" for host in job.hosts}
    return not listed.issuperset(map(short_host, hosts))


def _jobs_on(nodes: Records, torque: bool) -> list[int]:
    return [_number(job) for node in nodes.values() for job in job_ids_on(node, torque=torque)]


def _passed_over(listing: JobListing, existing: list[int]) -> int:
    """How many jobs are missing that a cut, which loses only the last ones, does not explain."""
    listed = _numbers_in(listing)
    last = max(listed) if listed and not listing.is_xml else float("inf")
    return sum(number < last for number in set(existing) - listed)


def _differences(listing: JobListing, roll: list[int]) -> int:
    """How many jobs suggest that the list or the roll has lost its end."""
    listed = _numbers_in(listing)
    unlisted = set(roll) - listed
    # In wrapped text, a damaged record can also vanish into the one before it.
    if "-w" in listing.command.argv:
        unlisted = set(takewhile(unlisted.__contains__, reversed(roll)))
    return len(unlisted) + len(set(map(_number, listing.jobs)).difference(roll))


def _numbers_in(listing: JobListing) -> set[int]:
    ended = (finished.job.local_id for finished in listing.finished)
    return set(map(_number, (*listing.jobs, *listing.unreadable, *ended))) - {-1}


def _number(job_id: str) -> int:
    digits = re.match(r"[0-9]{1,18}", job_id)
    return int(digits[0]) if digits else -1


def _sum_of_totals(records: list[Attributes]) -> int | None:
    return _sum([record.get("total_jobs", "") for record in records])


def _sum_of_states(records: list[Attributes]) -> int | None:
    states = [_STATE_COUNT.findall(record.get("state_count", "")) for record in records]
    return _sum([count for pairs in states for name, count in pairs if name != "Complete"])


def _sum(counters: list[str]) -> int | None:
    """None where a counter is missing or has gone negative."""
    numbers = [n for n in map(parse_integer, counters) if n is not None and n >= 0]
    return sum(numbers) if numbers and len(numbers) == len(counters) else None


def read_roll(command: Command) -> list[int] | None:
    """The numbers of the unfinished jobs in the server's order, or None if they cannot be read."""
    numbers = []
    try:
        for line in filter(str.strip, command.records()):
            if row := _ROW.fullmatch(line):
                if row[2] != _COMPLETED:
                    numbers.append(int(row[1]))
            elif not _HEADING.match(line) or ":" in line:
                return None
    except CollectionError:
        return None
    return numbers


def format_roll(numbers: Iterable[int]) -> str:
    """A roll that says nothing but the numbers."""
    return "".join(f"{number} - Q -\n" for number in numbers)
