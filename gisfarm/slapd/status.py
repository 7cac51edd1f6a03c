"""What the private directory holds, and how far it is behind each site that it follows."""

from __future__ import annotations

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal, NamedTuple, Optional

from gisfarm.config.directory import ReplicaSettings
from gisfarm.config.settings import Settings
from gisfarm.directory.choice import private_target
from gisfarm.directory.client import Client, Search, client_for, search
from gisfarm.directory.instance import Instance, Launch
from gisfarm.directory.names import GRID, site_dn
from gisfarm.directory.reader import Reader
from gisfarm.directory.records import parse_time, place_of
from gisfarm.directory.subschema import Subschema, read_subschema
from gisfarm.directory.target import Target
from gisfarm.errors import GisfarmError
from gisfarm.slapd.index import Branch, Copy, branches_of, replica_from_json, source_target

_SITES_ASKED_AT_ONCE = 32
_ANSWER_SECONDS = 3
# A change that is on its way is no lag, so a copy that differs gets a second look.
_SECOND_LOOK_SECONDS = 1


class SiteStatus(NamedTuple):
    site: str
    # None for a site that publishes here itself.
    url: Optional[str]
    state: Literal["local", "in sync", "behind", "unreachable", "empty"]
    # How old the copy is, where the site has changed since. None where that is not known.
    lag_seconds: Optional[int]
    problem: Optional[str] = None
    queues: int = 0
    # Of its worst jobmanager.
    health: Optional[str] = None
    collected_at: Optional[int] = None


def site_statuses(settings: Settings) -> list[SiteStatus]:
    own = private_target(settings)
    launch = Instance(settings.state_path).last_launch()
    replicas = _replicas(settings, launch) if launch else []
    index = client_for(own)
    held = index.search(Search(GRID, "(objectClass=farmSite)", scope="one"))
    statuses = {(site := place_of(one.dn).site): SiteStatus(site, None, "local", 0) for one in held}
    compare = partial(_compared, index, read_subschema(index) if replicas else {})
    with ThreadPoolExecutor(_SITES_ASKED_AT_ONCE) as pool:
        statuses.update((status.site, status) for status in pool.map(compare, replicas))
    return _with_content(own, statuses)


def _replicas(settings: Settings, launch: Launch) -> list[ReplicaSettings]:
    if launch.replicas:
        return list(map(replica_from_json, launch.replicas))
    configured = {(one.site, one.url): one for one in settings.directory.replicate}
    return [configured.get(site) or ReplicaSettings(*site) for site in launch.sites.items()]


def _compared(index: Client, subschema: Subschema, replica: ReplicaSettings) -> SiteStatus:
    source, base = source_target(replica, _ANSWER_SECONDS), site_dn(replica.site)

    def differs() -> bool:
        return any(_differs(source, one, subschema, index) for one in branches_of(replica))

    try:
        if not list(search(source, Search(base, "(objectClass=*)", scope="base"))):
            problem = f"{replica.url} publishes no site of this name"
            return SiteStatus(replica.site, replica.url, "empty", None, problem)
        if is_behind := differs():
            time.sleep(_SECOND_LOOK_SECONDS)
            is_behind = differs()
    except GisfarmError as error:
        return SiteStatus(replica.site, replica.url, "unreachable", None, str(error))
    if not is_behind:
        return SiteStatus(replica.site, replica.url, "in sync", 0)
    # The index stamps each change as it arrives, by its own clock.
    held = index.search(Search(base, "(!(objectClass=farmJob))", ["modifyTimestamp"]))
    arrived = parse_time(max((one.attributes["modifyTimestamp"][0] for one in held), default=""))
    lag = max(0, int(time.time() - arrived)) if arrived else None
    return SiteStatus(replica.site, replica.url, "behind", lag)


def _differs(source: Target, branch: Branch, subschema: Subschema, index: Client) -> bool:
    copy, present, changes = Copy(branch, subschema, index), [], 0
    for entry in search(source, Search(branch.base, branch.filter, ["*"])):
        if dn := copy.own_dn(entry.dn):
            present.append(dn)
            changes += len(copy.put(dn, entry.attributes))
    return bool(changes or copy.keep_only(present))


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
