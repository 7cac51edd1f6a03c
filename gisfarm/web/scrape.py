"""What /metrics answers. It answers also when the directory does not, since that is the news."""

from __future__ import annotations

from collections.abc import Iterator

from gisfarm.directory.reader import Listing, PublishedJobManager, PublishedQueue
from gisfarm.errors import DirectoryError
from gisfarm.metrics import Sample, Usage, jobmanager_samples, queue_samples
from gisfarm.monitor.receiver import Receiver
from gisfarm.web.sources import Sources


def scrape(sources: Sources) -> Iterator[Sample]:
    try:
        listing = sources.reader().listing()
    except DirectoryError:
        yield Sample("directory_up", 0)
    else:
        yield Sample("directory_up", 1)
        yield from _farm_samples(listing)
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
        )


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
