"""Who holds how much of a farm, and who waits for how much."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple, Optional


class Share(NamedTuple):
    """The unfinished jobs of a VO or a user. CPUs are None where no job tells them."""

    # None holds the jobs that have none.
    name: Optional[str]
    # What its running jobs hold.
    cpus: Optional[int]
    gpus: int
    running_jobs: int
    # What its idle jobs ask for.
    idle_cpus: Optional[int]
    idle_gpus: int
    idle_jobs: int
    held_jobs: int
    suspended_jobs: int


def shares_of(jobs: Iterable[object], by: str) -> list[Share]:
    """By the jobs' field `by`, the largest first. They may be collected or published ones."""
    sums: dict[str | None, Counter[tuple[str, str]]] = defaultdict(Counter)
    alike = Counter(map(attrgetter(by, "state", "cpus", "gpus"), jobs))
    for (name, state, cpus, gpus), count in alike.items():
        for what, each in (("jobs", 1), ("cpus", cpus), ("gpus", gpus)):
            sums[name][state, what] += count * (each or 0)
    shares = [
        Share._make(
            (
                *(name, *_figures(own, "running"), *_figures(own, "idle")),
                *(own["held", "jobs"], own["suspended", "jobs"]),
            )
        )
        for name, own in sums.items()
    ]
    return sorted(shares, key=lambda one: (-(one.cpus or 0), -one.idle_jobs, one.name or ""))


def _figures(sums: Counter[tuple[str, str]], state: str) -> tuple[int | None, int, int]:
    jobs, cpus = sums[state, "jobs"], sums[state, "cpus"]
    return None if jobs and not cpus else cpus, sums[state, "gpus"], jobs
