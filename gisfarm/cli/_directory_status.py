"""Prints `gisfarm directory status`."""

from __future__ import annotations

import json
import time

from gisfarm.config.settings import Settings
from gisfarm.directory.instance import Instance
from gisfarm.errors import EXIT_FAILED, EXIT_OK
from gisfarm.formats import duration, iso_time, shown
from gisfarm.slapd.status import SiteStatus, site_statuses
from gisfarm.tables import print_table


def print_status(settings: Settings, *, as_json: bool) -> int:
    instance = Instance(settings.state_path)
    pid = instance.pid()
    # Another user's directory may well be running: `site_statuses` says that we cannot tell.
    sites = site_statuses(settings) if pid or instance.belongs_to_another_user() else []
    urls = instance.urls() if pid else []
    if as_json:
        rows = [{**site._asdict(), "collected_at": iso_time(site.collected_at)} for site in sites]
        print(json.dumps({"running": bool(pid), "pid": pid, "urls": urls, "sites": rows}, indent=2))
    elif not pid:
        print("The directory is not running. Start it with 'gisfarm directory start'.")
    else:
        print(f"The directory is running at {' and '.join(urls)} (pid {pid})")
        print(f"Its files are in {instance.folder}\n")
        _print_sites(sites)
    return EXIT_OK if pid else EXIT_FAILED


def _print_sites(sites: list[SiteStatus]) -> None:
    if not sites:
        print("Nothing is published yet. Run 'gisfarm publish'.")
        return
    columns = ["SITE", "QUEUES", "HEALTH", "DATA AGE"]
    columns += ["COPY", "LAG", "URL"] if any(site.url for site in sites) else []
    rows = []
    for site in sites:
        age = duration(time.time() - site.collected_at if site.collected_at else None)
        lag = duration(site.lag_seconds)
        rows.append((site.site, site.queues, site.health, age, site.state, lag, site.url))
    numeric = ("QUEUES", "DATA AGE", "LAG")
    print_table(columns, (row[: len(columns)] for row in rows), numeric=numeric)
    for site in sites:
        if site.problem:
            print(f"{shown(site.site)}: {shown(site.problem)}")
