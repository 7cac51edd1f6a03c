"""What `gisfarm doctor` says of job reports."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator

from gisfarm.config.settings import Settings
from gisfarm.errors import Finding, GisfarmError
from gisfarm.monitor.queries import open_reports
from gisfarm.textfiles import read_secret


def check_monitor(settings: Settings) -> Iterator[Finding]:
    monitor = settings.monitor
    try:
        if monitor.password_file:
            read_secret(monitor.password_file)
        with open_reports(settings) as reports:
            counts = reports.state_counts()
    except GisfarmError as error:
        yield Finding("critical", str(error), error.remedy)
        return
    if jobs := sum(counts.values()):
        yield Finding("ok", f"monitor: reports of {jobs:,} jobs, of which {counts['lost']:,} lost")
    if monitor.receive and not monitor.password_file and not _is_loopback(monitor.listen):
        yield Finding(
            "warning",
            f"monitor: anyone who can reach {monitor.listen} may report on any job",
            "set monitor.password_file, and open the port to the farm's network only",
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
