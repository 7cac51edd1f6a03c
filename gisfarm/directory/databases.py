"""The databases that hold what is published, the same in the private directory and a site's own."""

from __future__ import annotations

from gisfarm.config.directory import DirectorySettings
from gisfarm.directory.access import TESTABLE, access_rules
from gisfarm.directory.directives import Database, Directive
from gisfarm.ldif import escape_dn_value
from gisfarm.schemas.farm_schema import ATTRIBUTES

GRID = "o=grid"
GLUE = "o=glue"
MODULES = ("back_mdb", "syncprov")
# Kept sorted, a list of 50,000 subjects is searched by halves and checked for repeats quickly.
# `multival` would save no more time, and makes slapd 2.5.13 crash when one subject is removed.
SORTED_ATTRIBUTES = " ".join(TESTABLE)

_INDEXED = {
    # An index of integers also serves `>=`, by which schedulers pick a few queues out of many.
    GRID: [*(one.name for one in ATTRIBUTES if one.indexed), "farmFreeCPUs", "farmFreeGPUs"],
    GLUE: ["GLUE2ShareID", "GLUE2ResourceID"],
}


def site_dn(site: str) -> str:
    return f"farmSiteName={escape_dn_value(site)},{GRID}"


def data_database(
    settings: DirectorySettings, suffix: str, folder: str, publisher: str, *, with_glue: bool
) -> Database:
    # Without entryCSN, a follower that comes back is sent every entry again. Only an index needs
    # entryUUID, but a site may become one, and a change of indexes empties the database.
    indexed = ["objectClass", "entryCSN", "entryUUID", *_INDEXED[suffix]]
    directives: list[Directive] = [
        ("rootdn", publisher),
        ("maxsize", str(settings.max_size * 1024 * 1024)),
        # Five times faster, and all that a power cut can lose is published again.
        ("dbnosync", "TRUE"),
        ("checkpoint", "0 5"),
        ("sizelimit", "unlimited"),
        ("timelimit", "unlimited"),
        ("index", f"{','.join(indexed)} eq"),
        *access_rules(publisher, settings.readers, with_glue=with_glue),
    ]
    return Database("mdb", suffix, folder, tuple(directives), has_syncprov=True)
