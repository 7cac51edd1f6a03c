"""Runs LSF's commands and puts their answers together."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.errors import CollectionError, Finding
from gisfarm.model import AccessList, Farm, FinishedJob, Problem, Queue, Reservation
from gisfarm.providers.base import Aliases, Provider, unreadable_jobs
from gisfarm.providers.lsf import nodes, queues
from gisfarm.providers.lsf.completeness import (
    Counted,
    is_short,
    lacks_a_queue,
    match_roll,
    parse_security_level,
    read_roll,
    verify,
)
from gisfarm.providers.lsf.groups import EVERY, NO_GROUPS, Groups, expand, members, parse_groups
from gisfarm.providers.lsf.jobs import BASIC_FIELDS, FIELDS, Listing, read_json_listing
from gisfarm.providers.lsf.long_listing import read_long_listing
from gisfarm.providers.lsf.output import (
    Product,
    T,
    parse_product,
    read,
    read_unless,
)
from gisfarm.providers.lsf.reservations import NO_RESERVATIONS, read_reservations
from gisfarm.providers.lsf.values import Calendar
from gisfarm.runner import Command, Runner
from gisfarm.runner.base import CUT_OFF
from gisfarm.runner.replay import NOT_RECORDED_EXIT_CODE

if TYPE_CHECKING:
    from gisfarm.history.formats.reader import Reader

_ALL_JOBS = ("bjobs", "-u", "all")
# LSF's default, after which it forgets a job that has ended.
_CLEAN_PERIOD_SECONDS = 3600
_HIDDEN = (
    "LSF hides other users' jobs from this user: run gisfarm as LSF's primary administrator, "
    "or lower SECURE_JOB_INFO_LEVEL in lsb.params"
)


class LsfProvider(Provider):
    program = "bjobs"
    removed_variables = (
        "LSB_BJOBS_*",
        "LSB_BQUEUES_*",
        "LSB_BHOSTS_*",
        "LSF_LSHOSTS_*",
        "LSB_HMS_TIME_FORMAT",
        "LSF_LANG",
    )
    needed_variables = ("LSF_ENVDIR", "LSF_SERVERDIR", "LSF_LIBDIR", "LSF_BINDIR")
    error_words = ("mbatchd", "lim")

    def __init__(self, runner: Runner, settings: JobManagerSettings) -> None:
        super().__init__(runner, settings)
        self._problems: list[Problem] = []
        self._finished_jobs_failure: str | None = None

    @staticmethod
    def log_readers() -> Iterator[type[Reader]]:
        from gisfarm.providers.lsf.lsb_acct import LsbAcctReader

        yield LsbAcctReader

    def collect(self, finished_since: int | None = None) -> Farm:
        product = self._product
        long_queues, lshosts = self._start("bqueues", "-l"), self._start("lshosts", "-w")
        zone, now = self.runner.zone, self.runner.now
        records = read(long_queues, lambda text: queues.parse_queues(text, zone, now))
        machines = read(lshosts, nodes.parse_machines)
        farm_queues, batch_hosts = self._queues_and_hosts(records, machines)
        reservations, booked = self._reservations()
        batch_hosts, comments = self._with_details(batch_hosts)
        gpus = self._of_hosts(["-gpu", "-w"], nodes.parse_gpus) if product.has_json else {}

        listing, command = self._list_jobs(with_finished=finished_since is not None)
        counted = self._recount(records, long_queues)
        is_long = "-json" not in command.argv
        if is_long:
            self._verify(listing, command, counted)
        strays = _remove_strays(listing, farm_queues)
        self._problems += unreadable_jobs("bjobs", [*listing.unreadable, *strays])
        hides_jobs = self._hides(listing, counted, in_detail=is_long)
        if hides_jobs:
            self._problems.append(Problem(_HIDDEN))
        return Farm(
            lrms_type="lsf",
            lrms_version=product.version,
            cluster_name=product.cluster,
            queues=farm_queues,
            nodes=nodes.nodes_of(batch_hosts, machines, booked, comments, gpus),
            jobs=tuple(listing.jobs.values()),
            finished_jobs=_ended_since(listing, finished_since),
            problems=tuple(self._problems),
            sees_all_jobs=not hides_jobs,
            finished_jobs_kept_seconds=0 if "-l" in command.argv else _CLEAN_PERIOD_SECONDS,
            finished_jobs_failure=self._finished_jobs_failure,
            reservations=tuple(reservations or ()),
            knows_reservations=reservations is not None,
        )

    def checkup(self) -> Iterator[Finding]:
        machines = read(self._start("lshosts", "-w"), nodes.parse_machines).values()
        factors = {m.cpu_factor for m in machines if m.cpu_factor and m.type and m.cpus}
        if len(factors) > 1:
            yield Finding(
                "warning",
                f"LSF scales time limits by CPU factors, which range from {min(factors):g} to "
                f"{max(factors):g} here; the published limits are the unscaled ones",
                "set ABS_RUNLIMIT=Y in lsb.params, or max_wall_time and max_cpu_time for a queue",
            )
        if types := sorted({m.architecture for m in machines if m.architecture}):
            yield Finding(
                "ok",
                f"LSF's host types are published as architectures ({', '.join(types)}); "
                "a queue's 'architecture' and 'operating_system' settings replace them",
            )

    def anonymize(self, argv: tuple[str, ...], output: str, aliases: Aliases) -> str | None:
        from gisfarm.providers.lsf.anonymize import Anonymizer

        return Anonymizer(aliases, self._calendar).rewrite(argv, output)

    @cached_property
    def _product(self) -> Product:
        return read(self.runner.start(["lsid"]), parse_product)

    @cached_property
    def _calendar(self) -> Calendar:
        return Calendar(self.runner.now, self.runner.zone)

    def _start(self, *argv: str) -> Command:
        # Left to themselves, the commands wait for a dead daemon for ever.
        wanted = {"LSB_NTRIES": "2"}
        if self._product.family == "ibm":
            wanted["LSB_DISPLAY_YEAR"] = "Y"
        return self.runner.start(argv, {**wanted, **self.settings.environment})

    def _queues_and_hosts(
        self, records: Sequence[queues.QueueRecord], machines: Mapping[str, nodes.Machine]
    ) -> tuple[tuple[Queue, ...], list[nodes.BatchHost]]:
        batch_hosts, bhosts = self._batch_hosts()
        names = [host.name for host in batch_hosts]
        host_groups = self._groups("bmgroup", [record.hosts for record in records])
        user_groups = self._user_groups(records)
        # `bhosts` sorts its rows, so a host that a queue names and that would come last was lost.
        lost = {name for name in machines.keys() - set(names) if name > max(names, default="")}
        farm_queues = []
        for record in records:
            its_hosts = expand(record.hosts, host_groups)
            if its_hosts.unknown_groups:
                group = its_hosts.unknown_groups[0]
                raise CollectionError(f"`bmgroup` {CUT_OFF}", detail=f"no group {group}")
            if lost_hosts := lost.intersection(its_hosts.included):
                raise bhosts.failure(CUT_OFF, f"no host {min(lost_hosts)}")
            if record.unknown_zone:
                public = f"the run windows of queue {record.queue.name} are in an unknown time zone"
                self._problems.append(Problem(public, record.unknown_zone))
            node_names = nodes.selected_hosts(its_hosts, names)
            access = self._access(record, user_groups)
            farm_queues.append(replace(record.queue, node_names=node_names, access=access))
        if unknown := [name for name in names if name not in machines and "@" not in name]:
            public = f"`lshosts -w` lacks {len(unknown)} of the hosts that `bhosts` lists"
            self._problems.append(Problem(public, unknown[0]))
        return tuple(farm_queues), batch_hosts

    def _access(self, record: queues.QueueRecord, groups: Groups) -> tuple[AccessList, ...]:
        """A user must be in USERS and, in a fairshare queue, have a share."""
        holders = [f"{name}/" if name in groups else name for name in record.shareholders]
        selections = [expand(words, groups) for words in (record.users, holders or [EVERY])]
        if unknown := [group for selection in selections for group in selection.unknown_groups]:
            public = f"`bugroup` does not list a group that may use queue {record.queue.name}"
            self._problems.append(Problem(public, ", ".join(unknown)))
        return tuple(one for selection in selections for one in queues.access_of(selection))

    def _user_groups(self, records: Sequence[queues.QueueRecord]) -> Groups:
        if groups := self._groups("bugroup", [record.users for record in records]):
            return groups
        if not any(record.shareholders for record in records):
            return {}
        argv = ("bugroup", *self._product.group_options)
        return self._optional(argv, parse_groups, NO_GROUPS, "groups' fair shares") or {}

    def _reservations(self) -> tuple[list[Reservation] | None, Mapping[str, int]]:
        """None where they are unknown; and by host, the empty slots that they hold now."""
        if self._product.family != "ibm":
            return [], {}
        parse = partial(read_reservations, now=self.runner.now, zone=self.runner.zone)
        argv = ("brsvs", "-w")
        return self._optional(argv, parse, NO_RESERVATIONS, "reservations", ([], {})) or (None, {})

    def _optional(
        self,
        argv: Sequence[str],
        parse: Callable[[str], T],
        none: re.Pattern[str],
        subject: str,
        nothing: T | None = None,
    ) -> T | None:
        """Read a command whose failure leaves the rest sound. `none` is its word for nothing."""
        if not self.runner.has(argv[0]):
            return None
        command = self._start(*argv)
        try:
            return read_unless(none, command, parse) or nothing
        except CollectionError as failure:
            if command.exit_code != NOT_RECORDED_EXIT_CODE:
                public = f"{subject} are left out, since `{argv[0]}` cannot be read"
                self._problems.append(Problem(public, str(failure)))
            return None

    def _batch_hosts(self) -> tuple[list[nodes.BatchHost], Command]:
        if self._product.family == "ibm":
            # Without -X, a condensed host group is one row.
            command = self._start("bhosts", "-w", "-X")
            try:
                return read(command, nodes.parse_batch_hosts), command
            except CollectionError:
                if not _was_refused(command):
                    raise
        command = self._start("bhosts", "-w")
        return read(command, nodes.parse_batch_hosts), command

    def _with_details(
        self, hosts: list[nodes.BatchHost]
    ) -> tuple[list[nodes.BatchHost], dict[str, str]]:
        """The hosts with their memory, and admins' comments, where either can matter."""
        if any(host.status in nodes.CLOSED_BY_HAND or host.is_partly_used for host in hosts):
            with suppress(CollectionError):
                text = read(self._start("bhosts", "-l"), str)
                lacking = nodes.parse_hosts_without_memory(text)
                hosts = [host._replace(lacks_memory=host.name in lacking) for host in hosts]
                return hosts, nodes.parse_comments(text)
        return hosts, {}

    def _of_hosts(self, options: list[str], parse: Callable[[str], dict[str, T]]) -> dict[str, T]:
        """What stays unknown without an answer. To have no GPUs is an error to `bhosts`."""
        try:
            return read(self._start("bhosts", *options), parse)
        except CollectionError:
            return {}

    def _groups(self, program: str, lists: Sequence[Sequence[str]]) -> Groups:
        """Asks only if a queue names a group, since having none is an error to the program."""
        if not any(member.is_group for words in lists for member in members(words)):
            return {}
        return read(self._start(program, *self._product.group_options), parse_groups)

    def _list_jobs(self, *, with_finished: bool) -> tuple[Listing, Command]:
        # A recording has one of the two forms, and either serves.
        scopes = [("-a",), ()] if with_finished else [(), ("-a",)]
        if self._product.has_json and (found := self._json_listing(scopes)):
            return found
        failures = []
        for options in (*((*scope, "-UF") for scope in scopes), ("-l",)):
            command = self._start(*_ALL_JOBS, *options)
            try:
                return read_long_listing(command, self._calendar), command
            except CollectionError as failure:
                failures.append(failure)
                if _lacks_an_option(command):
                    continue
                # Failing at the finished jobs alone is no failure.
                if "-a" not in options or not _was_refused(command):
                    raise
                self._finished_jobs_failure = str(failure) if with_finished else None
        raise failures[0]

    def _json_listing(self, scopes: Sequence[Sequence[str]]) -> tuple[Listing, Command] | None:
        for scope in scopes:
            for fields in (FIELDS, BASIC_FIELDS):
                command = self._start(*_ALL_JOBS, *scope, "-X", "-json", "-o", fields)
                if (listing := read_json_listing(command, self._calendar)) is not None:
                    return listing, command
                if not _was_refused(command):
                    return None
            if command.exit_code != NOT_RECORDED_EXIT_CODE:
                break
        return None

    def _recount(self, records: Sequence[queues.QueueRecord], long_queues: Command) -> Counted:
        before = {record.queue.name: record.slots for record in records}
        command = self._start("bqueues", "-w")
        try:
            after = read(command, queues.parse_queue_slots)
        except CollectionError:
            if not _was_refused(command):
                raise
            after = before
        if lost := after.keys() - before.keys():
            raise long_queues.failure(CUT_OFF, f"no queue {min(lost)}")
        return Counted.between(before, after)

    def _verify(self, listing: Listing, command: Command, counted: Counted) -> None:
        if not (listing.jobs or listing.finished or listing.ambiguous or listing.unreadable):
            return
        # With -a, a job that has ended since the listing is still on the roll.
        roll = read_roll(self._start(*_ALL_JOBS, "-a", "-w"))
        is_whole = verify(listing, roll, counted.slots, self._calendar)
        if not is_whole:
            # The roll may show what the long listing may not.
            is_whole = self._is_restricted(in_detail=True) is True
        elif lacks_a_queue(listing, counted):
            is_whole = self._hides(listing, counted, in_detail=True)
        if not is_whole:
            raise command.failure(
                "printed output that is cut off",
                f"its jobs have {listing.slots} slots, and the queues count {counted.slots}",
                "if `bjobs -u all` does list every job, reset the counters: badmin reconfig",
            )
        if len(listing.unreadable) > 1 and not (listing.jobs or listing.finished):
            raise command.failure(CUT_OFF, "no record can be read")
        if roll:
            match_roll(listing, roll, self._calendar, lists_finished="-a" in command.argv)

    def _hides(self, listing: Listing, counted: Counted, *, in_detail: bool) -> bool:
        """The counters tell whether a restriction holds for this user."""
        if not is_short(listing, counted):
            return False
        is_restricted = self._is_restricted(in_detail=in_detail)
        if is_restricted is None:
            return not listing.unreadable and 2 * listing.slots < counted.slots
        return is_restricted

    def _is_restricted(self, *, in_detail: bool) -> bool | None:
        """Whether LSF keeps some jobs, or their long records, from ordinary users."""
        level = self._security_level
        return None if level is None else level in (2, 3, 4) or (in_detail and level > 0)

    @cached_property
    def _security_level(self) -> int | None:
        if self._product.family != "ibm":
            return 0
        try:
            return read(self._start("bparams", "-a"), parse_security_level)
        except CollectionError:
            return None


def _was_refused(command: Command) -> bool:
    """Whether a command ended by itself with an error. One that hung is not tried again."""
    return command.exit_code > 0


def _lacks_an_option(command: Command) -> bool:
    is_unknown = command.exit_code == NOT_RECORDED_EXIT_CODE or "usage" in command.stderr.lower()
    return _was_refused(command) and is_unknown


def _remove_strays(listing: Listing, farm_queues: Sequence[Queue]) -> list[str]:
    """Return the ids of the jobs whose queue does not exist."""
    known = {queue.name for queue in farm_queues}
    strays = [job.local_id for job in listing.jobs.values() if job.queues[0] not in known]
    for local_id in strays:
        listing.remove(local_id)
    return strays


def _ended_since(listing: Listing, since: int | None) -> tuple[FinishedJob, ...]:
    if since is None:
        return ()
    # A time on the full minute may have lost its seconds.
    return tuple(
        finished
        for finished in listing.finished.values()
        if finished.end_time is None
        or finished.end_time >= since
        or finished.end_time == since - since % 60
    )
