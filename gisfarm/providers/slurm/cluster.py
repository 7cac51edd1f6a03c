"""The cluster as a whole: whether its controller answers, and how it is configured."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple, Optional

from gisfarm.providers.slurm.commands import records, unreadable
from gisfarm.providers.slurm.values import parse_count, parse_names, parse_text
from gisfarm.runner import Command

CONFIG_KEYS = (
    *("ClusterName", "SLURM_VERSION", "SlurmUser", "PrivateData", "MinJobAge"),
    *("AccountingStorageType", "AccountingStorageEnforce", "MaxMemPerNode", "MaxMemPerCPU"),
    "SelectTypeParameters",
)


class Cluster(NamedTuple):
    name: Optional[str]
    version: str
    slurm_user: str
    hides_jobs: bool
    has_accounting: bool
    enforced: tuple[str, ...]
    # How long squeue shows a finished job; 0 is for ever.
    finished_job_seconds: Optional[int]
    max_mb_per_node: Optional[int]
    max_mb_per_cpu: Optional[int]
    # Whether memory is given out to jobs, as CPUs are.
    allocates_memory: bool
    hides_reservations: bool = False

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"[0-9]{1,4}", self.version)[:2]))

    def enforces(self, what: Literal["associations", "limits"]) -> bool:
        """To enforce anything, Slurm requires an association; and `safe` implies the limits."""
        implying = ("limits", "safe", "all", *(() if what == "limits" else (what, "qos", "wckeys")))
        return self.has_accounting and any(word in implying for word in self.enforced)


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
        enforced=parse_names(config["AccountingStorageEnforce"].lower()),
        finished_job_seconds=parse_count(config["MinJobAge"].partition(" ")[0]),
        max_mb_per_node=parse_count(config["MaxMemPerNode"]),
        max_mb_per_cpu=parse_count(config["MaxMemPerCPU"]),
        allocates_memory="MEMORY" in (config["SelectTypeParameters"].upper() or "MEMORY"),
        hides_reservations="reservations" in parse_names(config["PrivateData"].lower()),
    )


def parse_config(lines: list[str]) -> dict[str, str]:
    """Those of the `Key = value` lines that are in CONFIG_KEYS."""
    pairs = (line.partition("=") for line in lines)
    return {key.strip(): value.strip() for key, _, value in pairs if key.strip() in CONFIG_KEYS}
