"""An index, which OpenLDAP's syncrepl keeps up to date.

All sites share one store, since a slapd thread can read no more than about 27 databases. Yet each
needs a database of its own, to keep its own place in its site's changes. So each has a hidden relay
to the store, which writes as the DN of the site's branch: access rules confine it there.

The price is some 300 bytes for each change, until slapd ends: syncrepl notes a change as pending in
the relay, and the store strikes it off in its own list alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gisfarm.config.directory import DirectorySettings, ReplicaSettings
from gisfarm.directory.installation import GLUE_REMEDY
from gisfarm.directory.names import GLUE, GRID, site_dn
from gisfarm.directory.target import Target, target_at
from gisfarm.directory.tools import tls_options
from gisfarm.errors import ConfigError
from gisfarm.ldif import Entry
from gisfarm.schemas.glue.names import id_part
from gisfarm.slapd.directives import Database, quoted

# slapd numbers them with three digits.
MAX_BRANCHES = 999
# Of the deepest tree, GLUE 2.0, with room for a site's own templates.
_MAX_DEPTH = 8
# A follower works inside slapd and has no address. A client's certificate could name any DN.
_NOT_CLIENTS = "by anonymous break by peername.regex=.+ break"
# Seconds between attempts, and how many: soon after a restart, then patiently.
_RETRY = "1 10 5 +"
_NETWORK_TIMEOUT_SECONDS = 3
# A silent site holds a thread, and so delays a shutdown, for this long.
_ANSWER_TIMEOUT_SECONDS = 2
# Where a top-level BDII keeps each site, which is where `glue.level: top` publishes it.
_GLUE_SITES = {
    "glue2": ("GLUE2DomainID", Entry(f"GLUE2GroupID=grid,{GLUE}", {"objectClass": ["GLUE2Group"]})),
    "glue1": ("Mds-Vo-name", Entry(f"Mds-Vo-name=local,{GRID}", {"objectClass": ["Mds"]})),
}


class Branch(NamedTuple):
    """A part of a site's directory, which has the same DN in the index."""

    suffix: str
    filter: str


class Follower(NamedTuple):
    """A branch, and the syncrepl options that fill it."""

    suffix: str
    options: str

    def database(self, number: int) -> Database:
        directives = (
            ("hidden", "TRUE"),
            ("relay", self.suffix.rpartition(",")[2]),
            ("rootdn", self.suffix),
            ("syncrepl", f"rid={number}\n  {self.options}"),
        )
        return Database("relay", self.suffix, None, directives)


def followers(settings: DirectorySettings, *, with_glue: bool) -> list[Follower]:
    if not with_glue and glue_parents(settings):
        raise ConfigError(
            "GLUE trees cannot be replicated without their schema", remedy=GLUE_REMEDY
        )
    found = [
        Follower(branch.suffix, "\n  ".join(_syncrepl_options(replica, branch)))
        for replica in settings.replicate
        for branch in _branches(replica)
    ]
    if len(found) > MAX_BRANCHES:
        raise ConfigError(
            f"{len(found)} trees to replicate are more than the limit of {MAX_BRANCHES}",
            remedy="share the sites among several indexes",
        )
    return found


def as_index(database: Database) -> Database:
    """The database with rules that let each follower write its own branch, and nothing else."""
    own_branch = "".join(f" by self.level{{{-depth}}} manage" for depth in range(_MAX_DEPTH))
    rules = []
    for parent in (GRID, *(entry.dn for _, entry in _GLUE_SITES.values())):
        if parent.endswith(database.suffix):
            follower = f'by dn.onelevel="{parent}"'
            # Once its branch exists, a follower may only delete it: to add beside it would let it
            # rename an entry out of it.
            rules.append(
                f'to dn.base="{parent}" attrs=children {_NOT_CLIENTS}'
                f'\n  {follower} set="user/objectClass" =z'
                f"\n  {follower} write by * break"
            )
    rules.append(f"to * {_NOT_CLIENTS}\n {own_branch}\n  by * break")
    # After the first rule, which lets readers in: they need not pay for a regular expression.
    at = [keyword for keyword, _ in database.directives].index("access") + 1
    added = (("access", rule) for rule in rules)
    directives = (*database.directives[:at], *added, *database.directives[at:])
    # Changes from many clocks arrive out of order, so a follower of this one would miss some.
    return database._replace(directives=directives, has_syncprov=False)


def glue_parents(settings: DirectorySettings) -> list[Entry]:
    """The entries that the sites' GLUE trees hang from."""
    wanted = {schema for replica in settings.replicate for schema in replica.glue}
    return [parent for schema, (_, parent) in _GLUE_SITES.items() if schema in wanted]


def source_target(replica: ReplicaSettings) -> Target:
    return target_at(replica.url, replica, _NETWORK_TIMEOUT_SECONDS)


def _branches(replica: ReplicaSettings) -> Iterator[Branch]:
    classes = ["farmSite", "farmJobManager", "farmQueue", *(["farmJob"] if replica.jobs else [])]
    wanted = "".join(f"(objectClass={name})" for name in classes)
    yield Branch(site_dn(replica.site), f"(|{wanted})")
    for schema in dict.fromkeys(replica.glue):
        naming, parent = _GLUE_SITES[schema]
        jobs = "(objectClass=*)" if replica.jobs else "(!(objectClass=GLUE2Activity))"
        yield Branch(f"{naming}={id_part(replica.site)},{parent.dn}", jobs)


def _syncrepl_options(replica: ReplicaSettings, branch: Branch) -> Iterator[str]:
    target = source_target(replica)
    yield f"provider={target.url}"
    yield f"searchbase={quoted(branch.suffix)}"
    yield f"filter={quoted(branch.filter)}"
    yield f"type=refreshAndPersist retry={quoted(_RETRY)} keepalive=30:3:10"
    yield f"network-timeout={_NETWORK_TIMEOUT_SECONDS} timeout={_ANSWER_TIMEOUT_SECONDS}"
    if target.binds_externally:
        yield "bindmethod=sasl saslmech=EXTERNAL"
    elif target.bind_dn:
        yield f"bindmethod=simple binddn={quoted(target.bind_dn)}"
        yield f"credentials={quoted(target.password())}"
    if target.start_tls:
        yield "starttls=critical"
    if target.uses_tls:
        yield from (f"{name}={quoted(value)}" for name, value in tls_options(target).items())
