"""Jobs and array tasks, from the rows of qstat."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple, Optional

from gisfarm.model import Job, JobState
from gisfarm.model.queues import tightest
from gisfarm.providers.gridengine.configuration import Configuration, Resource
from gisfarm.providers.gridengine.listing import Instance, Requests, Row
from gisfarm.providers.gridengine.placement import Placement
from gisfarm.providers.gridengine.values import amount, instant, pairs_of, unescape, whole

_MAX_TASKS = 1_000_000
_TASKS = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::([1-9]\d{0,9}))?)?")
_STATE_LETTERS = frozenset("dEhqrRsStTw")


class Holdings(NamedTuple):
    """What running jobs hold, beyond what qstat tells of each queue instance."""

    # By queue and host, the slots of jobs that are in an advance reservation.
    reserved_slots: Counter[tuple[str, str]]
    # By host, the GPUs of those jobs.
    reserved_gpus: Counter[str]
    # The queue instances that a job has to itself. With no queue, all of the host's.
    exclusive: set[tuple[Optional[str], str]]


class _Needs(NamedTuple):
    time_limit_seconds: Optional[int]
    gpus_each: float
    exclusive_resources: frozenset[str]


def numbers_to_detail(rows: Iterable[Row]) -> list[str]:
    """Jobs that have started, for their submit time, and one job of each user, for the group."""
    started = []
    by_user: dict[str | None, str] = {}
    for row in rows:
        if (number := row.fields.get("JB_job_number", "")).isdecimal():
            by_user.setdefault(row.fields.get("JB_owner"), number)
            if row.instance:
                started.append(number)
    return [*started, *by_user.values()]


def account_of(project: str | None, account: str | None) -> str | None:
    """`NONE` and `sge` stand for none."""
    if project and project != "NONE":
        return project
    return account if account and account != "sge" else None


def time_limit(limits: dict[str, str]) -> int | None:
    """The soft limit's signal ends a job too."""
    return tightest(whole(limits.get("h_rt")), whole(limits.get("s_rt")))


