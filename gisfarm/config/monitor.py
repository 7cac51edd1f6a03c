"""Settings of the job monitor and its receiver."""

import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Optional

from gisfarm.config.values import (
    Kind,
    Megabytes,
    Name,
    Port,
    PositiveDuration,
    Retention,
    parse_integer,
    parse_port,
    setting,
)
from gisfarm.frozen import frozen

APMON_PORT = 8884


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """Read HOST, HOST:PORT or [IPv6]:PORT."""
    parts = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+))(?::(\d+))?", text.strip())
    if not parts:
        raise ValueError("expected HOST:PORT, such as ce.example.org:8884 or [::1]:8884")
    return Address(parts[1] or parts[2], parse_port(parts[3]) if parts[3] else APMON_PORT)


def _parse_limit(text: str) -> int:
    if (number := parse_integer(text)) < 1:
        raise ValueError("must be 1 or more")
    return number


AddressText = Annotated[str, Kind("host:port", lambda text: str(parse_address(text)))]
Limit = Annotated[int, Kind("count", _parse_limit)]


@frozen
class MonitorSettings:
    to: Optional[AddressText] = setting(
        None,
        "Where run and report send. $GISFARM_MONITOR_TO overrides it. With none, nothing is sent.",
        example="ce.example.org:8884",
    )
    password_file: Optional[Path] = setting(
        None,
        "A file whose first line is the password that jobs send, in clear, and that the receiver "
        "then requires. For a sender, $GISFARM_MONITOR_PASSWORD overrides it.",
        example="/etc/gisfarm/monitor.password",
    )
    key_names: Literal["proposal", "cms"] = setting(
        "proposal", "Send the key names of the CMS proposal, or those of CMS's own clients."
    )
    interval: PositiveDuration = setting(60, "How often run reports on its command.")
    cluster: Optional[Name] = setting(
        None,
        "The cluster's name in the history, for run to report. By default the batch system's own.",
        example="redfin",
    )
    receive: bool = setting(True, "Whether serve receives reports.")
    listen: Name = setting(
        "127.0.0.1", "The address to receive on. Worker nodes need another, such as 0.0.0.0."
    )
    port: Port = setting(APMON_PORT, "The UDP port to receive on.")
    lost_after: PositiveDuration = setting(
        600, "A running job is lost after this much silence, or three of its intervals if longer."
    )
    keep: Retention = setting(30 * 86400, "How long a job is kept after its last report.")
    max_jobs: Limit = setting(
        200_000,
        "The most jobs to keep. The longest silent go first, from a task that crowds out others.",
    )
    max_size: Megabytes = setting(4096, "The most that reports may fill. Jobs go as for max_jobs.")
    max_keys: Limit = setting(
        2000,
        "The most keys of the users' own, over all jobs. Who has the most gives one up to another.",
    )
    max_job_keys: Limit = setting(200, "The most keys of its own that one job may have.")
    max_samples: Limit = setting(240, "The most points in a job's plots. More are thinned evenly.")
    max_rate: Limit = setting(8000, "The most datagrams to take in a second.")
    max_sender_rate: Limit = setting(4000, "The most datagrams a second from one address.")

    def __post_init__(self) -> None:
        if self.max_size < 1:
            raise ValueError("max_size: must be 1MB or more")
