"""Assembles a farm from what Grid Engine's qmaster tells."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from gisfarm.errors import CollectionError, Finding
from gisfarm.model import Farm, Problem
from gisfarm.model.windows import time_zone
from gisfarm.providers.base import Aliases, Provider, unreadable_jobs
from gisfarm.providers.gridengine import cell, listing
from gisfarm.providers.gridengine.accounting import Accounting
from gisfarm.providers.gridengine.calendars import Calendar
from gisfarm.providers.gridengine.configuration import (
    Configuration,
    Resource,
    read_configuration,
    read_resources,
)
from gisfarm.providers.gridengine.jobs import JobList, numbers_to_detail
from gisfarm.providers.gridengine.listing import Instance, Row
from gisfarm.providers.gridengine.nodes import read_hosts
from gisfarm.providers.gridengine.queues import queue_of
from gisfarm.providers.gridengine.quotas import read_quotas
from gisfarm.providers.gridengine.reservations import (
    AdvanceReservations,
    closures,
    read_reservations,
)
from gisfarm.providers.gridengine.settings import GridEngineSettings
from gisfarm.providers.gridengine.values import items_of, pairs_of, whole
from gisfarm.runner import Command

if TYPE_CHECKING:
    from gisfarm.history.formats.reader import Reader
    from gisfarm.providers.gridengine.anonymize import Anonymizer

_VERSION = re.compile(r"(?:OGS/GE|[SUA]?GE|[OG]CS) (\d\S*)")
_DEFAULTS_FILES = "remove the options that filter from ~/.sge_qstat and the cell's common/sge_qstat"


class GridEngineProvider(Provider):
    program = "qconf"
    removed_variables = ("SGE_DEBUG_LEVEL", "SGE_ND", "SGE_QSTAT_*", "SGE_LONG_QNAMES", "MORE_INFO")
    needed_variables = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT")
    settings_class = GridEngineSettings
    error_words = ("commlib", "defined", "qmaster", "quota", "resource", "set")

    _anonymizer: Anonymizer | None = None

    @staticmethod
    def log_readers() -> Iterator[type[Reader]]:
        from gisfarm.providers.gridengine.accounting_log import AccountingReader

        yield AccountingReader

    def collect(self, finished_since: int | None = None) -> Farm:
        runner, version = self.runner, self._version()
        # The listing takes longest, so all else is read while it runs.
        resources = self._resources.values()
        command = listing.start_listing(runner, (r.name for r in resources if r.consumable != "NO"))
        deferred_command = runner.start(listing.DEFERRED)
        name_command = runner.start(cell.NAME)
        configuration, gpu = self._configuration, self._gpu
        problems: list[Problem] = []
        try:
            booked = read_reservations(runner, gpu)
        except CollectionError as error:
            booked = AdvanceReservations([], Counter())
            problems.append(Problem("Grid Engine does not tell what is reserved", str(error)))
        knows_reservations = not problems
        calendars = self._calendars(problems)
        instances, rows = self._read_listing(command)
        jobs = self._jobs(rows, deferred_command, problems)
        listed = sum(whole(row.fields.get("slots")) or 0 for row in rows if row.instance)
        if is_partial := listed < sum(one.used for one in instances) and not jobs.unreadable:
            public = "`qstat` lists fewer jobs than the queues hold, so none are counted"
            problems.append(Problem(public, _DEFAULTS_FILES))
        quotas = read_quotas(configuration, instances)
        hosts = read_hosts(configuration, instances, quotas, gpu, jobs.holdings, booked.gpus)
        by_queue = defaultdict(list, {name: list[Instance]() for name in configuration.queues})
        for instance in instances:
            by_queue[instance.queue].append(instance)
        queues = (
            queue_of(name, configuration, own, hosts, quotas) for name, own in by_queue.items()
        )
        windows = {name: one.windows(runner.zone) for name, one in calendars.items()}
        farm = Farm(
            "gridengine",
            lrms_version=version,
            cluster_name=cell.read_cluster_name(name_command),
            queues=tuple(replace(one, run_windows=windows.get(one.name, ())) for one in queues),
            nodes=hosts.nodes,
            jobs=tuple(jobs.jobs.values()),
            problems=tuple(problems),
            sees_all_jobs=not is_partial,
            requeue_renews_submit_time=True,
            reservations=(*booked.reservations, *closures(calendars, runner.zone, runner.now)),
            knows_reservations=knows_reservations,
        )
        return farm if finished_since is None else self._with_finished(farm, finished_since)

    def checkup(self) -> Iterator[Finding]:
        if self._reporting.get("accounting", "true").lower() == "false":
            yield Finding(
                "warning",
                "accounting is off, so jobs end with an unknown outcome",
                "set accounting=true in reporting_params, with `qconf -mconf`",
            )
        elif not self._accounting_files.files():
            yield Finding(
                "warning",
                "there is no accounting file here, so jobs end with an unknown outcome",
                "unless no job has ended yet, mount the cell's common folder, "
                "or set the jobmanager's gridengine.accounting_file",
            )
        if self._own_settings.gpu_resource and not self._gpu:
            yield Finding(
                "warning",
                f"gridengine.gpu_resource is {self._own_settings.gpu_resource}, "
                "which is no consumable resource, so no GPUs are published",
                "choose one from `qconf -sc`",
            )

    def anonymize(self, argv: tuple[str, ...], output: str, aliases: Aliases) -> str | None:
        from gisfarm.providers.gridengine.anonymize import Anonymizer

        if not self._anonymizer or self._anonymizer.aliases is not aliases:
            self._anonymizer = Anonymizer(aliases)
        return self._anonymizer.rewrite(argv, output)

    @cached_property
    def _own_settings(self) -> GridEngineSettings:
        return self.settings.section(GridEngineSettings)

    @cached_property
    def _resources(self) -> dict[str, Resource]:
        return read_resources(self.runner)

    @cached_property
    def _configuration(self) -> Configuration:
        return read_configuration(self.runner, self._resources)

    @cached_property
    def _gpu(self) -> Resource | None:
        resources = map(self._resources.get, self._own_settings.gpu_resources)
        return next((one for one in resources if one and one.consumable != "NO"), None)

    @property
    def _reporting(self) -> dict[str, str]:
        return pairs_of(self._configuration.cluster["reporting_params"])

    @property
    def _accounting_files(self) -> cell.AccountingFiles:
        return cell.AccountingFiles(self.runner, self._own_settings.accounting_file)

    def _version(self) -> str:
        command = self.runner.start(["qstat", "-help"])
        stdout, stderr, _ = command.result()
        if found := _VERSION.match(stdout):
            return found[1]
        raise command.failure(
            "is not the qstat of Grid Engine",
            stderr or stdout,
            remedy="source its settings.sh, or put its folder in the jobmanager's 'path'",
        )

    def _read_listing(self, command: Command) -> tuple[list[Instance], list[Row]]:
        instances, rows = [], []
        for one in listing.read_listing(command):
            if isinstance(one, Row):
                rows.append(one)
            else:
                instances.append(one)
        listed = {(one.queue, one.host) for one in instances}
        for queue, hosts in self._configuration.queues.items():
            if missing := [host for host in hosts if (queue, host) not in listed]:
                what = "leaves out queue instances"
                raise command.failure(what, f"{queue}@{missing[0]}", remedy=_DEFAULTS_FILES)
        return instances, rows

    def _jobs(self, rows: list[Row], deferred_command: Command, problems: list[Problem]) -> JobList:
        details = listing.read_details(self.runner, numbers_to_detail(rows))
        later = (one for one in listing.read_listing(deferred_command) if isinstance(one, Row))
        deferred = {row.fields.get("JB_job_number", "") for row in later}
        jobs = JobList(self._configuration, self._gpu, details, deferred, self.runner.now)
        for row in rows:
            jobs.add(row)
        problems += unreadable_jobs("qstat", jobs.unreadable)
        return jobs

    def _calendars(self, problems: list[Problem]) -> dict[str, Calendar]:
        """By queue, where each of its instances has one."""
        today = datetime.fromtimestamp(self.runner.now, time_zone(self.runner.zone)).date()
        parsed = {}
        for name, record in self._configuration.calendars.items():
            try:
                parsed[name] = Calendar.parse(record, today)
            except ValueError:
                problems.append(Problem("a calendar is unreadable, and gives no run windows", name))
        calendars = {}
        for queue, own in self._configuration.queues.items():
            names = {"".join(items_of(one.get("calendar"))) for one in own.values()}
            if names and names <= parsed.keys():
                calendars[queue] = Calendar.union([parsed[name] for name in names])
        return calendars

    def _with_finished(self, farm: Farm, since: int) -> Farm:
        # The qmaster keeps records back for this long.
        delays = map(self._reporting.get, ("accounting_flush_time", "flush_time"))
        since -= next((delay for delay in map(whole, delays) if delay is not None), 0)
        accounting = Accounting([self._gpu.name] if self._gpu else [], self._gpu)
        source = self._accounting_files
        try:
            if not (files := source.files()):
                return farm
            ended = source.finished(files, accounting, since, self.finished_until)
        except CollectionError as error:
            failure = f"the accounting file cannot be read: {error}"
            return replace(farm, finished_jobs_kept_seconds=None, finished_jobs_failure=failure)
        # One that ended after it was listed is left to the next run.
        running = {(job.local_id, job.start_time) for job in farm.jobs if job.start_time}
        over = (one for one in ended if (one.job.local_id, one.job.start_time) not in running)
        return replace(farm, finished_jobs=tuple(over), finished_jobs_kept_seconds=None)
