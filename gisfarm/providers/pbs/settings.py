"""Settings of the pbs provider."""

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from gisfarm.config.values import Name, setting


@dataclass(frozen=True)
class PbsSettings:
    home: Optional[Path] = setting(
        None,
        "The folder that holds sched_priv, where the run windows are read. By default PBS_HOME "
        "of /etc/pbs.conf, else /var/spool/pbs or /var/spool/torque.",
        example="/var/spool/pbs",
    )
    neednodes: dict[str, Name] = setting(
        dict,
        "For Torque, the node properties that each queue needs. It replaces the queue's "
        "resources_default.neednodes, which only managers can see.",
        example="{atlas: grid, himem: 'grid:himem'}",
    )
    job_history: bool = setting(
        True,
        "Whether to list the job history of OpenPBS and PBS Professional, to learn how jobs "
        "ended. False spares a server that keeps a very long history.",
    )
