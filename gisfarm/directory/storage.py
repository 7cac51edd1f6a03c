"""While slapd is stopped, removes what it has stored that no longer fits its settings."""

from __future__ import annotations

import hashlib
from pathlib import Path

from gisfarm.directory import process
from gisfarm.directory.directives import Database
from gisfarm.directory.installation import Slapd
from gisfarm.directory.instance import Instance, Launch
from gisfarm.ldif import format_line, parse_dn, parse_entries


def shape(database: Database) -> str:
    """What is stored depends on the indexes."""
    return digest([value for keyword, value in database.directives if keyword == "index"])


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def drop_unusable_databases(instance: Instance, last: Launch | None, launch: Launch) -> bool:
    """Remove what is no longer wanted or cannot be trusted; say whether published entries went."""
    # Writes are not synchronous, so only a crash of the whole machine can damage a database.
    crashed = last and last.boot_id != launch.boot_id and process.was_cut_short(instance)
    trusted = last.databases if last and not crashed else {}
    was_emptied = False
    for file in list(instance.folder.glob("*/data.mdb")):
        name = file.parent.name
        if name not in trusted or trusted[name] != launch.databases.get(name):
            file.unlink()
            (file.parent / "lock.mdb").unlink(missing_ok=True)
            was_emptied |= name == "grid"
    return was_emptied


def drop_outdated_branches(
    instance: Instance, slapd: Slapd, config_file: Path, last: Launch | None, launch: Launch
) -> None:
    """Delete copies that are no longer wanted, or are to be made anew in another way."""
    before = last.branches if last else {}
    if not (
        outdated := {parse_dn(dn) for dn, how in before.items() if launch.branches.get(dn) != how}
    ):
        return
    for suffix in {f"o={dn[-1][1]}" for dn in outdated}:
        if not (instance.folder / suffix[2:] / "data.mdb").exists():
            continue
        options = ("-f", config_file.name, "-b", suffix)
        lines = process.run_tool(instance, slapd, "cat", *options).split("\n")
        keys = {entry.dn: parse_dn(entry.dn) for entry in parse_entries(lines)}
        doomed = [dn for dn, key in keys.items() if outdated & {key[-2:], key[-3:]}]
        doomed.sort(key=lambda dn: -len(keys[dn]))
        records = "".join(f"{format_line('dn', dn)}changetype: delete\n\n" for dn in doomed)
        process.run_tool(instance, slapd, "modify", *options, input=records)
