"""Runs qstat and pbsnodes, and returns lists that are known to be whole or hidden."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from gisfarm.errors import CollectionError
from gisfarm.providers.pbs.completeness import (
    ROLL,
    ServerStatus,
    judge_jobs,
    lacks_nodes,
    lacks_queues,
    read_roll,
)
from gisfarm.providers.pbs.jobs import JobListing
from gisfarm.providers.pbs.output import Records, is_true, read_nodes, read_queues, read_server
from gisfarm.providers.pbs.reservations import RESERVATIONS, read_reservations
from gisfarm.providers.pbs.settings import PbsSettings
from gisfarm.runner import Command, Runner
from gisfarm.runner.replay import NOT_RECORDED_EXIT_CODE

VERSION = ("qstat", "--version")
SERVER = ("qstat", "-Bf")
QUEUES = ("qstat", "-Qf")
_PRO_NODES = ("pbsnodes", "-av")
_TORQUE_NODES = ("pbsnodes", "-x")
# Each pair is the form that escapes what owners write, then the one that every version has.
_PRO_JOBS = (("qstat", "-f", "-t", "-w"), ("qstat", "-f", "-t"))
_PRO_JOBS_AND_HISTORY = (("qstat", "-fx", "-t", "-w"), ("qstat", "-fx", "-t"))
_TORQUE_JOBS = (("qstat", "-f", "-t", "-x"), ("qstat", "-f", "-t"))
_REFUSED = (2, NOT_RECORDED_EXIT_CODE)
# Dates are printed in the client's zone, without naming it.
_IN_UTC = {"TZ": "UTC"}


class Survey(NamedTuple):
    status: ServerStatus
    nodes: Records
    listing: JobListing
    jobs_are_hidden: bool


class _ShortListError(Exception):
    """A list disagrees with the others, as it also may when the farm changes under us."""

    def __init__(self, failure: CollectionError) -> None:
        self.failure = failure


class PbsClient:
    def __init__(self, runner: Runner, settings: PbsSettings) -> None:
        self._runner = runner
        self._settings = settings
        # Why the last survey has no finished jobs, though the server keeps them.
        self.history_failure: str | None = None

    @cached_property
    def is_torque(self) -> bool:
        command = self._runner.start(VERSION)
        stdout, stderr, _ = command.result()
        if "pbs_version" in stdout + stderr:
            return False
        if re.search(r"^version: ", f"{stdout}\n{stderr}", re.I | re.M):
            return True
        # Another batch system's qstat does not know the option.
        if "usage:" not in stderr:
            command.check()
        what = "is not the qstat of OpenPBS, PBS Professional or Torque"
        raise command.failure(what, stdout or stderr.partition("usage:")[0])

    def status(self) -> ServerStatus:
        server, queues = self._runner.start(SERVER), self._runner.start(QUEUES)
        return ServerStatus(*read_server(server), read_queues(queues), queues)

    def survey(self, finished_since: int | None) -> Survey:
        """Lists that disagree are read a second time before that counts as a failure."""
        with suppress(_ShortListError):
            survey = self._survey(finished_since, with_history=True)
            if not survey.jobs_are_hidden:
                return survey
        try:
            survey = self._survey(finished_since, with_history=False)
        except _ShortListError as short:
            raise short.failure from None
        if finished_since is not None and self.keeps_history(survey.status):
            self.history_failure = "the job list with the history did not agree with the counters"
        return survey

    def reservations(self) -> Records | None:
        """None where the command is not there, as in an older recording."""
        if self.is_torque:
            return {}
        if not self._runner.has(RESERVATIONS[0]):
            return None
        return read_reservations(self._runner.start(RESERVATIONS, _IN_UTC))

    def keeps_history(self, status: ServerStatus) -> bool:
        return self._settings.job_history and is_true(status.server.get("job_history_enable"))

    def _survey(self, finished_since: int | None, *, with_history: bool) -> Survey:
        torque = self.is_torque
        status = self.status()
        nodes_command = self._runner.start(_TORQUE_NODES if torque else _PRO_NODES)
        nodes = _nodes_from(nodes_command)
        with_history = with_history and self.keeps_history(status)
        listing = self._list_jobs(finished_since, with_history)
        if lacks_queues(listing, status):
            raise _cut_off(status.queues_command, "jobs are in queues that it does not list")
        if not torque and lacks_nodes(listing, status, nodes):
            raise _cut_off(nodes_command, "jobs run on nodes that it does not list")
        verdict = "whole"
        if listing.counted < status.unfinished_jobs:
            verdict = judge_jobs(listing, status, self.status(), nodes, self._roll)
        if verdict == "short" or listing.subjobs_due > 0:
            raise _cut_off(listing.command, "it lists fewer jobs than the server counts")
        return Survey(status, nodes, listing, verdict == "hidden")

    def _roll(self) -> list[int] | None:
        return read_roll(self._runner.start(ROLL))

    def _list_jobs(self, finished_since: int | None, with_history: bool) -> JobListing:
        if self.is_torque:
            return self._first_accepted(_TORQUE_JOBS, finished_since)
        if with_history and finished_since is not None:
            # The history holds the unfinished jobs too, so one listing serves for both.
            try:
                return self._first_accepted(_PRO_JOBS_AND_HISTORY, finished_since)
            except CollectionError as failure:
                self.history_failure = str(failure)
        # A recording may hold only the history.
        return self._first_accepted(_PRO_JOBS + _PRO_JOBS_AND_HISTORY, finished_since)

    def _first_accepted(
        self, forms: Sequence[Sequence[str]], finished_since: int | None
    ) -> JobListing:
        refusals = []
        for argv in forms:
            command = self._runner.start(argv, _IN_UTC)
            try:
                return JobListing(command, torque=self.is_torque, finished_since=finished_since)
            except CollectionError as error:
                if command.exit_code not in _REFUSED:
                    raise
                refusals.append(error)
        raise refusals[0]


def _nodes_from(command: Command) -> Records:
    try:
        nodes = read_nodes(command)
    except CollectionError:
        if "has no node list" in command.stderr:
            return {}
        raise
    if not nodes:
        raise command.failure("printed no nodes, and did not say that there are none")
    return nodes


def _cut_off(command: Command, sign: str) -> _ShortListError:
    return _ShortListError(command.failure(f"seems to be cut off: {sign}"))
