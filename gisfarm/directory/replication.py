"""An index: one database for each site, which OpenLDAP's syncrepl keeps up to date."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from gisfarm.config.directory import DirectorySettings, ReplicaSettings
from gisfarm.directory.databases import GLUE, GRID, data_database, site_dn
from gisfarm.directory.directives import Database, quoted
from gisfarm.directory.installation import GLUE_REMEDY
from gisfarm.directory.target import Target, target_at
from gisfarm.directory.tools import tls_options
from gisfarm.errors import ConfigError
from gisfarm.ldif import Entry
from gisfarm.schemas.glue.names import id_part

# Each database takes one of a process's 1,024 thread keys, and slapd numbers them up to 999.
MAX_DATABASES = 900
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


def replica_databases(
    settings: DirectorySettings, admin: str, *, with_glue: bool
) -> list[Database]:
    if not with_glue and glue_parents(settings):
        raise ConfigError(
            "GLUE trees cannot be replicated without their schema", remedy=GLUE_REMEDY
        )
    branches = [(one, branch) for one in settings.replicate for branch in _branches(one)]
    if len(branches) > MAX_DATABASES:
        raise ConfigError(
            f"{len(branches)} trees to replicate are more than the limit of {MAX_DATABASES}",
            remedy="share the sites among several indexes",
        )
    databases = []
    for number, (replica, branch) in enumerate(branches, 1):
        folder = f"site-{hashlib.sha256(branch.suffix.encode()).hexdigest()[:16]}"
        # Its own syncprov also confines the site: without one, slapd would write what the site
        # sends through the top database, into whichever subtree the DN names.
        database = data_database(settings, branch.suffix, folder, admin, with_glue=with_glue)
        options = "\n  ".join(_syncrepl_options(replica, branch))
        directives = (("subordinate", "TRUE"), ("syncrepl", f"rid={number}\n  {options}"))
        databases.append(database._replace(directives=database.directives + directives))
    return databases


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
