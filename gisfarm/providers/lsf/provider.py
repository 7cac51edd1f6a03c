"""Runs LSF's commands and puts their answers together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from gisfarm.errors import CollectionError, Finding
from gisfarm.model import Farm, FinishedJob, Problem, Queue
from gisfarm.providers.base import Aliases, Provider
from gisfarm.providers.lsf import nodes, queues
from gisfarm.providers.lsf.completeness import (
    Counted,
    lacks_a_queue,
    looks_hidden,
    read_roll,
    verify,
)
from gisfarm.providers.lsf.groups import Groups, expand, members, parse_groups
from gisfarm.providers.lsf.jobs import FIELDS, Listing, read_json_listing
from gisfarm.providers.lsf.long_listing import read_long_listing
from gisfarm.providers.lsf.output import CUT_OR_UNKNOWN, Product, parse_product, read
from gisfarm.providers.lsf.values import Calendar
from gisfarm.runner import Command
from gisfarm.runner.replay import NOT_RECORDED_EXIT_CODE

if TYPE_CHECKING:
    from gisfarm.history.formats.reader import Reader

_ALL_JOBS = ("bjobs", "-u", "all")
_MOST_IDS_QUOTED = 10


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

    @staticmethod
    def log_readers() -> Iterator[type[Reader]]:
        from gisfarm.providers.lsf.lsb_acct import LsbAcctReader

        yield LsbAcctReader

    def collect(self, finished_since: int | None = None) -> Farm:
        product = self._product
        long_queues, lshosts = self._start("bqueues", "-l"), self._start("lshosts", "-w")
        records = read(long_queues, lambda text: queues.parse_queues(text, self.runner.zone))
        machines = read(lshosts, nodes.parse_machines)
        farm_queues, batch_hosts, problems = self._queues_and_hosts(records, machines)

        listing, long_jobs = self._list_jobs(with_finished=finished_since is not None)
        counted = self._recount(records, long_queues)
        if long_jobs:
            self._verify(listing, long_jobs, counted)
        problems += _unreadable_jobs(listing, farm_queues)
        hides_jobs = self._hides(listing, counted)
        if hides_jobs:
            problems.append(
                Problem(
                    "LSF hides other users' jobs from this user: run gisfarm as an LSF "
                    "administrator, or lower SECURE_JOB_INFO_LEVEL in lsb.params"
                )
            )
        return Farm(
            lrms_type="lsf",
            lrms_version=product.version,
            cluster_name=product.cluster,
            queues=farm_queues,
            nodes=nodes.nodes_of(batch_hosts, machines),
            jobs=tuple(listing.jobs.values()),
            finished_jobs=_ended_since(listing, finished_since),
            problems=tuple(problems),
            sees_all_jobs=not hides_jobs,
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
    ) -> tuple[tuple[Queue, ...], list[nodes.BatchHost], list[Problem]]:
        batch_hosts, bhosts = self._batch_hosts()
        names = [host.name for host in batch_hosts]
        host_groups = self._groups("bmgroup", [record.hosts for record in records])
        user_groups = self._groups("bugroup", [record.users for record in records])
        # `bhosts` sorts its rows, so a host that a queue names and that would come last was lost.
        lost = {name for name in machines.keys() - set(names) if name > max(names, default="")}
        farm_queues, problems = [], []
        for queue, host_list, user_list, _ in records:
            its_hosts, users = expand(host_list, host_groups), expand(user_list, user_groups)
            if its_hosts.unknown_groups:
                group = its_hosts.unknown_groups[0]
                raise CollectionError(f"`bmgroup` {CUT_OR_UNKNOWN}", detail=f"no group {group}")
            if lost_hosts := lost.intersection(its_hosts.included):
                raise bhosts.failure(CUT_OR_UNKNOWN, f"no host {min(lost_hosts)}")
            if users.unknown_groups:
                public = f"`bugroup` does not list a group that may use queue {queue.name}"
                problems.append(Problem(public, ", ".join(users.unknown_groups)))
            node_names = nodes.selected_hosts(its_hosts, names)
            farm_queues.append(
                replace(queue, node_names=node_names, access=queues.access_of(users))
            )
        if unknown := [name for name in names if name not in machines and "@" not in name]:
            public = f"`lshosts -w` lacks {len(unknown)} of the hosts that `bhosts` lists"
            problems.append(Problem(public, unknown[0]))
        return tuple(farm_queues), batch_hosts, problems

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

    def _groups(self, program: str, lists: Sequence[Sequence[str]]) -> Groups:
        """Asks only if a queue names a group, since having none is an error to the program."""
        if not any(member.is_group for words in lists for member in members(words)):
            return {}
        return read(self._start(program, *self._product.group_options), parse_groups)

    def _list_jobs(self, *, with_finished: bool) -> tuple[Listing, Command | None]:
        """The jobs and, if they come from the long listing, its command."""
        # A recording has one of the two forms, and either serves.
        scopes = [("-a",), ()] if with_finished else [(), ("-a",)]
        for scope in scopes if self._product.has_json else ():
            command = self._start(*_ALL_JOBS, *scope, "-X", "-json", "-o", FIELDS)
            if (listing := read_json_listing(command, self._calendar)) is not None:
                return listing, None
            if command.exit_code != NOT_RECORDED_EXIT_CODE:
                break
        failures = []
        for options in (*((*scope, "-UF") for scope in scopes), ("-l",)):
            command = self._start(*_ALL_JOBS, *options)
            try:
                return read_long_listing(command, self._calendar), command
            except CollectionError as failure:
                failures.append(failure)
                # Failing at the finished jobs alone is no failure.
                if not (_lacks_an_option(command) or ("-a" in options and _was_refused(command))):
                    raise
        raise failures[0]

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
            raise long_queues.failure(CUT_OR_UNKNOWN, f"no queue {min(lost)}")
        return Counted.between(before, after)

    def _verify(self, listing: Listing, command: Command, counted: Counted) -> None:
        if not (listing.jobs or listing.finished or listing.ambiguous or listing.unreadable):
            return
        # With -a, a job that has ended since the listing is still on the roll.
        roll = read_roll(self._start(*_ALL_JOBS, "-a", "-w"))
        is_whole = verify(listing, roll, counted.slots, self._calendar)
        if not is_whole or (lacks_a_queue(listing, counted) and not self._hides(listing, counted)):
            raise command.failure(
                "printed output that is cut off",
                f"its jobs have {listing.slots} slots, and the queues count {counted.slots}",
                "if `bjobs -u all` does list every job, reset the counters: badmin reconfig",
            )
        if len(listing.unreadable) > 1 and not (listing.jobs or listing.finished):
            raise command.failure(CUT_OR_UNKNOWN, "no record can be read")

    def _hides(self, listing: Listing, counted: Counted) -> bool:
        """Only IBM's LSF can hide jobs."""
        return self._product.family == "ibm" and looks_hidden(listing, counted)


def _was_refused(command: Command) -> bool:
    """Whether a command ended by itself with an error. One that hung is not tried again."""
    return command.exit_code > 0


def _lacks_an_option(command: Command) -> bool:
    is_unknown = command.exit_code == NOT_RECORDED_EXIT_CODE or "usage" in command.stderr.lower()
    return _was_refused(command) and is_unknown


def _unreadable_jobs(listing: Listing, farm_queues: Sequence[Queue]) -> list[Problem]:
    known = {queue.name for queue in farm_queues}
    strays = [job.local_id for job in listing.jobs.values() if job.queues[0] not in known]
    for local_id in strays:
        listing.remove(local_id)
    if ids := [*listing.unreadable, *strays]:
        public = f"{len(ids)} of the job records from `bjobs` cannot be read"
        return [Problem(public, f"job {', '.join(ids[:_MOST_IDS_QUOTED])}")]
    return []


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