class JobList:
    def __init__(
        self,
        configuration: Configuration,
        gpu: Resource | None,
        details: dict[str, dict[str, str]],
        deferred: set[str],
        now: int,
    ) -> None:
        self._configuration, self._gpu = configuration, gpu
        self._details, self._deferred, self._now = details, deferred, now
        self._queues = cache(Placement(configuration).queues)
        self._needs = cache(self._read_needs)
        self._groups: dict[str, str] = {}
        self.jobs: dict[str, Job] = {}
        self.holdings = Holdings(Counter(), Counter(), set())
        # The numbers of the jobs that could not be read.
        self.unreadable: list[str] = []

    def add(self, row: Row) -> None:
        try:
            self._add(*row)
        except (KeyError, ValueError):
            self.unreadable.append(row.fields.get("JB_job_number", "?"))

    def _add(self, instance: Instance | None, fields: dict[str, str], requests: Requests) -> None:
        number, user, letters = fields["JB_job_number"], fields["JB_owner"], fields["state"]
        details, slots = self._details.get(number, {}), int(fields["slots"])
        if group := details.get("JB_group"):
            self._groups.setdefault(user, group)
        group, project = group or self._groups.get(user), fields.get("JB_project") or None
        name, needs = unescape(fields["JB_name"]), self._needs(requests.resources)
        ids = list(_task_ids(number, fields["tasks"])) if "tasks" in fields else [number]
        if instance:
            account = account_of(project, unescape(details.get("JB_account", "")))
            job = Job(ids[0], "running", (), user, group, account, name)
            self._add_started(job, Row(instance, fields, requests), instance, details)
            return
        queues, fits = self._queues(requests, slots, user, group, project)
        state, reason = self._waiting_state(number, letters, requests, fits)
        job = Job(
            ids[0],
            state,
            queues,
            user,
            group,
            project,
            name,
            slots,
            instant(fields["JB_submission_time"]),
            time_limit_seconds=needs.time_limit_seconds,
            pending_reason=reason,
            gpus=self._gpus(needs, slots, 1),
        )
        self.jobs.setdefault(ids[0], job)
        for local_id in ids[1:]:
            self.jobs.setdefault(local_id, Job(local_id, *job[1:]))

    def _waiting_state(
        self, number: str, letters: str, requests: Requests, fits: bool
    ) -> tuple[JobState, str | None]:
        if "E" in letters:
            return "held", "it is in an error state"
        if "h" in letters:
            return "held", "it waits for other jobs" if requests.awaits_jobs else "it is on hold"
        if number in self._deferred:
            return "held", "its start time has not come"
        if not _STATE_LETTERS.issuperset(letters):
            return "unknown", None
        return "idle", None if fits else "no queue offers what it asks for"

    def _add_started(self, job: Job, row: Row, instance: Instance, details: dict[str, str]) -> None:
        """A parallel job has a row in each of its queue instances."""
        fields, needs = row.fields, self._needs(row.requests.resources)
        slots, start = int(fields["slots"]), instant(fields["JAT_start_time"])
        known = self.jobs.get(job.local_id, job)
        hosts = tuple(dict.fromkeys((*known.hosts, instance.host)))
        cpus = row.requests.granted_slots or (known.cpus or 0) + slots
        settings = self._configuration.queues.get(instance.queue, {}).get(instance.host, {})
        submitted = whole(details.get("JB_submission_time"))
        self.jobs[job.local_id] = known._replace(
            state="suspended" if set(fields["state"]) & set("sST") else known.state,
            queues=tuple(dict.fromkeys((*known.queues, instance.queue))),
            cpus=cpus,
            submit_time=submitted and epoch_seconds(submitted),
            start_time=start,
            wall_seconds=max(0, self._now - start),
            time_limit_seconds=tightest(
                known.time_limit_seconds, needs.time_limit_seconds, time_limit(settings)
            ),
            hosts=hosts,
            gpus=self._gpus(needs, cpus, len(hosts)),
        )
        if needs.exclusive_resources:
            host = self._configuration.hosts.get(instance.host, {})
            has_host = needs.exclusive_resources & pairs_of(host.get("complex_values")).keys()
            self.holdings.exclusive.add((None if has_host else instance.queue, instance.host))
        if details.get("JB_ar", "0") != "0":
            self.holdings.reserved_slots[instance.queue, instance.host] += slots
            self.holdings.reserved_gpus[instance.host] += self._gpus(needs, slots, 1) or 0

    def _read_needs(self, resources: tuple[tuple[str, str], ...]) -> _Needs:
        asked, known = dict(resources), self._configuration.resources
        gpus = amount(asked.get(self._gpu.name)) if self._gpu else None
        exclusive = (name for name in asked if name in known and known[name].relation == "EXCL")
        return _Needs(
            time_limit(asked), gpus or 0, frozenset(n for n in exclusive if amount(asked[n]))
        )

    def _gpus(self, needs: _Needs, slots: int, hosts: int) -> int | None:
        return gpus_of(self._gpu, needs.gpus_each, slots, hosts) if needs.gpus_each else None


def gpus_of(gpu: Resource | None, each: float, slots: int, hosts: int) -> int | None:
    """A consumable is asked for per slot, unless it is defined otherwise. A share counts as one."""
    times = {"JOB": 1, "HOST": hosts}.get(gpu.consumable if gpu else "", slots)
    return whole(str(-(-round(each * times, 6) // 1))) or None


def epoch_seconds(stamp: int) -> int:
    """Some descendants count milliseconds or microseconds."""
    while stamp > 10**11:
        stamp //= 1000
    return stamp


def _task_ids(number: str, text: str) -> Iterator[str]:
    """From `1,4-10:2`."""
    count = 0
    for part in text.split(","):
        if not (found := _TASKS.fullmatch(part)):
            raise ValueError("not a list of tasks")
        tasks = range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))
        if not tasks or (count := count + len(tasks)) > _MAX_TASKS:
            raise ValueError("no tasks, or too many")
        yield from (f"{number}.{task}" for task in tasks)
