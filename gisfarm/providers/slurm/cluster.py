"""The cluster as a whole: whether its controller answers, and how it is configured."""

from __future__ import annotations

from typing import NamedTuple, Optional

from gisfarm.providers.slurm.commands import records, unreadable
from gisfarm.providers.slurm.values import parse_count, parse_names, parse_text
from gisfarm.runner import Command

CONFIG_KEYS = (
    *("ClusterName", "SLURM_VERSION", "SlurmUser", "PrivateData", "MinJobAge"),
    *("AccountingStorageType", "AccountingStorageEnforce", "MaxMemPerNode", "MaxMemPerCPU"),
)


class Cluster(NamedTuple):
    name: Optional[str]
    version: str
    slurm_user: str
    hides_jobs: bool
    has_accounting: bool
    enforces_limits: bool
    # How long squeue shows a finished job; 0 is for ever.
    finished_job_seconds: Optional[int]
    max_mb_per_node: Optional[int]
    max_mb_per_cpu: Optional[int]


def require_controller(ping: Command) -> None:
    """Fail at once where the other commands would keep trying for up to a minute."""
    verdicts = {line.rpartition(" is ")[2].strip() for line in ping.result().stdout.splitlines()}
    if "DOWN" in verdicts and "UP" not in verdicts:
        raise ping.failure(
            "finds the Slurm controller down", remedy="check slurmctld, and munge on this machine"
        )


def read_cluster(command: Command) -> Cluster:
    lines = list(records(command))
    config = dict.fromkeys(CONFIG_KEYS, "") | parse_config(lines)
    if not config["SLURM_VERSION"]:
        raise unreadable(command, " ".join(lines[:3]))
    return Cluster(
        name=parse_text(config["ClusterName"]),
        version=config["SLURM_VERSION"],
        slurm_user=config["SlurmUser"].partition("(")[0],
        hides_jobs="jobs" in parse_names(config["PrivateData"].lower()),
        has_accounting=config["AccountingStorageType"].endswith("slurmdbd"),
        enforces_limits="limits" in parse_names(config["AccountingStorageEnforce"].lower()),
        finished_job_seconds=parse_count(config["MinJobAge"].partition(" ")[0]),
        max_mb_per_node=parse_count(config["MaxMemPerNode"]),
        max_mb_per_cpu=parse_count(config["MaxMemPerCPU"]),
    )


def parse_config(lines: list[str]) -> dict[str, str]:
    """Those of the `Key = value` lines that are in CONFIG_KEYS."""
    pairs = (line.partition("=") for line in lines)
    return {key.strip(): value.strip() for key, _, value in pairs if key.strip() in CONFIG_KEYS}
