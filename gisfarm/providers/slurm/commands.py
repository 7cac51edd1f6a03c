"""The commands that are run, and how their answers are judged."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gisfarm.errors import CollectionError
from gisfarm.runner import Command, Runner
from gisfarm.runner.base import CUT_OFF
from gisfarm.runner.replay import NOT_RECORDED_EXIT_CODE

# TZ spares squeue a look at /etc/localtime for each time that it prints.
_ENVIRONMENT = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC0"}

PING = ("scontrol", "ping")
CONFIG = ("scontrol", "show", "config")
PARTITIONS = ("scontrol", "-ao", "show", "partition")
NODES = ("scontrol", "-aod", "show", "node")
FUTURE_NODES = ("scontrol", "-aod", "--future", "show", "node")
RESERVATIONS = ("scontrol", "-o", "show", "reservation")
WHO_AM_I = ("id", "-un")
SLURMDBD_CONFIG = ("sacctmgr", "show", "config")
_SHOW = ("sacctmgr", "-nP", "show")
ADMIN_LEVELS = (*_SHOW, "user", "format=User,AdminLevel")
# Recordings of release 1.0 have these shorter listings.
QOS_OF_1_0 = (
    *(*_SHOW, "qos"),
    "format=Name,GrpJobs,GrpSubmit,MaxWall,MaxTRESMins,MaxTRES,MaxTRESPerNode",
)
ASSOCIATIONS_OF_1_0 = (*_SHOW, "associations", "format=Cluster,Account,User")
QOS = (
    *(*_SHOW, "qos"),
    "format=Name,GrpJobs,GrpSubmit,MaxWall,MaxTRESMins,MaxTRES,MaxTRESPerNode,"
    "MaxTRESPU,MaxTRESPA,GrpTRES,MinTRES,MaxJobsPU,MaxSubmitPU,Flags",
)
ASSOCIATIONS = (
    *(*_SHOW, "associations"),
    "format=Cluster,Account,User,ParentName,Partition,QOS,"
    "GrpJobs,GrpSubmit,GrpTRES,MaxJobs,MaxSubmit,MaxWall,MaxTRESMins,MaxTRES,MaxTRESPerNode",
)
GROUP_NAMES = ("getent", "group")

SACCT_FIELDS = (
    *("JobID", "State", "Partition", "User", "Group", "Account", "JobName", "NCPUS", "ReqCPUS"),
    *("Submit", "Start", "ElapsedRaw", "Timelimit", "NodeList"),
    *("End", "ExitCode", "ReqTRES", "AllocTRES", "TotalCPU", "MaxRSS"),
)
_ENDED_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,TO"
# How far back sacct looks: 5 minutes, doubled until it is enough. With few possible command lines,
# a recording also answers a later run.
_LOOK_BACK_SECONDS = [300 * 2**doublings for doublings in range(14)]
_CLOCK_SLACK_SECONDS = 60
# Slurm takes a start at or before 1970 for none.
_LONGEST_SECONDS = 10**9

_COMPLAINT = re.compile(r"\b(error|fatal)\b|^slurm_load_|unable to contact", re.IGNORECASE)
# Every command repeats such remarks on slurm.conf as errors, and then works.
_REMARK = re.compile(
    r"defunct|deprecated|obsolete|no longer supported|ignoring|more than once|"
    r"has been removed|(doesn't|does not) match",
    re.IGNORECASE,
)


def start(runner: Runner, argv: Sequence[str]) -> Command:
    return runner.start(argv, _ENVIRONMENT)


def separator(token: str) -> str:
    """Ends free text, which may hold any character but not a token that is new in each run."""
    return f"|{token}|"


def columns(argv: Sequence[str]) -> list[str]:
    """Those of one of sacctmgr's listings."""
    return argv[-1].removeprefix("format=").split(",")


def sacct(token: str, since_seconds: int, until_seconds: int | None = None) -> tuple[str, ...]:
    """Each run of a job, with its steps, that ended between so many seconds ago, or near that."""
    start, end = since_seconds + _CLOCK_SLACK_SECONDS, "now"
    if until_seconds is None:
        start = next((span for span in _LOOK_BACK_SECONDS if span >= start), start)
    elif until_seconds > _CLOCK_SLACK_SECONDS:
        end = f"now-{until_seconds - _CLOCK_SLACK_SECONDS}"
    return (
        *("sacct", "-aDnp", "--local", f"--starttime=now-{min(start, _LONGEST_SECONDS)}"),
        *(f"--endtime={end}", f"--state={_ENDED_STATES}", f"--delimiter={separator(token)}"),
        f"--format={','.join(SACCT_FIELDS)}",
    )


def answer(runner: Runner, argv: Sequence[str], end: str = "\n") -> list[str] | None:
    """The records of a command that must succeed, or None if a recording lacks it."""
    command = start(runner, argv)
    try:
        return list(records(command, end))
    except CollectionError:
        if is_unrecorded(command):
            return None
        raise


def is_unrecorded(command: Command) -> bool:
    """Whether a command that has failed was replayed from a recording that lacks it."""
    return command.exit_code == NOT_RECORDED_EXIT_CODE and "record" in command.stderr


def records(command: Command, end: str = "\n") -> Iterator[str]:
    """The records of a command that must succeed. Slurm can print an error and exit with 0."""
    yield from command.records(end)
    for line in command.stderr.splitlines():
        if _COMPLAINT.search(line) and not _REMARK.search(line):
            raise command.failure("reported an error", line)


def unreadable(command: Command, text: str) -> CollectionError:
    return command.failure(
        CUT_OFF,
        text,
        remedy="check that no wrapper or login script adds to the output of Slurm's commands",
    )
