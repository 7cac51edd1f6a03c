"""One schedd: the jobs in its queue, and those that have left it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from gisfarm.errors import CollectionError
from gisfarm.model import FinishedJob, GridIdentity, Job, Problem
from gisfarm.providers.htcondor import jobs
from gisfarm.providers.htcondor.ads import Ad, Listing, number, text
from gisfarm.providers.htcondor.identity import CE_PROGRAM, Route, routed_identities
from gisfarm.providers.htcondor.listed_jobs import EVALUATED, ListedJobs
from gisfarm.providers.htcondor.names import queue_named
from gisfarm.providers.htcondor.settings import HtcondorSettings
from gisfarm.runner import Runner
from gisfarm.runner.base import CUT_OFF

FACTORY_ATTRIBUTES = ("ClusterId", "TotalSubmitProcs", "JobMaterializeNextProcId")
EVALUATED_ROW = re.compile(
    rf"(\d+) (\d+)((?: (?:-?\d{{1,20}}|undefined|error)){{{len(EVALUATED)}}}) *"
)
TOTAL = re.compile(r"(\d+) jobs?;")
_HAS_ENDED = f"JobStatus == {jobs.REMOVED} || JobStatus == {jobs.COMPLETED}"
_NOT_INSTALLED = 127
_KEEPS_NO_HISTORY = re.compile("HISTORY is (?:unset|undefined|not defined)")

# The history is in the order in which jobs left the queue, and one that stayed listed left it long
# after its end. So `-since` may stop too early: only a run of old jobs shows that the rest is old.
_OLD_IN_A_ROW = 100
_FIRST_PAGE, _PAGE_GROWTH = 250, 8
# For the jobs that end between two commands.
_PAGE_MARGIN = 1000


class Schedd:
    """`is_own` if the commands find it without its name. `suffix` ends the ids of its jobs."""

    def __init__(
        self, runner: Runner, settings: HtcondorSettings, name: str, is_own: bool, suffix: str
    ) -> None:
        self.name, self.suffix = name, suffix
        self.jobs: list[Job] = []
        self.finished: list[FinishedJob] = []
        self.problems: list[Problem] = []
        # The machines of this pool on which its jobs run.
        self.machines: set[str] = set()
        # Where its history does not reach as far back as was asked, how far it does.
        self.remembers_since: int | None = None
        self._runner, self._settings, self._is_own = runner, settings, is_own
        self._host = name.rpartition("@")[2]
        self._address = () if is_own else ("-name", name)
        self._condor_q = ("condor_q", *self._address, "-allusers")
        self._lists_ended_jobs = False
        self._queue_tuples: dict[str, tuple[str]] = {}

    def read_jobs(self) -> None:
        listed = self._listed()
        if listed.is_empty:
            listed = self._second_look(listed)
        found, unreadable = listed.by_id, listed.unreadable
        self.machines = listed.machines - {self._host}
        self._lists_ended_jobs = listed.has_ended_jobs
        for local_id, source in listed.sources.items():
            if local_id in found:
                found[local_id] = self._routed(found[local_id], source)
        if listed.clusters_with_expressions:
            self._evaluate(found, listed.clusters_with_expressions)
        if unreadable:
            self.problems.append(Problem(f"`condor_q` printed unreadable jobs: {unreadable}"))
        self.jobs = list(found.values())

    def read_finished(self, since: int) -> None:
        """After `read_jobs`, so that a job that has ended meanwhile is missed by neither."""
        ads: dict[str | None, tuple[str | None, Ad]] = {}
        if self._lists_ended_jobs:
            for queue, listing in self._listings(jobs.END_ATTRIBUTES, _HAS_ENDED):
                ads.update((jobs.id_of(ad), (queue, ad)) for ad in listing)
        ads.update((jobs.id_of(ad), (queue, ad)) for queue, ad in self._history(since))
        listed = {job.local_id for job in self.jobs} if ads else set()
        for own_id, (queue, ad) in ads.items():
            # One that was listed as running is told of by the next collection.
            if own_id and _left_at(ad) >= since and own_id + self.suffix not in listed:
                queues = self._queues(queue, ad)
                if one := jobs.finished_from(ad, own_id + self.suffix, queues, self._host):
                    job = self._routed(one.job, ad.get("RoutedFromJobId"))
                    self.finished.append(one._replace(job=job))

    def count_unmade_jobs(self) -> int:
        """Those that its factories have yet to make."""
        ads = Listing(self._runner, [*self._condor_q, "-factory"], FACTORY_ATTRIBUTES)
        counts = ([number(ad.get(name)) or 0 for name in FACTORY_ATTRIBUTES[1:]] for ad in ads)
        return sum(max(total - made, 0) for total, made in counts)

    def _listed(self) -> ListedJobs:
        listed = ListedJobs(self.suffix, self._host, self._runner.now)
        for queue, listing in self._listings(jobs.JOB_ATTRIBUTES):
            listed.add(listing, partial(self._queues, queue))
            listed.unreadable += listing.unreadable
        return listed

    def _second_look(self, empty: ListedJobs) -> ListedJobs:
        """An empty queue is printed as nothing, as by a broken command. Its total is printed."""
        command = self._runner.start([*self._condor_q, "-totals"])
        if not (total := TOTAL.search(command.text())):
            raise command.failure(CUT_OFF)
        if total[1] == "0":
            return empty
        # They may have been submitted just now.
        if (listed := self._listed()).is_empty:
            raise command.failure("counts jobs, but none is listed")
        return listed

    def _listings(
        self, attributes: Sequence[str], *conditions: str
    ) -> Iterator[tuple[str | None, Listing]]:
        """Each job once: by the queue whose constraint it meets first, then the rest."""
        earlier = [f"({condition})" for condition in conditions]
        for queue, constraint in (*self._settings.job_constraints.items(), (None, "")):
            # A constraint may be undefined, or a number that stands for a truth value.
            meets = f"(ifThenElse({constraint}, true, false) =?= true)"
            terms = [*earlier, meets] if queue else earlier
            restriction = ("-constraint", " && ".join(terms)) if terms else ()
            argv = [*self._condor_q, "-stream-results", *restriction]
            yield queue, Listing(self._runner, argv, attributes, skips_unreadable=True)
            earlier = [*earlier, f"!{meets}"]

    def _queues(self, by_constraint: str | None, ad: Ad) -> tuple[str]:
        name = by_constraint or queue_named(ad.get("NordugridQueue"), self._settings)
        return self._queue_tuples.setdefault(name, (name,))

    def _evaluate(self, found: dict[str, Job], clusters: set[int]) -> None:
        """JSON has expressions as they are written. One that depends on the slot stays unknown."""
        waiting = f"JobStatus == {jobs.IDLE} || JobStatus == {jobs.HELD}"
        among = f"ClusterId >= {min(clusters)} && ClusterId <= {max(clusters)} && ({waiting})"
        if len(clusters) <= 200:
            among += f" && member(ClusterId, {{{','.join(map(str, sorted(clusters)))}}})"
        per_job = "(JobUniverse =?= 11 ? MaxHosts : 1)"
        values = (f"int(RequestCpus)*{per_job}", f"int(RequestGPUs)*{per_job}", "int(DeferralTime)")
        columns = ("ClusterId", "ProcId", *(f"int({value})" for value in values))
        command = self._runner.start([*self._condor_q, "-constraint", among, "-af", *columns])
        for line in command.records():
            if not (row := EVALUATED_ROW.fullmatch(line)):
                raise command.failure(CUT_OFF)
            job = found.get(f"{row[1]}.{row[2]}{self.suffix}")
            if job and job.state in ("idle", "held"):
                cpus, gpus, start = (
                    number(int(n)) if n.isdigit() else None for n in row[3].split()
                )
                if job.state == "idle" and (start or 0) > self._runner.now:
                    job = job._replace(state="held", pending_reason=jobs.DEFERRED)
                found[job.local_id] = job._replace(cpus=cpus, gpus=gpus or None)

    def _history(self, since: int) -> Iterator[tuple[str | None, Ad]]:
        """Its newest records, in ever longer pages until they reach back to `since`."""
        condor_history, size = ("condor_history", *self._address), _FIRST_PAGE
        while True:
            argv = [*condor_history, "-limit", str(size)]
            listing = Listing(self._runner, argv, jobs.END_ATTRIBUTES, skips_unreadable=True)
            try:
                ads = list(listing)
            except CollectionError:
                if not _KEEPS_NO_HISTORY.search(listing.command.stderr):
                    raise
                ads, self.remembers_since = [], self._runner.now
            if len(ads) + listing.unreadable < size:
                if ads and _left_at(ads[-1]) > since:
                    self.remembers_since = _left_at(ads[-1])
                break
            if all(_left_at(ad) < since for ad in ads[-_OLD_IN_A_ROW:]):
                break
            size *= _PAGE_GROWTH
        queues: dict[str | None, str] = {}
        recent = [place for place, ad in enumerate(ads) if _left_at(ad) >= since]
        for queue, constraint in self._settings.job_constraints.items() if recent else ():
            depth = str(recent[-1] + _PAGE_MARGIN)
            argv = [*condor_history, "-scanlimit", depth, "-constraint", constraint]
            for ad in Listing(self._runner, argv, ("ClusterId", "ProcId")):
                queues.setdefault(jobs.id_of(ad), queue)
        # The newest last, since an id may have been used before the queue was lost.
        return ((queues.get(jobs.id_of(ads[place])), ads[place]) for place in reversed(recent))

    def _routed(self, job: Job, source: object) -> Job:
        """The job with the identity of the CE's job that it is a copy of."""
        if not self._is_own or not text(source):
            return job
        identity = self._ce_identities.get((job.user, source, job.local_id))
        return job._replace(grid=identity) if identity else job

    @cached_property
    def _ce_identities(self) -> dict[Route, GridIdentity]:
        try:
            return routed_identities(self._runner) if self._runner.has(CE_PROGRAM) else {}
        except CollectionError as error:
            # Behind a prefix, only trying tells whether there is a CE.
            if not error.public_message.endswith(f"exited with {_NOT_INSTALLED}"):
                public = "the HTCondor-CE does not answer, so routed jobs may lack their identity"
                self.problems.append(Problem(public, str(error)))
            return {}


def _left_at(ad: Ad) -> int:
    return number(ad.get("EnteredCurrentStatus")) or number(ad.get("CompletionDate")) or 0
