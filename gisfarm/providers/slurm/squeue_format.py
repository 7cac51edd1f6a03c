"""The layout of squeue's output, chosen to be safe from job names and quick to take apart.

Plain fields end in `|`, and free text in a separator with the run's token. What jobs tend to have
in common stands together, so that it can be looked up as one string.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gisfarm.errors import CollectionError
from gisfarm.providers.slurm.commands import answer, separator
from gisfarm.runner import Runner

OWN_FIELDS = (
    *("JobArrayID", "SubmitTime", "StartTime", "TimeUsed", "NodeList"),
    *("EndTime", "exit_code", "tres-alloc"),
)
# GroupID, because squeue looks GroupName up afresh for every job, which doubles its time.
SHARED_FIELDS = ("State", "GroupID", "NumCPUs", "TimeLimit")
SHARED_TEXT_FIELDS = ("Partition", "UserName", "Account", "Reason")
_PLAIN_FIELDS = (*OWN_FIELDS, *SHARED_FIELDS)
_FIELDS = (*_PLAIN_FIELDS, *SHARED_TEXT_FIELDS, "Name")

# Of the listings that only some farms need.
RESERVATION_FIELDS = ("NodeList", "NumCPUs", "Reservation")
GPU_FIELDS = (
    "JobArrayID",
    "NumNodes",
    "NumTasks",
    "tres-per-job",
    "tres-per-node",
    "tres-per-task",
)


def terminator(token: str) -> str:
    return f"|{token}.\n"


def command(token: str, arrays: Sequence[str] | None = None) -> tuple[str, ...]:
    """All jobs and array tasks, finished ones too, without the costly default sort.

    With `arrays`, only those jobs (or all, if there are none), and ranges of tasks stay ranges.
    """
    fields = ",".join(f"{field}:{end}" for field, end in zip(_FIELDS, _ends(token))).rstrip()
    which = ["-ahr"] if arrays is None else ["-ah", *[f"--jobs={','.join(arrays)}"] * bool(arrays)]
    return ("squeue", *which, "--local", "--states=all", "--sort=i", f"--Format={fields}")


def rows(runner: Runner, fields: Sequence[str], *options: str) -> Iterator[dict[str, str]]:
    """A further listing of jobs; none if a recording lacks it."""
    between, end = separator(runner.token), terminator(runner.token)
    layout = f":{between},".join(fields) + f":{end.rstrip()}"
    argv = ("squeue", "-ahr", "--local", "--sort=i", *options, f"--Format={layout}")
    for record in answer(runner, argv, end) or ():
        if len(values := record.split(between)) != len(fields):
            raise CollectionError("`squeue` printed output in an unknown shape")
        yield dict(zip(fields, values))


def parse(record: str, token: str) -> dict[str, str]:
    """The fields of a record without its terminator. Raises ValueError."""
    *plain, texts = record.split("|", len(_PLAIN_FIELDS))
    values = [*plain, *texts.split(separator(token))]
    if len(values) != len(_FIELDS):
        raise ValueError("not a record of squeue")
    return dict(zip(_FIELDS, values))


def render(row: Mapping[str, str], token: str) -> str:
    """The record that squeue prints for these fields."""
    return "".join(row[field] + end for field, end in zip(_FIELDS, _ends(token)))


def _ends(token: str) -> list[str]:
    plain, texts = ["|"] * len(_PLAIN_FIELDS), [separator(token)] * len(SHARED_TEXT_FIELDS)
    return [*plain, *texts, terminator(token)]
