"""gisfarm jobs: the jobs in a directory, and why they are pending."""

from __future__ import annotations

import argparse
import gc
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Optional

from rich.cells import cell_len, set_cell_size

from gisfarm.cli import _listing
from gisfarm.cli._listing import UNKNOWN, duration, instant, natural_order, number, shown
from gisfarm.config.loading import load_settings
from gisfarm.errors import EXIT_OK
from gisfarm.model import JOB_STATES

if TYPE_CHECKING:
    from gisfarm.directory.reader import PublishedJob, PublishedJobManager

FIELDS = (
    *("site", "jobmanager", "id", "state", "queue", "queues", "user", "name", "cpus"),
    *("pending_reason", "submit_time", "start_time", "wall_seconds", "hosts"),
    *("grid_job_id", "grid_user"),
)

_PENDING = ("idle", "held")
_REASONS_UNDER_LIST = 10
_NUMERIC_COLUMNS = ("CPUS", "TIME")
# These may be cut short on a narrow terminal, but to no less than this.
_TEXT_COLUMNS = ("USER", "NAME", "WHERE/WHY")
_LEAST_TEXT_WIDTH = 9
_MOST_NAME_WIDTH = 60


class _Reason(NamedTuple):
    jobs: int
    state: str
    reason: Optional[str]
    longest_wait_seconds: Optional[int]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _listing.add_reading_arguments(parser)
    _listing.add_filter(parser, "--state", choices=JOB_STATES, help="only jobs in such a state")
    # Subjects and ids may hold commas themselves.
    for flag, help in (
        ("--user", "only the jobs of this account or certificate subject; may be repeated"),
        ("--id", "only the job with this local or grid id; may be repeated"),
    ):
        parser.add_argument(flag, action="append", default=[], help=help)
    parser.add_argument("--name", metavar="TEXT", help="only jobs whose name holds this text")
    parser.add_argument(
        "--summary", action="store_true", help="list no jobs, only why they are pending"
    )


def run(args: argparse.Namespace) -> int:
    from gisfarm.cli._progress import progress
    from gisfarm.directory.reader import JobFilter, Reader

    # The collector would scan 100,000 jobs again and again, and free nothing.
    gc.disable()
    reader = Reader.of(load_settings(args.config), args.ldap)
    where = JobFilter(args.site, args.queue, args.state, args.user, args.id, args.name)
    with progress() as report:
        report("Reading jobs", 0, None)
        jobs = reader.jobs(where)
        jobmanagers = reader.jobmanagers(args.site)
    _listing.warn_of_failures(reader)
    jobs.sort(key=lambda job: (job.site, job.jobmanager_id, natural_order(job.local_id)))
    rows = map(_Reason._asdict, _reasons(jobs)) if args.summary else map(_row, jobs)
    if args.json:
        _listing.print_json(rows)
    elif args.csv:
        _listing.print_csv(_Reason._fields if args.summary else FIELDS, rows)
    elif jobmanagers:
        if jobs and not args.summary:
            print(*_lines(jobs), "", sep="\n")
        _print_summary(jobs, jobmanagers, None if args.summary else _REASONS_UNDER_LIST)
    _listing.warn_of_health(jobmanagers)
    if not jobmanagers:
        _listing.warn_of_emptiness(reader, args.site)
    elif args.queue and not jobs:
        _listing.warn_of_unknown_queues(args.queue, reader.listing(args.site).queues)
    if not any(where._replace(site=None)):
        _warn_if_only_counted(jobmanagers, {job.site for job in jobs})
    elif not jobs and not reader.jobs(JobFilter(args.site), limit=1):
        _warn_if_only_counted(jobmanagers, set())
    return EXIT_OK


def _warn_if_only_counted(jobmanagers: Sequence[PublishedJobManager], listed: set[str]) -> None:
    """`listed` are the sites of which there are jobs."""
    if counted := sum(one.total_jobs or 0 for one in jobmanagers if one.site not in listed):
        _listing.warn(
            f"the queues count {counted} jobs that this directory does not list; "
            "an index follows a site's jobs only with 'jobs: true'"
        )


def _row(job: PublishedJob) -> _listing.Row:
    values = (
        *(job.site, job.jobmanager_id, job.local_id, job.state, job.queues[0], job.queues),
        *(job.user, job.name, job.cpus, job.pending_reason),
        *(instant(job.submit_time), instant(job.start_time), job.wall_seconds, job.hosts),
        *(job.grid_job_id, job.grid_user),
    )
    return dict(zip(FIELDS, values))


