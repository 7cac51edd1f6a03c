"""The jobs in a schedd's queue. Most differ in a few attributes, so the rest is read only once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from sys import intern
from typing import Any

from gisfarm.model import Job
from gisfarm.providers.htcondor import jobs
from gisfarm.providers.htcondor.ads import Ad, is_expression, number, text

# Where one of these is an expression, HTCondor is asked for its value.
EVALUATED = ("RequestCpus", "RequestGPUs", "DeferralTime")
_ID, _NAME, _SUBMITTED, _START, _WALL, _HOSTS = map(
    Job._fields.index, ("local_id", "name", "submit_time", "start_time", "wall_seconds", "hosts")
)
_MOST_KINDS = 2000

# A job's fields or, if it has ended, none; whether it is on a slot; whether it has expressions.
_Kind = tuple[list[Any], bool, bool]


class ListedJobs:
    def __init__(self, suffix: str, schedd_host: str, now: int) -> None:
        self._suffix, self._schedd_host, self._now = suffix, schedd_host, now
        self.by_id: dict[str, Job] = {}
        # By a job's id, that of the CE's job that it claims to be a copy of.
        self.sources: dict[str, object] = {}
        self.clusters_with_expressions: set[int] = set()
        # The machines of this pool on which the jobs run.
        self.machines: set[str] = set()
        self.has_ended_jobs = False
        self.unreadable = 0

    @property
    def is_empty(self) -> bool:
        return not (self.by_id or self.has_ended_jobs or self.unreadable)

    def add(self, ads: Iterable[Ad], queues_of: Callable[[Ad], tuple[str]]) -> None:
        """This runs for each of 100,000 jobs, so it calls little."""
        kinds: dict[object, _Kind] = {}
        by_id, suffix, new = self.by_id, self._suffix, tuple.__new__
        for ad in ads:
            cluster, process = ad.pop("ClusterId", None), ad.pop("ProcId", None)
            if type(cluster) is not int or type(process) is not int:
                self.unreadable += 1
                continue
            local_id = f"{cluster}.{process}{suffix}"
            submitted, program = ad.pop("QDate", None), ad.pop("Cmd", None)
            batch, description = ad.pop("JobBatchName", None), ad.pop("JobDescription", None)
            start, slot = ad.pop("JobCurrentStartDate", None), ad.pop("RemoteHost", None)
            if "RoutedFromJobId" in ad:
                self.sources[local_id] = ad.pop("RoutedFromJobId")
            key = (*ad, *ad.values())
            try:
                fields, is_on_a_slot, has_expressions = kinds[key]
            except KeyError:
                if len(kinds) >= _MOST_KINDS:
                    kinds.clear()
                fields, is_on_a_slot, has_expressions = kinds[key] = self._kind(ad, queues_of(ad))
            except TypeError:
                # An owner has made an attribute a list or an ad.
                fields, is_on_a_slot, has_expressions = self._kind(ad, queues_of(ad))
            if not fields:
                continue
            fields[_ID], fields[_SUBMITTED] = local_id, number(submitted) or None
            name = text(batch)
            fields[_NAME] = intern(name) if name else jobs.name_from(description, program)
            if is_on_a_slot:
                fields = self._started(fields.copy(), number(start), slot, "RemotePool" in ad)
            elif has_expressions:
                self.clusters_with_expressions.add(cluster)
            by_id[local_id] = new(Job, fields)

    def _kind(self, ad: Ad, queues: tuple[str]) -> _Kind:
        if (status := ad.get("JobStatus")) in jobs.ENDED:
            self.has_ended_jobs = True
            return [], False, False
        job = jobs.kind_from(ad, queues, self._schedd_host, self._now)
        return list(job), status in jobs.ON_A_SLOT, any(map(is_expression, map(ad.get, EVALUATED)))

    def _started(
        self, fields: list[Any], start: int | None, slot: object, has_flocked: bool
    ) -> list[Any]:
        if start:
            fields[_START], fields[_WALL] = start, max(self._now - start, 0)
        hosts = fields[_HOSTS] = fields[_HOSTS] or jobs.hosts_of(text(slot))
        if slot and not has_flocked:
            self.machines.update(hosts)
        return fields
