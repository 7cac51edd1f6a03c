"""Assembles a farm from what a pool's collector and schedds tell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING

from gisfarm.errors import CollectionError, Finding
from gisfarm.model import Farm, Job, Node, Problem, Queue, Server
from gisfarm.providers.base import Aliases, Provider
from gisfarm.providers.htcondor.names import DEFAULT_QUEUE, id_suffix, pool_settings
from gisfarm.providers.htcondor.pool import Pool, is_same_name, read_pool
from gisfarm.providers.htcondor.schedd import Schedd
from gisfarm.providers.htcondor.settings import HtcondorSettings
from gisfarm.providers.htcondor.slots import Slots

if TYPE_CHECKING:
    from gisfarm.history.formats.reader import Reader

# Any job can name a queue, so their number has a bound.
_MOST_QUEUES_FROM_JOBS = 20
# A machine that dies leaves the collector before its jobs leave the schedd. More than this share
# of them means that the collector has lost its memory.
_MOST_UNLISTED = 0.1


class HtcondorProvider(Provider):
    program = "condor_q"
    needed_variables = ("CONDOR_CONFIG", "_CONDOR_*", "_condor_*")
    settings_class = HtcondorSettings
    error_words = ("address", "ads", "collector", "communicating", "fetch", "record", "schedd")

    @staticmethod
    def log_readers() -> Iterator[type[Reader]]:
        from gisfarm.providers.htcondor.history_file import HistoryFileReader

        yield HistoryFileReader

    def collect(self, finished_since: int | None = None) -> Farm:
        pool, schedds, silent = self._pool, self._schedds, self._read_jobs()
        answering = [schedd for schedd in schedds if schedd.name not in silent]
        failures = [f"{name}: {error}" for name, error in silent.items()]
        problems = []
        if silent:
            public = f"schedds that do not answer: {len(silent)} of {len(schedds)}"
            problems.append(Problem(public, "; ".join(failures)))
        for schedd in answering if finished_since is not None else ():
            try:
                schedd.read_finished(finished_since or 0)
            except CollectionError as error:
                failures.append(f"{schedd.name}: {error}")
        problems += [problem for schedd in answering for problem in schedd.problems]
        jobs = _in_few_queues([job for one in answering for job in one.jobs], self._own_settings)
        slots = Slots(self.runner, self._slot_constraints)
        unlisted = _unlisted_nodes(answering, slots.nodes)
        if unlisted and not slots.nodes:
            raise CollectionError("`condor_status` lists no slot, though jobs are running")
        if len(unlisted) > _MOST_UNLISTED * len(slots.nodes):
            public = f"machines that run jobs, but that the collector lacks: {len(unlisted)}"
            problems.append(Problem(public))
        main = next((one.name for one in schedds if not one.suffix), pool.host)
        forgotten = [one.remembers_since for one in answering if one.remembers_since]
        now = self.runner.now
        return Farm(
            "htcondor",
            lrms_version=pool.version,
            cluster_name=main.partition(".")[0],
            queues=tuple(self._queues(slots, jobs, [node.name for node in unlisted])),
            nodes=(*slots.nodes, *unlisted),
            jobs=tuple(jobs),
            finished_jobs=tuple(one for schedd in answering for one in schedd.finished),
            problems=tuple(problems),
            sees_all_jobs=not silent,
            finished_jobs_kept_seconds=max(now - max(forgotten, default=0), 0),
            finished_jobs_failure=None if finished_since is None else "; ".join(failures) or None,
            # HTCondor has none.
            knows_reservations=True,
            servers=tuple(
                Server(one.name, one.suffix, None if one.name in silent else now) for one in schedds
            ),
            discovers_servers=not self._own_settings.schedds,
        )

    def checkup(self) -> Iterator[Finding]:
        for schedd in self._schedds:
            try:
                unmade = schedd.count_unmade_jobs()
            except CollectionError as error:
                remedy = (
                    "start it, or list the schedds to read in the jobmanager's htcondor.schedds"
                )
                yield Finding("warning", f"the schedd {schedd.name} is silent: {error}", remedy)
                continue
            if unmade:
                yield Finding(
                    "ok",
                    f"{unmade} jobs that factories of {schedd.name} have not made yet have no id, "
                    "and are not counted",
                )
        if not any(queue.max_wall_time for queue in self.settings.queues.values()):
            yield Finding(
                "ok",
                "no wall-clock limit is published, since HTCondor has one only as a policy",
                "if SYSTEM_PERIODIC_REMOVE sets one, repeat it as the queues' max_wall_time",
            )

    def anonymize(self, argv: tuple[str, ...], output: str, aliases: Aliases) -> str | None:
        from gisfarm.providers.htcondor.anonymize import Anonymizer

        return Anonymizer(aliases, self._own_settings).output(argv, output)

    @cached_property
    def _own_settings(self) -> HtcondorSettings:
        return pool_settings(self.settings)

    @cached_property
    def _pool(self) -> Pool:
        return read_pool(self.runner)

    @property
    def _slot_constraints(self) -> dict[str, str]:
        return {name: one.slots for name, one in self._own_settings.queues.items() if one.slots}

    @cached_property
    def _schedds(self) -> list[Schedd]:
        """Which one's ids have no suffix depends on nothing that the collector may forget."""
        pool, settings = self._pool, self._own_settings
        chosen = [
            next((name for name in pool.schedds if is_same_name(name, given)), given)
            for given in settings.schedds
        ]
        main = chosen[0] if chosen and pool.own_schedd not in chosen else pool.own_schedd
        return [
            Schedd(
                self.runner,
                settings,
                name,
                is_own=name == pool.own_schedd,
                suffix="" if name == main else id_suffix(name),
            )
            for name in dict.fromkeys(chosen or pool.schedds)
        ]

    def _read_jobs(self) -> dict[str, CollectionError]:
        """Return why each silent schedd is. At least one must answer."""
        if not self._schedds:
            raise CollectionError("`condor_status` lists no schedd")
        silent = {}
        for schedd in self._schedds:
            try:
                schedd.read_jobs()
            except CollectionError as error:
                silent[schedd.name] = error
        if len(silent) == len(self._schedds):
            raise next(iter(silent.values()))
        return silent

    def _queues(self, slots: Slots, jobs: Sequence[Job], unlisted: list[str]) -> Iterator[Queue]:
        defined = list(self._own_settings.queues) or [DEFAULT_QUEUE]
        others = sorted({name for (name,) in {job.queues for job in jobs}}.difference(defined))
        for name in (*defined, *others):
            queue = slots.queue(name)
            if name not in self._slot_constraints:
                queue = replace(queue, node_names=(*queue.node_names, *unlisted))
            if name in others and self._own_settings.queues:
                queue = queue.refusing("it only holds the jobs that fit no other queue")
            if not self._pool.has_negotiator:
                queue = queue.stopped("the collector lists no negotiator")
            yield queue


def _in_few_queues(jobs: list[Job], settings: HtcondorSettings) -> list[Job]:
    counts = Counter(map(attrgetter("queues"), jobs))
    if settings.queues or len(counts) <= _MOST_QUEUES_FROM_JOBS:
        return jobs
    kept = set(sorted(counts, key=lambda one: (-counts[one], one))[:_MOST_QUEUES_FROM_JOBS])
    return [job if job.queues in kept else job._replace(queues=(DEFAULT_QUEUE,)) for job in jobs]


def _unlisted_nodes(schedds: Sequence[Schedd], nodes: Sequence[Node]) -> list[Node]:
    machines = set().union(*(schedd.machines for schedd in schedds))
    machines.difference_update(node.host or node.name for node in nodes)
    reason = "it runs jobs, but the collector does not list it"
    return [
        Node(name, False, None, None, told_state="unknown", reason=reason)
        for name in sorted(machines)
    ]
