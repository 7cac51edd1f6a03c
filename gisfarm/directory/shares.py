"""Who uses the farms in a directory now."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gisfarm.directory.records import PublishedJob, PublishedJobManager, Row
from gisfarm.model.shares import Share, shares_of
from gisfarm.model.usage import in_service


def share_keys(by: str) -> list[str]:
    return ["site", by, *Share._fields[1:], "cpu_share", "gpu_share"]


def share_rows(
    jobs: Iterable[PublishedJob], jobmanagers: Sequence[PublishedJobManager], by: str
) -> list[Row]:
    """A row for each site and `vo` or `user`, the largest first. Shares are of the whole site."""
    by_site = defaultdict(list)
    for job in jobs:
        by_site[job.site].append(job)
    rows = []
    for site in sorted(by_site):
        shares = shares_of(by_site[site], by)
        own = [one for one in jobmanagers if one.site == site]
        cpus = in_service(
            sum(one.total_cpus or 0 for one in own),
            sum(one.cpus or 0 for one in shares),
            sum(one.free_cpus or 0 for one in own),
        )
        gpus = in_service(
            sum(one.total_gpus or 0 for one in own),
            sum(one.gpus for one in shares),
            sum(one.free_gpus or 0 for one in own),
        )
        is_known = bool(own) and all(one.total_cpus is not None for one in own)
        for share in shares:
            fractions = (
                round(part / whole, 4) if is_known and whole and part is not None else None
                for part, whole in ((share.cpus, cpus), (share.gpus, gpus))
            )
            rows.append(dict(zip(share_keys(by), (site, *share, *fractions))))
    return sorted(rows, key=lambda row: -(row["cpus"] or 0))


def unlisted_jobs(jobs: Iterable[PublishedJob], jobmanagers: Sequence[PublishedJobManager]) -> int:
    """Those that jobmanagers count, of which the directory lists none, as an index may."""
    listed = {job[:2] for job in jobs}
    return sum(one.total_jobs or 0 for one in jobmanagers if one[:2] not in listed)
