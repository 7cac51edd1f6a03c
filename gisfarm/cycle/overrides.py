"""Applies what the site's configuration says about its queues."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gisfarm.config import Settings
from gisfarm.config.jobmanagers import JobManagerSettings, QueueSettings, matches
from gisfarm.errors import Finding
from gisfarm.frozen import replace
from gisfarm.model import Farm, FinishedJob, Problem, Queue, Window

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
    "offer": "is_offered",
    "cpu_model": "cpu_model",
    "cpus_per_socket": "cpus_per_socket",
    "swap": "swap_mb",
}


def apply_overrides(farm: Farm, settings: JobManagerSettings, now: int, zone: str) -> Farm:
    """Override and hide queues. Every job of the result is in queues of the result."""
    farm = without_hidden_queues(_without_repeats(farm), settings)
    queues = (_overridden(one, settings.overrides_of(one.name), now, zone) for one in farm.queues)
    return replace(farm, cluster_name=settings.cluster or farm.cluster_name, queues=tuple(queues))


def without_hidden_queues(farm: Farm, settings: JobManagerSettings) -> Farm:
    """Their jobs go with them, and so do the nodes that no other queue has."""
    shown: list[Queue] = []
    hidden: list[Queue] = []
    for queue in farm.queues:
        (hidden if _is_hidden(settings, queue.name) else shown).append(queue)
    hidden_nodes = {name for queue in hidden for name in queue.node_names}
    if hidden_nodes:
        hidden_nodes.difference_update(*(queue.node_names for queue in shown))
    farm = replace(
        farm,
        queues=tuple(shown),
        nodes=tuple(node for node in farm.nodes if node.name not in hidden_nodes),
        finished_jobs=_finished_in_shown_queues(farm, settings),
    )
    return _without_homeless_jobs(farm, {queue.name for queue in hidden})


def unknown_queues(
    settings: Settings, answers: Sequence[tuple[JobManagerSettings, Farm]]
) -> Iterator[Finding]:
    """The names of queues in the settings that fit none of those collected."""
    sections: list[tuple[str, Iterable[str], list[Farm]]] = [
        ("jobmanagers.queues", own.queues, [farm]) for own, farm in answers
    ]
    # This section is about all jobmanagers, so all must have answered.
    if answers and len(answers) >= len(settings.jobmanagers):
        sections.append(("grid.queues", settings.grid.queues, [farm for _, farm in answers]))
    for key, patterns, farms in sections:
        names = list(dict.fromkeys(queue.name for farm in farms for queue in farm.queues))
        for pattern in patterns:
            if not any(matches(pattern, name) for name in names):
                yield Finding(
                    "warning",
                    f"{settings.source}: {key}: the settings for the queue '{pattern}' "
                    "match no queue, and so have no effect",
                    f"use one of {', '.join(names[:20])}, in the same letter case",
                )


def with_offers(farm: Farm, settings: JobManagerSettings) -> Farm:
    """Apply the setting `offer` alone."""

    def revised(queue: Queue) -> Queue:
        stated = [one.offer for one in settings.overrides_of(queue.name) if one.offer is not None]
        return replace(queue, is_offered=stated[-1]) if stated else queue

    return replace(farm, queues=tuple(map(revised, farm.queues)))


def _is_hidden(settings: JobManagerSettings, queue_name: str) -> bool:
    overrides = reversed(settings.overrides_of(queue_name))
    return next((one.hide for one in overrides if one.hide is not None), False)


def _finished_in_shown_queues(farm: Farm, settings: JobManagerSettings) -> tuple[FinishedJob, ...]:
    """Hidden by name, since a job may have ended in a queue that has since been removed."""
    names = {name for one in farm.finished_jobs for name in one.job.queues}
    if not (hidden := {name for name in names if _is_hidden(settings, name)}):
        return farm.finished_jobs
    kept = []
    for one in farm.finished_jobs:
        queues = tuple(name for name in one.job.queues if name not in hidden)
        if queues or not one.job.queues:
            kept.append(one._replace(job=one.job._replace(queues=queues)))
    return tuple(kept)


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
            fields["run_windows"] = tuple(Window.parse(text, zone) for text in override.run_windows)
        status = override.status or status
    if status:
        fields["has_fixed_status"] = True
        fields["accepts"] = status in ("production", "queueing")
        fields["dispatches"] = status in ("production", "draining")
        fields["status_info"] = None if status == "production" else "the site's settings say so"
    elif "run_windows" in fields and not any(one.is_open(now) for one in fields["run_windows"]):
        queue = queue.stopped("it is outside its run windows")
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
