"""The slots that jobs hold and ask for, by queue and VO."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple, Optional

from gisfarm.model import Farm


class Slots(NamedTuple):
    used: Optional[int] = None
    requested: Optional[int] = None
    used_by_grid_jobs: Optional[int] = None
    used_by_local_jobs: Optional[int] = None
    local_running_jobs: Optional[int] = None
    local_waiting_jobs: Optional[int] = None


class _Group(NamedTuple):
    """Jobs that are alike."""

    is_running: bool
    is_local: bool
    cpus: Optional[int]
    jobs: int


class SlotCounter:
    def __init__(self, farm: Farm, *, knows_grid: bool) -> None:
        """`knows_grid`: whether a job with no grid identity is sure to be a local one."""
        alike = Counter(
            (job.queues, job.vo, job.state, job.grid is None, job.cpus) for job in farm.jobs
        )
        self._sees_all_jobs = farm.sees_all_jobs
        self._knows_grid = knows_grid or not all(traits[3] for traits in alike)
        self._groups: dict[tuple[str | None, str | None], list[_Group]] = defaultdict(list)
        for (queues, vo, state, is_local, cpus), jobs in alike.items():
            if state in ("running", "idle", "held"):
                group = _Group(state == "running", is_local, cpus, jobs)
                for key in {(queue, own) for queue in (None, *queues) for own in (None, vo)}:
                    self._groups[key].append(group)

    def count(self, queue: str | None = None, vo: str | None = None) -> Slots:
        """None stands for all queues, or all VOs."""
        if not self._sees_all_jobs:
            return Slots()
        running = [one for one in self._groups[queue, vo] if one.is_running]
        waiting = [one for one in self._groups[queue, vo] if not one.is_running]
        if not self._knows_grid:
            return Slots(_cpus(running), _cpus(waiting))
        return Slots(
            _cpus(running),
            _cpus(waiting),
            _cpus([one for one in running if not one.is_local]),
            _cpus([one for one in running if one.is_local]),
            sum(one.jobs for one in running if one.is_local),
            sum(one.jobs for one in waiting if one.is_local),
        )


def _cpus(groups: list[_Group]) -> int | None:
    if any(one.cpus is None for one in groups):
        return None
    return sum((one.cpus or 0) * one.jobs for one in groups)
