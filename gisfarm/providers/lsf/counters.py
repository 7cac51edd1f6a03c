"""What the queues' counters say of a listing. They count slots, and a busy farm moves them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gisfarm.providers.lsf.listing import Listing


class Counted(NamedTuple):
    """What the counters showed both before the listing and after it."""

    slots: int
    busy_queues: frozenset[str]

    @classmethod
    def between(cls, before: Mapping[str, int], after: Mapping[str, int]) -> Counted:
        busy = (name for name, slots in after.items() if min(slots, before[name]) > 0)
        return cls(min(sum(before.values()), sum(after.values())), frozenset(busy))


def lacks_a_queue(listing: Listing, counted: Counted) -> bool:
    """Whether a busy queue has no job in the listing, and a quarter of all slots is missing."""
    if listing.unreadable or 4 * listing.slots > 3 * counted.slots:
        return False
    return not counted.busy_queues <= {job.queues[0] for job in listing.jobs.values()}


def looks_hidden(listing: Listing, counted: Counted) -> bool:
    """Whether the queues hold far more than the jobs of the one user who is listed."""
    if not listing.unreadable and 2 * listing.slots < counted.slots:
        return len({job.user for job in listing.jobs.values()}) <= 1
    return False
