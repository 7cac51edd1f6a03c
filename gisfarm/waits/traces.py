"""The past jobs of each queue, from a trace or from the site's history."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from gisfarm.config.settings import Settings
from gisfarm.errors import InputError
from gisfarm.history.formats.swf import SwfReader, is_header, parse_job
from gisfarm.history.logfiles import numbered_lines
from gisfarm.history.queries import all_jobs
from gisfarm.history.store import open_history
from gisfarm.waits.replay import PastJob, past_job
from gisfarm.waits.table import class_of

_CANCELLED = 5
_MAX_TITLE_LINES = 100


def queues_of_trace(path: Path) -> list[list[PastJob]]:
    """Read the Standard Workload Format. A queue is a pair of queue and partition numbers."""
    queues: dict[tuple[int, int], list[PastJob]] = defaultdict(list)
    fault, has_jobs = None, False
    for number, line in numbered_lines(path):
        if is_header(line) or line.startswith(("#", "```")) or not line.strip(",;"):
            continue
        try:
            job = parse_job(line)
        except ValueError as error:
            fault = fault or InputError(
                f"{path}:{number}: not the Standard Workload Format: {error}",
                remedy="for another kind of log, run `gisfarm history import` on it, "
                "and then `gisfarm waits score` with no file",
            )
            # A title above the jobs is no fault.
            if has_jobs or number > _MAX_TITLE_LINES or SwfReader.record_mark.search(line[:1000]):
                raise fault from None
            continue
        fault, has_jobs = None, True
        if job.wait >= 0:
            ran = job.processors > 0 and job.run >= 0 and (job.status, job.run) != (_CANCELLED, 0)
            cpus = job.requested_processors if job.requested_processors > 0 else job.processors
            job_class = class_of(cpus, None, max(0, job.requested_seconds))
            past = PastJob(job.submit, job.wait, ran, job_class, max(1, cpus))
            queues[job.queue, job.partition].append(past)
    if fault:
        raise fault
    return list(queues.values())


def queues_of_history(settings: Settings) -> list[list[PastJob]]:
    queues: dict[tuple[str, str | None], list[PastJob]] = defaultdict(list)
    with open_history(settings) as history:
        for record in all_jobs(history):
            if job := past_job(record):
                queues[record.cluster, record.queue].append(job)
    return list(queues.values())
