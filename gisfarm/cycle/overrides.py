"""Applies what the site's configuration says about its queues."""

from __future__ import annotations

from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from gisfarm.config.jobmanagers import JobManagerSettings, QueueSettings
from gisfarm.model import Farm, Problem, Queue, Window

_QUEUE_FIELD_OF_SETTING = {
    "contact": "contact",
    "architecture": "architectures",
    "operating_system": "operating_systems",
    "priority": "priority",
    "max_wall_time": "max_wall_seconds",
    "max_cpu_time": "max_cpu_seconds",
    "max_running_jobs": "max_running_jobs",
    "max_total_jobs": "max_total_jobs",
    "max_memory": "max_memory_mb",
}


def matches(pattern: str, queue_name: str) -> bool:
    return pattern == queue_name or fnmatchcase(queue_name, pattern)


def apply_overrides(farm: Farm, settings: JobManagerSettings, now: int, zone: str) -> Farm:
    """Override and hide queues. Every job of the result is in queues of the result."""
    farm = _without_repeats(farm)
    shown, hidden = [], []
    for queue in farm.queues:
        overrides = [one for name, one in settings.queues.items() if matches(name, queue.name)]
        if next((one.hide for one in reversed(overrides) if one.hide is not None), False):
            hidden.append(queue)
        else:
            shown.append(_overridden(queue, overrides, now, zone))
    hidden_nodes = {name for queue in hidden for name in queue.node_names}
    if hidden_nodes:
        hidden_nodes.difference_update(*(queue.node_names for queue in shown))
    farm = replace(
        farm,
        cluster_name=settings.cluster or farm.cluster_name,
        queues=tuple(shown),
        nodes=tuple(node for node in farm.nodes if node.name not in hidden_nodes),
    )
    return _without_homeless_jobs(farm, {queue.name for queue in hidden})


def _without_repeats(farm: Farm) -> Farm:
    """Two entries of one name would be refused in every run."""
    queues = tuple({queue.name: queue for queue in farm.queues}.values())
    repeats = len(farm.jobs) - len({job.local_id for job in farm.jobs})
    repeats += len(farm.queues) - len(queues)
    if not repeats:
        return farm
    jobs = tuple({job.local_id: job for job in farm.jobs}.values())
    problem = Problem(f"{repeats} job(s) or queue(s) were listed twice, and are published once")
    return replace(farm, queues=queues, jobs=jobs, problems=(*farm.problems, problem))


def _overridden(queue: Queue, overrides: list[QueueSettings], now: int, zone: str) -> Queue:
    fields: dict[str, Any] = {}
    status = None
    for override in overrides:
        for setting, field in _QUEUE_FIELD_OF_SETTING.items():
            if getattr(override, setting) not in (None, ()):
                fields[field] = getattr(override, setting)
        if override.run_windows:
            windows = tuple(Window.parse(text, zone) for text in override.run_windows)
            is_open = any(window.is_open(now) for window in windows)
            fields.update(run_windows=windows, dispatches=queue.dispatches and is_open)
        status = override.status or status
    if status:
        fields["accepts"] = status in ("production", "queueing")
        fields["dispatches"] = status in ("production", "draining")
    return replace(queue, **fields) if fields else queue


def _without_homeless_jobs(farm: Farm, hidden: set[str]) -> Farm:
    shown = {queue.name for queue in farm.queues}
    memberships = {job.queues for job in farm.jobs}
    if all(queues and shown.issuperset(queues) for queues in memberships):
        return farm
    kept = {queues: tuple(filter(shown.__contains__, queues)) for queues in memberships}
    jobs = tuple(
        job if kept[job.queues] == job.queues else job._replace(queues=kept[job.queues])
        for job in farm.jobs
        if kept[job.queues]
    )
    strays = [job for job in farm.jobs if not kept[job.queues] and hidden.isdisjoint(job.queues)]
    if not strays:
        return replace(farm, jobs=jobs)
    problem = Problem(
        f"{len(strays)} job(s) are left out: the batch system does not list their queue",
        f"the first is {strays[0].local_id}, in {','.join(strays[0].queues)!r}",
    )
    return replace(farm, jobs=jobs, problems=(*farm.problems, problem))
