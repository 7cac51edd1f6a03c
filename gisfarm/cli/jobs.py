"""gisfarm jobs: the jobs in a directory, and why they are pending."""

from __future__ import annotations

import argparse
import gc
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Optional

from gisfarm.attributes import JOB
from gisfarm.cli import _listing, warn
from gisfarm.cli._arguments import add_filter
from gisfarm.cli._progress import progress
from gisfarm.config import load_settings
from gisfarm.directory.reader import JobFilter, PublishedJob, PublishedJobManager, Reader
from gisfarm.directory.records import start_as_of
from gisfarm.errors import EXIT_OK
from gisfarm.formats import duration, has_unicode, natural_order
from gisfarm.job_ids import TypedId
from gisfarm.model import JOB_STATES
from gisfarm.tables import print_table, write_json

_PENDING = ("idle", "held")
_REASONS_UNDER_LIST = 10
_NUMERIC_COLUMNS = ("CPUS", "GPUS", "TIME")
# These may be cut short on a narrow terminal.
_TEXT_COLUMNS = ("USER", "NAME", "WHERE/WHY")
_LONGEST_NAME = 60


class _Reason(NamedTuple):
    jobs: int
    state: str
    reason: Optional[str]
    longest_wait_seconds: Optional[int]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _listing.add_arguments(parser)
    add_filter(parser, "--queue", metavar="NAME", help="only these queues")
    add_filter(parser, "--state", choices=JOB_STATES, help="only jobs in such a state")
    add_filter(parser, "--vo", metavar="NAME", help="only the jobs of these VOs")
    # Subjects and ids may hold commas themselves.
    for flag, help in (
        ("--user", "only the jobs of this account or certificate subject; may be repeated"),
        ("--id", "only this local or grid id, or array such as 23 or 23_[1-5]; may be repeated"),
    ):
        parser.add_argument(flag, action="append", default=[], help=help)
    parser.add_argument("--name", metavar="TEXT", help="only jobs whose name holds this text")
    parser.add_argument("--gpus", action="store_true", help="only jobs that hold or ask for GPUs")
    parser.add_argument(
        "--summary", action="store_true", help="list no jobs, only why they are pending"
    )


def run(args: argparse.Namespace) -> int:
    # The collector would scan 100,000 jobs again and again, and free nothing.
    gc.disable()
    reader = Reader.of(load_settings(args.config), args.ldap)
    where = JobFilter(args.site, args.queue, args.state, args.user, args.id, args.name)
    where = where._replace(with_gpus=args.gpus, vos=args.vo)
    with progress() as report:
        report("Reading jobs", 0, None)
        jobs = _jobs(reader, where)
        jobmanagers = reader.jobmanagers(args.site)
    _listing.warn_of_failures(reader)
    jobs.sort(key=lambda job: (job.site, job.jobmanager_id, natural_order(job.local_id)))
    if args.summary and args.json:
        write_json(map(_Reason._asdict, _reasons(jobs)), sys.stdout)
    elif args.summary and args.csv:
        _listing.print_csv(_Reason._fields, _reasons(jobs))
    elif not args.summary and (args.json or args.csv or args.columns):
        _listing.print_records(JOB, jobs, args)
    elif jobmanagers:
        if jobs and not args.summary:
            columns = _columns(jobs)
            rows = zip(*columns.values())
            print_table(list(columns), rows, numeric=_NUMERIC_COLUMNS, may_cut=_TEXT_COLUMNS)
            print()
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


def _jobs(reader: Reader, where: JobFilter) -> list[PublishedJob]:
    """With those that an id names in a shorter form."""
    jobs, typed = reader.jobs(where), list(map(TypedId, where.ids))
    if prefixes := [prefix for one in typed for prefix in one.prefixes]:
        alike = reader.jobs(where._replace(ids=(), id_prefixes=prefixes))
        jobs += [job for job in alike if any(one.names(job.local_id) for one in typed)]
        return list({job[:3]: job for job in jobs}.values())
    return jobs


def _warn_if_only_counted(jobmanagers: Sequence[PublishedJobManager], listed: set[str]) -> None:
    """`listed` are the sites of which there are jobs."""
    if counted := sum(one.total_jobs or 0 for one in jobmanagers if one.site not in listed):
        warn(
            f"the queues count {counted} jobs that this directory does not list; "
            "an index follows a site's jobs only with 'jobs: true'"
        )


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
    states = Counter(job.state for job in jobs)
    counts = ", ".join(f"{states[state]} {state}" for state in JOB_STATES if states[state])
    oldest = min(jobmanagers, key=lambda one: one.collected_at or 0)
    total = f"{len(jobs)} job{'s' * (len(jobs) > 1)} ({counts})" if jobs else "No jobs"
    print(f"{total}; {'the oldest data ' * (len(jobmanagers) > 1)}{_listing.age_of(oldest)}")
    if reasons := _reasons(jobs):
        print()
        print_table(
            ("JOBS", "STATE", "LONGEST WAIT", "WHY PENDING"),
            [(r.jobs, r.state, duration(r.longest_wait_seconds), r.reason) for r in reasons[:most]],
            numeric=("JOBS", "LONGEST WAIT"),
            may_cut=("WHY PENDING",),
        )
        if most and reasons[most:]:
            print(f"{len(reasons) - most} more reasons: see --summary")


def _columns(jobs: Sequence[PublishedJob]) -> dict[str, list[object]]:
    """TIME is how long a job has run, or has waited. Columns that tell nothing are left out."""
    now = time.time()
    columns: dict[str, list[object]] = {
        "SITE": [job.site for job in jobs],
        "ID": [job.local_id for job in jobs],
        "QUEUE": [job.queues[0] + "+" * (len(job.queues) > 1) for job in jobs],
        "USER": [job.user for job in jobs],
        "STATE": [job.state for job in jobs],
        "CPUS": [job.cpus for job in jobs],
        "GPUS": [job.gpus for job in jobs],
        "TIME": [
            duration(
                now - job.submit_time
                if job.state in _PENDING and job.submit_time
                else job.wall_seconds
            )
            for job in jobs
        ],
        "STARTS IN": [_start(job, int(now)) for job in jobs],
        "NAME": [_short(job.name) for job in jobs],
        "WHERE/WHY": [
            job.pending_detail or job.pending_reason or _nodes(job.hosts) or None for job in jobs
        ],
    }
    if jobs[0].site == jobs[-1].site:
        del columns["SITE"]
    for title in ("USER", "GPUS", "STARTS IN", "NAME"):
        if set(columns[title]) == {None}:
            del columns[title]
    return columns


def _start(job: PublishedJob, now: int) -> str | None:
    """Such as `2h-5h plan`: the likely and the worst wait from now, and who says so."""
    if not (start := start_as_of(job, now)):
        return None
    waits = (duration(max(60, round((moment - now) / 60) * 60)) for moment in start[:2])
    return f"{'-'.join(dict.fromkeys(waits))} {'plan' if start.source == 'plan' else 'est.'}"


def _nodes(hosts: Sequence[str]) -> str:
    return f"{hosts[0]} +{len(hosts) - 1}" if len(hosts) > 2 else ",".join(hosts)


def _short(name: str | None) -> str | None:
    if name is None or len(name) <= _LONGEST_NAME:
        return name
    return name[: _LONGEST_NAME - 1] + ("…" if has_unicode() else "~")
