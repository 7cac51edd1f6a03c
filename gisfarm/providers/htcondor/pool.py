"""The daemons of a pool: which schedds there are, and which of them is this machine's."""

from __future__ import annotations

import re
from typing import NamedTuple, Optional

from gisfarm.providers.htcondor.ads import Listing, release, text
from gisfarm.runner import Runner
from gisfarm.runner.base import CUT_OFF

DAEMON_ATTRIBUTES = ("MyType", "Name", "CondorVersion")
_DAEMONS = 'member(MyType,{"Collector","Negotiator","Scheduler"})'
_CONFIGURATION = "^(FULL_HOSTNAME|DAEMON_LIST|SCHEDD_NAME|SCHEDD_HOST)$"


class Pool(NamedTuple):
    # The machine on which the commands run.
    host: str
    # The schedd that they ask when given no name.
    own_schedd: Optional[str]
    # That one, and those that the collector lists.
    schedds: tuple[str, ...]
    version: Optional[str]
    has_negotiator: bool


def read_pool(runner: Runner) -> Pool:
    asked = runner.start(["condor_config_val", "-dump", "-expand", _CONFIGURATION])
    listing = Listing(runner, ["condor_status", "-any", "-constraint", _DAEMONS], DAEMON_ATTRIBUTES)
    configuration = parse_configuration(list(asked.records()))
    if not (host := configuration.get("FULL_HOSTNAME")):
        raise asked.failure(CUT_OFF)
    if not (daemons := list(listing)):
        raise listing.command.failure("lists no daemon", remedy="check the pool's collector")
    schedds = {text(ad.get("Name")) or "": ad for ad in daemons if ad.get("MyType") == "Scheduler"}
    if own := _own_schedd(configuration):
        own = next((name for name in schedds if is_same_name(name, own)), own)
    return Pool(
        host,
        own,
        tuple(sorted(filter(None, {own, *schedds}))),
        release(schedds.get(own or "", min(daemons, key=str)).get("CondorVersion")),
        any(ad.get("MyType") == "Negotiator" for ad in daemons),
    )


def parse_configuration(lines: list[str]) -> dict[str, str]:
    pairs = (re.fullmatch(r"(\w+) = *(.*?) *", line) for line in lines)
    return {pair[1].upper(): pair[2] for pair in pairs if pair}


def is_same_name(full: str, given: str) -> bool:
    """A daemon's name may be given without its domain."""
    return f"{full}.".lower().startswith(f"{given}.".lower())


def _own_schedd(configuration: dict[str, str]) -> str | None:
    if elsewhere := configuration.get("SCHEDD_HOST"):
        return elsewhere
    if "SCHEDD" not in re.split(r"[\s,]+", configuration.get("DAEMON_LIST", "").upper()):
        return None
    host, name = configuration["FULL_HOSTNAME"], configuration.get("SCHEDD_NAME")
    if not name or is_same_name(host, name):
        return host
    return name if "@" in name else f"{name}@{host}"
