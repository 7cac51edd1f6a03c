"""Assembles a farm from what a PBS server tells."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING

from gisfarm.errors import CollectionError, Finding
from gisfarm.model import Farm, Problem, Queue
from gisfarm.providers.base import Aliases, Provider, unreadable_jobs
from gisfarm.providers.pbs.client import PbsClient, Survey
from gisfarm.providers.pbs.completeness import ServerStatus
from gisfarm.providers.pbs.nodes import pro_nodes, torque_nodes
from gisfarm.providers.pbs.output import PBS_HOME, Records, is_true
from gisfarm.providers.pbs.queues import (
    NEEDNODES,
    is_reservation,
    is_routing,
    pro_placement,
    queue_from,
    torque_placement,
    with_routes,
)
from gisfarm.providers.pbs.reservations import reservations_of
from gisfarm.providers.pbs.settings import PbsSettings
from gisfarm.providers.pbs.values import parse_duration
from gisfarm.providers.pbs.windows import SchedulerCalendar

if TYPE_CHECKING:
    from gisfarm.history.formats.reader import Reader

_SHOW_JOBS = (
    'run qmgr -c "set server query_other_jobs = True", or run gisfarm as a PBS operator or manager'
)
_PRO_HISTORY_SECONDS = 14 * 86400


class PbsProvider(Provider):
    program = "qstat"
    removed_variables = ("PBS_QSTAT_*", "PBSDEBUG")
    needed_variables = ("PBS_CONF_FILE", "PBS_SERVER", "PBS_DEFAULT", "PBS_EXEC", "PBS_HOME")
    settings_class = PbsSettings

    @staticmethod
    def log_readers() -> Iterator[type[Reader]]:
        from gisfarm.providers.pbs.accounting_log import PbsLogReader

        yield PbsLogReader

    def collect(self, finished_since: int | None = None) -> Farm:
        survey = self._client.survey(finished_since)
        status, records, listing, hidden = survey
        if self._client.is_torque:
            nodes = torque_nodes(records, None if hidden else listing.busy_gpus)
        else:
            nodes = pro_nodes(records)
        queues = [self._queue(name, survey) for name in status.queues]
        jobs = tuple(job for job in listing.jobs.values() if job.queues[0] in status.queues)
        problems = [*_problems(survey), *self._misspelt_queues(status.queues)]
        try:
            booked = self._client.reservations()
        except CollectionError as error:
            booked = None
            problems.append(Problem("PBS does not tell what is reserved", str(error)))
        executing = [name for name, record in status.queues.items() if not is_routing(record)]
        return Farm(
            "pbs",
            lrms_version=status.server.get("pbs_version"),
            cluster_name=status.name.partition(".")[0],
            queues=with_routes(queues, status.queues, nodes, status.name),
            nodes=nodes,
            jobs=jobs,
            finished_jobs=tuple(listing.finished),
            problems=tuple(problems),
            sees_all_jobs=not hidden,
            finished_jobs_kept_seconds=self._history_seconds(status),
            finished_jobs_failure=self._client.history_failure,
            reservations=(
                *reservations_of(booked or {}, records, self.runner.zone),
                *self._calendar.dedicated_times(executing),
            ),
            knows_reservations=booked is not None,
        )

    def checkup(self) -> Iterator[Finding]:
        status = self._client.status()
        if not is_true(status.server.get("query_other_jobs")):
            message = "the server shows other users' jobs only to operators and managers"
            yield Finding("warning", message, _SHOW_JOBS)
        yield from self._check_windows(status.queues)
        if self._client.is_torque:
            yield from self._check_torque_queues(status.queues)
        elif not is_true(status.server.get("job_history_enable")):
            yield Finding(
                "ok",
                "the server keeps no job history, so jobs end with an unknown outcome",
                'to learn outcomes, run qmgr -c "set server job_history_enable = True"',
            )

    def anonymize(self, argv: tuple[str, ...], output: str, aliases: Aliases) -> str | None:
        from gisfarm.providers.pbs.anonymize import anonymize

        return anonymize(argv, output, aliases)

    @cached_property
    def _own_settings(self) -> PbsSettings:
        return self.settings.section(PbsSettings)

    @cached_property
    def _client(self) -> PbsClient:
        return PbsClient(self.runner, self._own_settings)

    @cached_property
    def _calendar(self) -> SchedulerCalendar:
        return SchedulerCalendar(self.runner, self._home(), torque=self._client.is_torque)

    def _home(self) -> str:
        if self._own_settings.home:
            return str(self._own_settings.home)
        if self._client.is_torque:
            return "/var/spool/torque"
        file = self.settings.environment.get("PBS_CONF_FILE", "/etc/pbs.conf")
        home = PBS_HOME.search(self.runner.read_file(file) or "")
        return home[1].strip() if home else "/var/spool/pbs"

    def _queue(self, name: str, survey: Survey) -> Queue:
        record, server, nodes = survey.status.queues[name], survey.status.server, survey.nodes
        queue = queue_from(name, record, server, torque=self._client.is_torque)
        if is_routing(record):
            return queue
        if self._client.is_torque:
            needed = {**server, **record}.get(NEEDNODES, "")
            node_names = torque_placement(self._own_settings.neednodes.get(name, needed), nodes)
        else:
            node_names = pro_placement(name, record, server, nodes)
            if is_reservation(name, record, nodes):
                queue = queue.refusing("it is the queue of a reservation")
        queue = replace(queue, node_names=node_names)
        return self._calendar.apply(queue, survey.listing.jobs.values())

    def _history_seconds(self, status: ServerStatus) -> int:
        if self._client.keeps_history(status):
            return parse_duration(status.server.get("job_history_duration")) or _PRO_HISTORY_SECONDS
        kept = [
            parse_duration(record.get("keep_completed", status.server.get("keep_completed"))) or 0
            for record in status.queues.values()
            if not is_routing(record)
        ]
        return min(kept, default=0)

    def _misspelt_queues(self, queues: Records) -> Iterator[Problem]:
        for name in sorted(self._own_settings.neednodes.keys() - queues.keys()):
            yield Problem(f"pbs.neednodes names the queue {name}, which does not exist")

    def _check_windows(self, queues: Records) -> Iterator[Finding]:
        configured = [key for key, queue in self.settings.queues.items() if queue.run_windows]
        lacking = [
            name
            for name, record in queues.items()
            if not is_routing(record)
            and self._calendar.lacks_windows_of(name)
            and not any(fnmatchcase(name, pattern) for pattern in configured)
        ]
        if lacking:
            yield Finding(
                "warning",
                f"the run windows of {', '.join(lacking)} are not published, "
                f"since the files in {self._calendar.folder} cannot be read",
                "point the jobmanager's pbs.home at a readable copy, "
                "or give these queues run_windows in the configuration",
            )
        elif not (self._client.is_torque or self._calendar.knows_dedicated_time):
            yield Finding(
                "ok",
                f"dedicated time is unknown, since {self._calendar.folder} cannot be read",
                "if it is used, point pbs.home at a readable copy, or declare it under downtimes",
            )

    def _check_torque_queues(self, queues: Records) -> Iterator[Finding]:
        configured = self._own_settings.neednodes
        if not configured and not any(NEEDNODES in record for record in queues.values()):
            yield Finding(
                "warning",
                "no queue shows neednodes, so each is published with all nodes; "
                "Torque hides neednodes from ordinary users without a sign",
                "compare with `qstat -Qf` as root; if queues have neednodes, "
                "copy them to the jobmanager's pbs.neednodes",
            )


def _problems(survey: Survey) -> Iterator[Problem]:
    listing = survey.listing
    if survey.jobs_are_hidden:
        yield Problem(f"the server hides other users' jobs, so none are counted: {_SHOW_JOBS}")
    strays = [i for i, job in listing.jobs.items() if job.queues[0] not in survey.status.queues]
    yield from unreadable_jobs(" ".join(listing.command.argv), listing.unreadable + strays)
