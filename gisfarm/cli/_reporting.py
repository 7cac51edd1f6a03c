"""The arguments that `run` and `report` share."""

from __future__ import annotations

import argparse

NO_DESTINATION = "no destination: give --to, $GISFARM_MONITOR_TO or the setting monitor.to"


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to",
        metavar="HOST:PORT",
        help="the receiver; by default $GISFARM_MONITOR_TO, then the setting monitor.to",
    )
    parser.add_argument("--task", metavar="ID", help="the task; by default $GISFARM_TASK_ID")
    parser.add_argument("--job", metavar="ID", help="the job; by default $GISFARM_JOB_ID")
