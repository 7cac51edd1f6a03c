"""The commands that are run, and how their answers are judged."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gisfarm.errors import CollectionError
from gisfarm.runner import Command, Runner

# TZ spares squeue a look at /etc/localtime for each time that it prints.
_ENVIRONMENT = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC0"}

PING = ("scontrol", "ping")
CONFIG = ("scontrol", "show", "config")
PARTITIONS = ("scontrol", "-ao", "show", "partition")
NODES = ("scontrol", "-aod", "show", "node")
QOS_FIELDS = ("Name", "GrpJobs", "GrpSubmit", "MaxWall", "MaxTRESMins", "MaxTRES", "MaxTRESPerNode")
QOS = ("sacctmgr", "-nP", "show", "qos", f"format={','.join(QOS_FIELDS)}")
WHO_AM_I = ("id", "-un")
ADMIN_LEVELS = ("sacctmgr", "-nP", "show", "user", "format=User,AdminLevel")
ASSOCIATIONS = ("sacctmgr", "-nP", "show", "associations", "format=Cluster,Account,User")
GROUP_NAMES = ("getent", "group")

SACCT_FIELDS = (
    *("JobID", "State", "Partition", "User", "Group", "Account", "JobName", "NCPUS", "ReqCPUS"),
    *("Submit", "Start", "ElapsedRaw", "Timelimit", "NodeList"),
    *("End", "ExitCode", "ReqTRES", "AllocTRES", "TotalCPU", "MaxRSS"),
)
_ENDED_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,TO"
# How far back sacct looks: 5 minutes, doubled until it is enough, up to four weeks. With few
# possible command lines, a recording also answers a later run.
_LOOK_BACK_SECONDS = [300 * 2**doublings for doublings in range(14)]
_CLOCK_SLACK_SECONDS = 60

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


def sacct(token: str, seconds: int) -> tuple[str, ...]:
    """Each run of a job that ended in the last `seconds` or a little more, with its steps."""
    enough = (span for span in _LOOK_BACK_SECONDS if span >= seconds + _CLOCK_SLACK_SECONDS)
    return (
        *("sacct", "-aDnp", "--local", f"--starttime=now-{next(enough, _LOOK_BACK_SECONDS[-1])}"),
        *("--endtime=now", f"--state={_ENDED_STATES}", f"--delimiter={separator(token)}"),
        f"--format={','.join(SACCT_FIELDS)}",
    )


def records(command: Command, end: str = "\n") -> Iterator[str]:
    """The records of a command that must succeed. Slurm can print an error and exit with 0."""
    yield from command.records(end)
    for line in command.stderr.splitlines():
        if _COMPLAINT.search(line) and not _REMARK.search(line):
            raise command.failure("reported an error", line)


def unreadable(command: Command, text: str) -> CollectionError:
    return command.failure(
        "printed output that is cut off or in an unknown shape",
        text,
        remedy="check that no wrapper or login script adds to the output of Slurm's commands",
    )
