"""What the private directory holds, and how far it is behind each site that it follows."""

from __future__ import annotations

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple, Optional

from gisfarm.config.directory import ReplicaSettings
from gisfarm.config.settings import Settings
from gisfarm.directory.client import Search, search
from gisfarm.directory.instance import Instance
from gisfarm.directory.names import GRID, site_dn
from gisfarm.directory.reader import Reader
from gisfarm.directory.records import parse_time, place_of
from gisfarm.directory.target import Target, private_target
from gisfarm.errors import GisfarmError
from gisfarm.slapd.index import source_target

_SITES_ASKED_AT_ONCE = 32
_SUMMARIES = "(|(objectClass=farmJobManager)(objectClass=farmQueue))"

# For each entry's DN, the number of its last change, which starts with the time of that change.
_Changes = dict[str, str]


class SiteStatus(NamedTuple):
    site: str
    # None for a site that publishes here itself.
    url: Optional[str]
    state: Literal["local", "in sync", "behind", "unreachable", "empty"]
    # How old the copy is, where the site has changed since. None where the site does not answer.
    lag_seconds: Optional[int]
    problem: Optional[str] = None
    queues: int = 0
    # Of its worst jobmanager.
    health: Optional[str] = None
    collected_at: Optional[int] = None


def site_statuses(settings: Settings) -> list[SiteStatus]:
    own = private_target(settings)
    launch = Instance(settings.state_path).last_launch()
    configured = {(one.site, one.url): one for one in settings.directory.replicate}
    replicas = [
        configured.get(address) or ReplicaSettings(*address)
        for address in (launch.sites.items() if launch else ())
    ]
    with ThreadPoolExecutor(_SITES_ASKED_AT_ONCE) as pool:
        answers = list(pool.map(_ask_site, replicas))
    # The index is read last, so that a change on its way does not count as lag.
    held: dict[str, _Changes] = {}
    for dn, change in _changes(own, GRID).items():
        held.setdefault(place_of(dn).site, {})[dn] = change
    statuses = {site: SiteStatus(site, None, "local", 0) for site in held}
    for replica, answer in zip(replicas, answers):
        statuses[replica.site] = _compared(replica, answer, held.get(replica.site, {}))
    return _with_content(own, statuses)


def _ask_site(replica: ReplicaSettings) -> tuple[float, _Changes] | GisfarmError:
    try:
        return time.time(), _changes(source_target(replica), site_dn(replica.site))
    except GisfarmError as error:
        return error


def _changes(target: Target, base: str) -> _Changes:
    entries = search(target, Search(base, _SUMMARIES, ["entryCSN"]))
    return {entry.dn: entry.attributes.get("entryCSN", [""])[0] for entry in entries}


def _compared(
    replica: ReplicaSettings, answer: tuple[float, _Changes] | GisfarmError, held: _Changes
) -> SiteStatus:
    if isinstance(answer, GisfarmError):
        return SiteStatus(replica.site, replica.url, "unreachable", None, str(answer))
    asked_at, at_site = answer
    if not at_site:
        problem = f"{replica.url} publishes no site of this name"
        return SiteStatus(replica.site, replica.url, "empty", None, problem)
    missing = [change for dn, change in at_site.items() if held.get(dn, "") < change]
    if not missing and held.keys() <= at_site.keys():
        return SiteStatus(replica.site, replica.url, "in sync", 0)
    # An entry keeps only its last change, so the copy is dated by the newest one that did arrive.
    since = parse_time(max(held.values(), default="") or min(missing)) or asked_at
    return SiteStatus(replica.site, replica.url, "behind", max(0, int(asked_at - since)))


def _with_content(own: Target, statuses: dict[str, SiteStatus]) -> list[SiteStatus]:
    jobmanagers, queues = Reader([own]).listing()
    counts = Counter(queue.site for queue in queues)
    # The worst of a site's jobmanagers comes last, and so has the last word.
    for one in sorted(jobmanagers, key=lambda one: (one.health != "ok", -(one.collected_at or 0))):
        if status := statuses.get(one.site):
            statuses[one.site] = status._replace(
                queues=counts[one.site], health=one.health, collected_at=one.collected_at
            )
    return [statuses[site] for site in sorted(statuses)]
