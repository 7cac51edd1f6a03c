"""gisfarm directory: the private LDAP server, and the settings for a site's own."""

from __future__ import annotations

import argparse
import json
import sys
import time
from pathlib import Path

from gisfarm.cli._arguments import checked
from gisfarm.config import load_settings
from gisfarm.config.directory import parse_subject
from gisfarm.config.ldap import parse_url
from gisfarm.config.settings import Settings
from gisfarm.config.values import parse_name, parse_port
from gisfarm.directory.choice import belongs_to_another_user
from gisfarm.directory.installation import GLUE_REMEDY
from gisfarm.directory.instance import Instance
from gisfarm.errors import EXIT_FAILED, EXIT_OK, UsageError
from gisfarm.formats import duration, iso_time, shown
from gisfarm.slapd.config import site_config_ldif, site_slapd_conf, site_upgrade_ldif
from gisfarm.slapd.server import start, stop
from gisfarm.slapd.status import SiteStatus, site_statuses
from gisfarm.tables import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(name: str, function: object, summary: str) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        added.set_defaults(action=function)
        return added

    start = action("start", _start, "start the server, or make it follow changed settings")
    start.add_argument(
        "--port", type=checked(parse_port), metavar="N", help="the port (default: 2170)"
    )
    start.add_argument(
        "--replicate",
        type=checked(_parse_site),
        action="extend",
        nargs="+",
        default=[],
        metavar="SITE=URL",
        help="be an index that follows these sites, besides those in the configuration",
    )
    action("stop", _stop, "stop the server, and keep its entries")
    status = action("status", _status, "say whether it runs, what it holds and how far sites lag")
    status.add_argument("--json", action="store_true", help="print JSON")
    config = action("config", _config, "print the schema and the settings for a site's own server")
    config.add_argument(
        "--format",
        choices=("slapd.conf", "cn=config"),
        default="slapd.conf",
        help="the server's kind of configuration (default: slapd.conf)",
    )
    config.add_argument(
        "--data-dir",
        type=Path,
        default=Path("/var/lib/ldap/gisfarm"),
        metavar="DIR",
        help="where that server keeps the databases (default: /var/lib/ldap/gisfarm)",
    )
    config.add_argument(
        "--publisher",
        type=checked(parse_subject),
        metavar="DN",
        help="who may write (default: ldap.bind_dn, else this user on the server's socket)",
    )

    config.add_argument(
        "--upgrade",
        action="store_true",
        help="read an earlier release's cn=config from standard input, and print the changes "
        "that it needs",
    )


def run(args: argparse.Namespace) -> int:
    exit_code: int = args.action(load_settings(args.config), args)
    return exit_code


def _start(settings: Settings, args: argparse.Namespace) -> int:

    sites = dict(args.replicate)
    if repeated := [site for site, url in args.replicate if sites[site] != url]:
        raise UsageError(f"--replicate gives two URLs for {repeated[0]}")
    started = start(settings, args.port, sites)
    print(f"The directory {_ACTIONS[started.action]} at {' and '.join(started.urls)}")
    if started.was_emptied:
        print("Its old entries could not be kept; the next publish restores them.")
    if started.restriction:
        print(f"Note: {started.restriction}.", file=sys.stderr)
    if not started.has_glue:
        print(f"It cannot hold GLUE trees. For those, {GLUE_REMEDY}.", file=sys.stderr)
    return EXIT_OK


_ACTIONS = {
    "started": "is running",
    "restarted": "was restarted with the new settings, and is running",
    "already running": "is already running",
}


def _stop(settings: Settings, args: argparse.Namespace) -> int:

    print("The directory is stopped." if stop(settings) else "The directory is not running.")
    return EXIT_OK


def _status(settings: Settings, args: argparse.Namespace) -> int:
    instance = Instance(settings.state_path)
    pid = instance.pid()
    # Another user's directory may well be running: `site_statuses` says that we cannot tell.
    sites = site_statuses(settings) if pid or belongs_to_another_user(settings) else []
    urls = instance.urls() if pid else []
    if args.json:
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


def _config(settings: Settings, args: argparse.Namespace) -> int:

    if args.upgrade:
        given = b"" if sys.stdin.isatty() else sys.stdin.buffer.read()
        sys.stdout.write(site_upgrade_ldif(given.decode(errors="replace")))
        return EXIT_OK
    write = site_slapd_conf if args.format == "slapd.conf" else site_config_ldif
    sys.stdout.write(write(settings, args.data_dir.absolute(), args.publisher))
    return EXIT_OK


def _parse_site(text: str) -> tuple[str, str]:
    site, equals, url = text.rpartition("=")
    if not equals:
        raise ValueError("expected SITE=URL, as in INFN-BARI=ldap://ce.example.org:2170")
    return parse_name(site), parse_url(url)
