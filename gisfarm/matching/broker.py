"""Sorts a directory's queues into those that suit a job, best first, and those that do not."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gisfarm.attributes import JOBMANAGER, QUEUE
from gisfarm.config import Settings, load_settings
from gisfarm.directory.reader import PublishedQueue, Reader
from gisfarm.formats import iso_time
from gisfarm.matching.admission import CHECKED, Authorization, Gatekeeper, Reason, refusals
from gisfarm.matching.request import Needs, Request, read_request
from gisfarm.matching.reservations import BOOKED, earliest_start
from gisfarm.matching.vocabulary import Offer
from gisfarm.matching.waits import row_of, with_waits_of_job

# What every answer needs, whatever the job asks about.
_ALWAYS_READ = {
    *("farmValidUntil", "farmContactString", "farmFreeCPUs", "farmEstimatedWait", "farmWorstWait"),
    "farmWaitTable",
    *CHECKED,
    *BOOKED,
}
# A queue that lacks one of its own counts must not be given its jobmanager's.
_FROM_JOBMANAGER = [
    *(one.name for one in JOBMANAGER.optional if one not in QUEUE.optional),
    "farmContactString",
]


@dataclass(frozen=True)
class Match:
    """A queue that suits the job. `None` means unknown."""

    site: str
    jobmanager: str
    queue: str
    contact: str | None
    rank: float | None
    free_cpus: int | None
    estimated_wait_seconds: int | None
    worst_wait_seconds: int | None
    authorization: Authorization
    # Whose waits those are: of a job of this size or, where the site has no table, of any job.
    waits_of: Literal["job", "queue"] = "queue"


@dataclass(frozen=True)
class Rejection:
    site: str
    jobmanager: str
    queue: str
    contact: str | None
    reasons: tuple[Reason, ...]


@dataclass(frozen=True)
class MatchResult:
    matches: tuple[Match, ...]
    rejections: tuple[Rejection, ...]
    # What to tell the user beside the answer.
    notes: tuple[str, ...]


def match_queues(
    jdl: str | Path | None = None,
    *,
    urls: str | Sequence[str] = (),
    settings: Settings | None = None,
    cpus: int | None = None,
    walltime_seconds: int | None = None,
    memory_mb: int | None = None,
    gpus: int | None = None,
    vo: str | None = None,
    subject: str | None = None,
) -> MatchResult:
    """Rank the queues for a job, given as JDL text, as the Path of a JDL file, or by keywords.

    The first of `urls` that answers is read; by default, the directory of the settings. Raises
    GisfarmError for a faulty JDL or if no directory answers, but not if no queue matches.
    """
    request = read_request(jdl, Needs(cpus, walltime_seconds, memory_mb, gpus, vo, subject))
    reader = Reader.of(settings or load_settings(None), [urls] if isinstance(urls, str) else urls)
    queues = reader.listing(
        subject=request.subject, attributes=_ALWAYS_READ | request.sources
    ).queues
    notes = [*request.notes, *(f"passed over a server: {failure}" for failure in reader.failures)]
    return _sorted_out(queues, request, notes)


def _sorted_out(queues: list[PublishedQueue], request: Request, notes: list[str]) -> MatchResult:
    gatekeeper, now = Gatekeeper(queues, request.vo, request.subject), time.time()
    matches, rejections, delayed = [], [], []
    unchecked: Counter[tuple[str, str]] = Counter()
    asks_memory = "farmMaxMemoryMB" in request.sources
    asks_nodes = request.size.nodes or request.size.cpus_per_node
    for published in queues:
        start = earliest_start(published, request.size, int(now))
        row = row_of(published, request.size)
        queue = with_waits_of_job(published, request.size, row, int(now), start)
        offer, admission = _offer(queue), gatekeeper.admission(queue)
        place = (queue.site, queue.jobmanager.id, queue.name, queue.contact)
        reasons = list(_reasons(queue, offer, request, now))
        if start is None and not reasons:
            reasons.append(Reason("reservations", "they never leave its nodes free for that long"))
        if not admission.authorization:
            reasons.append(Reason("authorization", admission.reason))
        if reasons or not admission.authorization:
            rejections.append(Rejection(*place, tuple(reasons)))
            continue
        figures = (queue.free_cpus, queue.estimated_wait_seconds, queue.worst_wait_seconds)
        rank = request.rank.number(offer)
        matches.append(
            Match(*place, rank, *figures, admission.authorization, "job" if row else "queue")
        )
        if start and start > now:
            delayed.append(f"{queue.name} at {queue.site} before {iso_time(start)}")
        if admission.reason:
            unchecked["authorization", admission.reason] += 1
        if asks_memory and not {"farmMaxMemoryMB", "farmNodeMemoryMB"} & offer.keys():
            unchecked["memory", "they publish neither a limit nor the size of their nodes"] += 1
        if asks_nodes and not queue.node_groups:
            unchecked["the size of the nodes", "they do not publish it"] += 1

    matches.sort(key=lambda one: (one.rank is None, -(one.rank or 0), -(one.free_cpus or 0)))
    notes += _notes_on_waits(matches)
    if delayed:
        more = f", and delay it in {len(delayed) - 1} more" if delayed[1:] else ""
        notes.append(f"reservations keep the job from starting in {delayed[0]}{more}")
    for (what, reason), count in unchecked.items():
        notes.append(f"{what} was not checked for {count} of the matches: {reason}")
    if unranked := sum(one.rank is None for one in matches):
        notes.append(f"Rank is not a number for {unranked} of the matches, which come last")
    return MatchResult(tuple(matches), tuple(rejections), tuple(notes))


def _notes_on_waits(matches: list[Match]) -> Iterator[str]:
    sites = [
        one.site
        for one in matches
        if one.waits_of == "queue" and one.estimated_wait_seconds is not None
    ]
    if sites:
        first, *others = dict.fromkeys(sites)
        more = f" and {len(others)} more" if others else ""
        yield (
            f"the waits of {len(sites)} of the matches are the queue's, not this job's: "
            f"no table of waits is published for them at {first}{more}"
        )


def _offer(queue: PublishedQueue) -> Offer:
    described = queue.jobmanager.attributes
    return {
        **{name: described[name] for name in _FROM_JOBMANAGER if name in described},
        **queue.attributes,
        "farmSiteName": [queue.site],
        "farmJobManagerID": [queue.jobmanager.id],
    }


def _reasons(queue: PublishedQueue, offer: Offer, request: Request, now: float) -> Iterator[Reason]:
    if queue.valid_until is None:
        yield Reason("validity", "farmValidUntil is undefined")
    elif queue.valid_until < now:
        moment = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(queue.valid_until))
        yield Reason("validity", f"stale: farmValidUntil passed at {moment}")
    for clause in request.clauses:
        if found := clause.failure(offer):
            if queue.status_info and "farmQueueStatus" in clause.sources:
                found += f" ({queue.status_info})"
            yield Reason(clause.text, found)
    yield from refusals(queue, request.size)
