"""slapd's settings as data, and their two written forms: slapd.conf and cn=config."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from gisfarm.ldif import Entry, format_entry, format_line

# A keyword of slapd.conf and its arguments, which are quoted already where they need it.
Directive = tuple[str, str]

# cn=config takes these settings as they are, with no quotes.
_UNQUOTED = {"suffix", "rootdn", "directory"}
_CONFIG_NAMES = {
    "access": "olcAccess",
    "checkpoint": "olcDbCheckpoint",
    "dbnosync": "olcDbNoSync",
    "directory": "olcDbDirectory",
    "index": "olcDbIndex",
    "maxreaders": "olcDbMaxReaders",
    "maxsize": "olcDbMaxSize",
    "readonly": "olcReadOnly",
    "rootdn": "olcRootDN",
    "rootpw": "olcRootPW",
    "sizelimit": "olcSizeLimit",
    "suffix": "olcSuffix",
    "timelimit": "olcTimeLimit",
    "attributetype": "olcAttributeTypes",
    "objectclass": "olcObjectClasses",
    "objectidentifier": "olcObjectIdentifier",
}
_SYNCPROV_CHECKPOINT = "100000 5"


class Database(NamedTuple):
    backend: str
    suffix: str
    folder: str
    directives: tuple[Directive, ...]
    # Whether an index can follow it.
    has_syncprov: bool = False


def quoted(text: object) -> str:
    return '"' + str(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def conf_lines(directives: Iterable[Directive]) -> str:
    return "".join(
        f"{keyword} {quoted(value) if keyword in _UNQUOTED else value}\n"
        for keyword, value in directives
    )


def conf_section(database: Database) -> str:
    directives = [("database", database.backend), *_directives(database)]
    if database.has_syncprov:
        directives += [("overlay", "syncprov"), ("syncprov-checkpoint", _SYNCPROV_CHECKPOINT)]
    return "\n" + conf_lines(directives)


def config_records(database: Database, position: int) -> str:
    """The records that add a database. Its overlay's DN needs its position to be known."""
    name = f"{{{position}}}{database.backend}"
    attributes = {
        "objectClass": [f"olc{database.backend.title()}Config"],
        "olcDatabase": [name],
        **_config_attributes(_directives(database)),
    }
    records = format_entry(Entry(f"olcDatabase={name},cn=config", attributes))
    if database.has_syncprov:
        overlay = {
            "objectClass": ["olcSyncProvConfig"],
            "olcOverlay": ["syncprov"],
            "olcSpCheckpoint": [_SYNCPROV_CHECKPOINT],
        }
        records += format_entry(Entry(f"olcOverlay=syncprov,olcDatabase={name},cn=config", overlay))
    return records


def config_change(dn: str, how: Literal["add", "replace"], name: str, values: Sequence[str]) -> str:
    """The record that changes one attribute of an entry of cn=config."""
    lines = "".join(format_line(name, value) for value in values)
    return f"{format_line('dn', dn)}changetype: modify\n{how}: {name}\n{lines}\n"


def schema_record(file: Path) -> str:
    """A .schema file as an entry of cn=config, for packages that bring no .ldif."""
    text = re.sub(r"(?m)^[ \t]*#.*\n?", "", file.read_text(errors="replace"))
    definitions = (part.split(None, 1) for part in re.split(r"\n(?=[A-Za-z])", text))
    directives = [
        (keyword.lower(), " ".join(value.split())) for keyword, value in filter(None, definitions)
    ]
    attributes = {"objectClass": ["olcSchemaConfig"], "cn": [file.stem]}
    # A name must be defined before it is used.
    directives.sort(key=lambda directive: directive[0] != "objectidentifier")
    attributes.update(_config_attributes(directives))
    return format_entry(Entry(f"cn={file.stem},cn=schema,cn=config", attributes))


def _directives(database: Database) -> list[Directive]:
    return [("suffix", database.suffix), ("directory", database.folder), *database.directives]


def _config_attributes(directives: Iterable[Directive]) -> dict[str, list[str]]:
    attributes: dict[str, list[str]] = {}
    for keyword, value in directives:
        # Unlike slapd.conf, cn=config takes a backslash for itself.
        text = value if keyword in _UNQUOTED else value.replace("\\\\", "\\")
        attributes.setdefault(_CONFIG_NAMES[keyword], []).append(text.replace("\n  ", " "))
    return attributes
