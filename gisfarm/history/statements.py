"""Turns all that sources state about one local id into runs.

The result depends on the set of statements alone, so neither order nor repetition can change it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection

from gisfarm.history.record import SOURCES, JobRecord
from gisfarm.model.lifecycle import is_same_instant

# Events count too, since `publish` emits them from what it sees.
_SEEN_LIVE = ("batch", "vanished", "events")
_VAGUE = ("unknown", "failed", "completed")
# Two sources may differ by this much on when one run started.
_START_TOLERANCE_SECONDS = 60
_UNKNOWN = JobRecord("", "", "batch")


def group_by_run(statements: Collection[JobRecord]) -> list[list[JobRecord]]:
    """Part the statements about one id by submit time and attempt, the most trusted first."""
    exact_times = {one.submit_time for one in statements if one.source not in _SEEN_LIVE}
    submitted: dict[int, list[JobRecord]] = defaultdict(list)
    for one in statements:
        if one.submit_time is not None:
            submitted[_exact_submit_time(one, one.submit_time, exact_times)].append(one)

    spans = [(submit, max(one.latest_time for one in job)) for submit, job in submitted.items()]
    unplaced: dict[int, list[JobRecord]] = defaultdict(list)
    for one in statements:
        if one.submit_time is None:
            # An id names one job for as long as that job is in the batch system.
            moment = one.start_time or one.latest_time
            around = [submit for submit, end in spans if submit <= moment <= end]
            (submitted[max(around)] if around else unplaced[moment]).append(one)
    jobs = (*submitted.values(), *unplaced.values())
    return [run for job in jobs for run in _attempts(sorted(job, key=_precedence))]


def _attempts(job: list[JobRecord]) -> list[list[JobRecord]]:
    """The runs of a job that kept its submit time when it was requeued."""
    started = sorted((one for one in job if one.start_time), key=lambda one: one.start_time or 0)
    if len(job) == 1 or not started:
        return [job]
    starts, latest = [started[0].start_time or 0], started[:1]
    for one in started[1:]:
        if any(_was_over_before(earlier, one) for earlier in latest):
            starts.append(one.start_time or 0)
            latest = []
        latest.append(one)
    # A job that was requeued and then withdrawn has an end after its last run's, and no start.
    is_cut_short = all(one.source == "vanished" for one in latest)
    last_end = max(one.latest_time for one in latest)
    runs: dict[int | None, list[JobRecord]] = defaultdict(list)
    for one in job:
        if start := one.start_time:
            runs[min((abs(time - start), time) for time in starts)[1]].append(one)
        else:
            runs[None if is_cut_short and (one.end_time or 0) > last_end else starts[-1]].append(
                one
            )
    return [runs[start] for start in (*starts, None) if start in runs]


def _was_over_before(earlier: JobRecord, later: JobRecord) -> bool:
    first, second = earlier.start_time or 0, later.start_time or 0
    sources = {earlier.source, later.source}
    is_one_witness = len(sources) == 1 or sources == {"batch", "vanished"}
    # The times of events are local, and may have been read in the wrong zone.
    if not is_one_witness and ("events" in sources or second - first <= _START_TOLERANCE_SECONDS):
        return False
    lasted = earlier.wall_seconds if earlier.source == "vanished" else earlier.run_seconds
    end = first + (lasted or 0)
    return not is_same_instant(first, second) and (end <= second or is_same_instant(end, second))


def merge(statements: list[JobRecord]) -> JobRecord:
    """Take each field from the first statement that knows it."""
    if len(statements) == 1:
        return statements[0]
    source = statements[0].source
    # An export of a vanished job that is imported again only repeats the guess at its end.
    guesses = {None, *(one.end_time for one in statements if one.source == "vanished")}
    if witnesses := [one for one in statements if one.end_time not in guesses]:
        source = witnesses[0].source
        statements = [
            one._replace(end_time=None, wall_seconds=None) if one.source == "vanished" else one
            for one in statements
        ]
    fields = (
        next((value for value in values if value != unknown), unknown)
        for unknown, values in zip(_UNKNOWN, zip(*statements))
    )
    job = JobRecord._make(fields)._replace(source=source)
    if job.outcome == "failed":
        # A log may hold only the exit status of a job whose cause of death was seen live.
        causes = (one.outcome for one in statements if one.source == "batch")
        return job._replace(outcome=next((one for one in causes if one not in _VAGUE), "failed"))
    return job


def _exact_submit_time(one: JobRecord, stated: int, exact_times: set[int | None]) -> int:
    """Some batch systems list jobs to the minute, but account for them to the second."""
    if one.source not in _SEEN_LIVE or stated % 60:
        return stated
    return next((time for time in range(stated, stated + 60) if time in exact_times), stated)


def _precedence(one: JobRecord) -> tuple[int, int, int, float, str]:
    """Within a source: the last start, the longest, the first notice of its end, then any order."""
    return (
        SOURCES.index(one.source),
        -(one.start_time or 0),
        -(one.wall_seconds or 0),
        one.end_time or math.inf,
        repr(one),
    )