def _reasons(jobs: Sequence[PublishedJob]) -> list[_Reason]:
    """Pending jobs by state and reason, the commonest first."""
    groups: dict[tuple[str, str | None], list[int | None]] = {}
    for job in jobs:
        if job.state in _PENDING:
            groups.setdefault((job.state, job.pending_reason), []).append(job.submit_time)
    rows = []
    for (state, reason), times in sorted(groups.items(), key=lambda group: -len(group[1])):
        oldest = min(filter(None, times), default=None)
        wait = None if oldest is None else max(0, int(time.time()) - oldest)
        rows.append(_Reason(len(times), state, reason, wait))
    return rows


def _print_summary(
    jobs: Sequence[PublishedJob], jobmanagers: Sequence[PublishedJobManager], most: int | None
) -> None:
    console = _listing.new_console()
    states = Counter(job.state for job in jobs)
    counts = ", ".join(f"{states[state]} {state}" for state in JOB_STATES if states[state])
    oldest = min(jobmanagers, key=lambda one: one.collected_at or 0)
    total = f"{len(jobs)} job{'s' * (len(jobs) > 1)} ({counts})" if jobs else "No jobs"
    console.print(
        f"{total}; {'the oldest data ' * (len(jobmanagers) > 1)}{_listing.age_of(oldest)}"
    )
    if reasons := _reasons(jobs):
        table = _listing.new_table(
            ("JOBS", "STATE", "LONGEST WAIT", "WHY PENDING"), numeric=("JOBS", "LONGEST WAIT")
        )
        for row in reasons[:most]:
            table.add_row(
                str(row.jobs), row.state, duration(row.longest_wait_seconds), shown(row.reason)
            )
        console.print("", table, sep="\n")
        if most and reasons[most:]:
            console.print(f"{len(reasons) - most} more reasons: see --summary")


def _lines(jobs: Sequence[PublishedJob]) -> Iterator[str]:
    """The list, laid out here because a rich table takes a minute for 100,000 rows."""
    columns = {name: [name, *cells] for name, cells in _columns(jobs).items()}
    widths = {name: max(map(_width, set(cells))) for name, cells in columns.items()}
    if "NAME" in widths:
        widths["NAME"] = min(widths["NAME"], _MOST_NAME_WIDTH)
    room = _listing.new_console().width
    gap = 2 if sum(widths.values()) + 2 * len(widths) <= room else 1
    texts = [name for name in _TEXT_COLUMNS if name in widths]
    for _ in range(sum(widths.values()) + gap * (len(widths) - 1) - room):
        widest = max(texts, key=widths.__getitem__)
        widths[widest] -= widths[widest] > _LEAST_TEXT_WIDTH
    for name, cells in columns.items():
        fitted = {
            cell: _fitted(cell, widths[name], name in _NUMERIC_COLUMNS) for cell in set(cells)
        }
        cells[:] = map(fitted.__getitem__, cells)
    return ((" " * gap).join(row).rstrip() for row in zip(*columns.values()))


def _columns(jobs: Sequence[PublishedJob]) -> dict[str, list[str]]:
    """TIME is how long a job has run, or has waited. Columns that tell nothing are left out."""
    now = time.time()
    columns = {
        "SITE": [shown(job.site) for job in jobs],
        "ID": [shown(job.local_id) for job in jobs],
        "QUEUE": [shown(job.queues[0]) + "+" * (len(job.queues) > 1) for job in jobs],
        "USER": [shown(job.user) for job in jobs],
        "STATE": [shown(job.state) for job in jobs],
        "CPUS": [number(job.cpus) for job in jobs],
        "TIME": [
            duration(
                now - job.submit_time
                if job.state in _PENDING and job.submit_time
                else job.wall_seconds
            )
            for job in jobs
        ],
        "NAME": [shown(job.name) for job in jobs],
        "WHERE/WHY": [shown(job.pending_reason or _nodes(job.hosts)) for job in jobs],
    }
    if jobs[0].site == jobs[-1].site:
        del columns["SITE"]
    for personal in ("USER", "NAME"):
        if set(columns[personal]) == {UNKNOWN}:
            del columns[personal]
    return columns


def _nodes(hosts: Sequence[str]) -> str:
    return f"{hosts[0]} +{len(hosts) - 1}" if len(hosts) > 2 else ",".join(hosts)


def _width(cell: str) -> int:
    return len(cell) if cell.isascii() else cell_len(cell)


def _fitted(cell: str, width: int, is_number: bool) -> str:
    spare = width - _width(cell)
    if spare < 0:
        return set_cell_size(cell, width - 1) + ("…" if _listing.has_unicode() else "~")
    return " " * spare + cell if is_number else cell + " " * spare
