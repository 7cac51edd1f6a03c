"""Reads what has been published, and compares a directory with what `gisfarm ldif` prints."""

import json

from gisfarm.ldif import parse_dn, parse_ldif
from tests.support.command import gisfarm

CLOCK_DEPENDENT = {
    "farmCollectedAt",
    "farmNodeSince",
    "farmValidUntil",
    "farmWallClockTime",
    "farmEstimatedWait",
    "farmWorstWait",
    "farmWaitTable",
    "farmWaitScore",
    "farmExpectedStart",
    "farmLatestStart",
}


def comparable(entries):
    return {
        parse_dn(dn): {n: sorted(v) for n, v in attributes.items() if n not in CLOCK_DEPENDENT}
        for dn, attributes in entries
    }


def printed(*options, **run):
    return list(parse_ldif(gisfarm("ldif", *options, **run).stdout))


def assert_holds_the_farm(server, *options):
    def facts(entries):
        named = comparable(entries).items()
        return {(dn, name, *values) for dn, own in named for name, values in own.items()}

    held, wanted = facts(server.search()), facts(printed(*options))
    assert held == wanted, f"surplus: {sorted(held - wanted)}\nmissing: {sorted(wanted - held)}"


def stamps(server):
    """By DN, what changes with every write to the entry."""
    return {
        dn: attributes["entryCSN"]
        for dn, attributes in server.search("(objectClass=*)", "entryCSN")
    }


def by_name(entries, attribute):
    """The entries that have an attribute, by its value."""
    return {e.attributes[attribute][0]: e.attributes for e in entries if attribute in e.attributes}


def history():
    rows = json.loads(gisfarm("history", "export", "--format", "json").stdout)
    assert len({(row["cluster"], row["job_id"]) for row in rows}) == len(rows)
    return {row["job_id"]: row for row in rows}


def jobmanager(directory):
    (entry,) = directory.search("(objectClass=farmJobManager)")
    return {name: values[0] for name, values in entry.attributes.items()}


def published_states(directory):
    jobs = (entry.attributes for entry in directory.search("(objectClass=farmJob)"))
    return {job["farmLocalJobID"][0]: job["farmJobState"][0] for job in jobs}
