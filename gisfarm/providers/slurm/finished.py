"""Finished jobs: squeue shows them for some minutes, and sacct for as long as it is asked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest

from gisfarm.model import FinishedJob, Job, Outcome
from gisfarm.providers.slurm import commands
from gisfarm.providers.slurm.values import (
    OUTCOMES,
    OUTCOMES_OF_RUNS,
    gpus_in_resources,
    is_measured,
    parse_count,
    parse_duration,
    parse_exit_code,
    parse_hosts,
    parse_instant,
    parse_job_ids,
    parse_megabytes,
    parse_names,
    parse_resident_mb,
    parse_resources,
    parse_text,
)
from gisfarm.runner import Command

# sacct's names for what squeue prints.
_SAME_FIELDS = {
    "JobID": "JobArrayID",
    "User": "UserName",
    "Group": "GroupID",
    "JobName": "Name",
    "Submit": "SubmitTime",
    "Start": "StartTime",
    "End": "EndTime",
    "Timelimit": "TimeLimit",
    "ExitCode": "exit_code",
}

Row = Mapping[str, str]


def finished_in_squeue(row: Row) -> list[FinishedJob]:
    if row["State"] not in OUTCOMES:
        return []
    resources = row["tres-alloc"]
    outcome, wall_seconds = OUTCOMES[row["State"]], parse_duration(row["TimeUsed"])
    return _finished(row, outcome, parse_count(row["NumCPUs"]), wall_seconds, resources, resources)


def read_accounting(command: Command, token: str, since: int) -> list[FinishedJob]:
    runs: list[tuple[Row, list[int]]] = []
    for row in _rows(command, token):
        job_id, is_step, _ = row["JobID"].partition(".")
        if not is_step:
            runs.append((row, []))
        elif runs and runs[-1][0]["JobID"] == job_id:
            runs[-1][1].append(parse_resident_mb(row["MaxRSS"]) or 0)
    return [
        finished._replace(
            cpu_seconds=parse_duration(row["TotalCPU"]) if is_measured(row["TotalCPU"]) else None,
            used_memory_mb=max(steps_mb, default=0) or None,
        )
        for row, steps_mb in runs
        if (parse_instant(row["End"]) or 0) >= since
        for finished in _finished_in_sacct(row)
    ]


def merge(in_squeue: Iterable[FinishedJob], in_sacct: Iterable[FinishedJob]) -> list[FinishedJob]:
    """Each run once. squeue's account of it agrees with the unfinished job; sacct adds its use."""
    runs = {(run.job.local_id, run.job.submit_time): run for run in in_sacct}
    for run in in_squeue:
        key = (run.job.local_id, run.job.submit_time)
        if accounted := runs.get(key):
            run = run._replace(
                cpu_seconds=accounted.cpu_seconds,
                used_memory_mb=accounted.used_memory_mb,
                requested_memory_mb=accounted.requested_memory_mb or run.requested_memory_mb,
            )
        runs[key] = run
    # sacct may give the bare id of an array that was cancelled just after its submission.
    for local_id, submit_time in list(runs):
        array, is_task, _ = local_id.partition("_")
        if is_task:
            runs.pop((array, submit_time), None)
    return list(runs.values())


def _rows(command: Command, token: str) -> Iterator[Row]:
    """sacct ends each field, the last one too, with the separator, so fields are counted off."""
    fields = commands.records(command, commands.separator(token))
    for cells in zip_longest(*[fields] * len(commands.SACCT_FIELDS)):
        if cells[-1] is None or not cells[0].lstrip("\n")[:1].isdecimal():
            raise commands.unreadable(command, cells[0])
        yield dict(zip(commands.SACCT_FIELDS, cells), JobID=cells[0].lstrip("\n"))


def _finished_in_sacct(row: Row) -> list[FinishedJob]:
    # As in `CANCELLED by 1001`.
    outcome = OUTCOMES_OF_RUNS.get(row["State"].partition(" ")[0])
    if outcome is None:
        return []
    return _finished(
        {_SAME_FIELDS.get(name, name): value for name, value in row.items()},
        outcome,
        parse_count(row["NCPUS"]) or parse_count(row["ReqCPUS"]),
        parse_count(row["ElapsedRaw"]),
        row["ReqTRES"],
        row["AllocTRES"],
    )


def _finished(
    row: Row, outcome: Outcome, cpus: int | None, wall: int | None, requested: str, allocated: str
) -> list[FinishedJob]:
    """One for each task, since tasks that end before they start share a row."""
    hosts = parse_hosts(row["NodeList"])
    # Slurm gives a job that never ran its end as its start. Having no hosts tells it apart.
    job = Job(
        local_id="",
        state="unknown",
        queues=parse_names(row["Partition"]),
        user=parse_text(row["UserName"]),
        group=parse_text(row["GroupID"]),
        account=parse_text(row["Account"]),
        name=row["Name"] or None,
        cpus=cpus,
        submit_time=parse_instant(row["SubmitTime"]),
        start_time=parse_instant(row["StartTime"]) if hosts else None,
        wall_seconds=wall if hosts else None,
        time_limit_seconds=parse_duration(row["TimeLimit"]),
        hosts=hosts,
        gpus=gpus_in_resources(allocated),
    )
    exit_code = parse_exit_code(row["exit_code"]) if hosts else None
    details = (
        outcome,
        parse_instant(row["EndTime"]),
        # Slurm has 0 also where it ended the job itself and never learnt the code.
        exit_code if exit_code or outcome == "completed" else None,
        None,
        parse_megabytes(parse_resources(requested).get("mem", "")),
        None,
        job.gpus,
    )
    job_ids = parse_job_ids(row["JobArrayID"])
    return [FinishedJob(Job(job_id, *job[1:]), *details) for job_id in job_ids]
