"""Compares a directory with what `gisfarm ldif` prints."""

from gisfarm.ldif import parse_dn, parse_entries
from tests.support.command import gisfarm

CLOCK_DEPENDENT = {
    "farmCollectedAt",
    "farmNodeSince",
    "farmValidUntil",
    "farmWallClockTime",
    "farmEstimatedWait",
    "farmWorstWait",
}


def comparable(entries):
    return {
        parse_dn(dn): {n: sorted(v) for n, v in attributes.items() if n not in CLOCK_DEPENDENT}
        for dn, attributes in entries
    }


def printed(*options, **run):
    return list(parse_entries(gisfarm("ldif", *options, **run).stdout.split("\n")))


def assert_holds_the_farm(server, *options):
    assert comparable(server.search()) == comparable(printed(*options))


def stamps(server):
    """By DN, what changes with every write to the entry."""
    return {
        dn: attributes["entryCSN"]
        for dn, attributes in server.search("(objectClass=*)", "entryCSN")
    }


def by_name(entries, attribute):
    """The entries that have an attribute, by its value."""
    return {e.attributes[attribute][0]: e.attributes for e in entries if attribute in e.attributes}
