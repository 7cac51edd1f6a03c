"""What /metrics answers. It answers also when the directory does not, since that is the news."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter

from gisfarm.directory.reader import Listing, PublishedJob, PublishedJobManager, PublishedQueue
from gisfarm.directory.reservations import PublishedReservation, read_reservations
from gisfarm.errors import DirectoryError
from gisfarm.metrics import (
    Maintenance,
    Sample,
    Usage,
    history_samples,
    jobmanager_samples,
    maintenance_samples,
    queue_samples,
    share_samples,
)
from gisfarm.model.waits import DayScore
from gisfarm.monitor.receiver import Receiver
from gisfarm.web.sources import Sources


def scrape(sources: Sources) -> Iterator[Sample]:
    try:
        reader = sources.reader()
        listing = reader.listing()
        reservations = read_reservations(reader, personal=False)
        jobs = sources.catalog.jobs(reader, listing.jobmanagers).jobs
    except DirectoryError:
        yield Sample("directory_up", 0)
    else:
        yield Sample("directory_up", 1)
        yield from _farm_samples(listing)
        yield from _maintenance_samples(reservations)
        yield from _share_samples(listing, jobs)
    yield from history_samples(sources.settings)
    if sources.receiver:
        yield from _receiver_samples(sources.receiver)


def _farm_samples(listing: Listing) -> Iterator[Sample]:
    for one in listing.jobmanagers:
        usage = Usage() if one.is_expired else _usage(one)
        labels = {"site": one.site, "jobmanager": one.id}
        yield from jobmanager_samples(labels, one.health, one.collected_at, one.valid_until, usage)
    for queue in listing.queues:
        yield from queue_samples(
            {"site": queue.site, "jobmanager": queue.jobmanager.id, "queue": queue.name},
            queue.status,
            _usage(queue),
            queue.estimated_wait_seconds,
            queue.worst_wait_seconds,
            filter(None, map(DayScore.parse, queue.wait_scores)),
        )


def _share_samples(listing: Listing, jobs: Sequence[PublishedJob]) -> Iterator[Sample]:
    """The jobs have owners only where those may be shown."""
    current = {one[:2] for one in listing.jobmanagers if not one.is_expired}
    for place, group in itertools.groupby(jobs, itemgetter(0, 1)):
        if place in current:
            labels, own = {"site": place[0], "jobmanager": place[1]}, list(group)
            yield from share_samples(labels, own, "vo")
            yield from share_samples(labels, [job for job in own if job.user], "user")


def _maintenance_samples(reservations: list[PublishedReservation]) -> Iterator[Sample]:
    coming = defaultdict(list)
    for one in reservations:
        if one.is_maintenance:
            own = Maintenance(one.start, one.end, one.cpus, bool(one.whole_farm))
            coming[one.site, one.jobmanager].append(own)
    for (site, jobmanager), planned in coming.items():
        yield from maintenance_samples({"site": site, "jobmanager": jobmanager}, planned)


def _usage(record: PublishedJobManager | PublishedQueue) -> Usage:
    return Usage(**{key: value for key, value in record._asdict().items() if key in Usage._fields})


def _receiver_samples(receiver: Receiver) -> Iterator[Sample]:
    counters = receiver.counters
    yield Sample("receiver_up", receiver.is_running)
    yield Sample("receiver_lost_datagrams", counters.lost)
    yield Sample("receiver_refused_values_total", counters.refused_values)
    yield Sample("receiver_evicted_jobs_total", counters.evicted_jobs)
    for outcome, count in {"stored": counters.stored, **counters.dropped}.items():
        yield Sample("receiver_datagrams_total", count, {"outcome": outcome})
