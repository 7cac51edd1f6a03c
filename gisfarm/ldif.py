"""LDIF (RFC 2849) and distinguished names (RFC 4514). All escaping is here."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

# RFC 2849 also allows control characters, but they would reach an admin's terminal.
_SAFE_VALUE = re.compile(r"[!-9;=-~](?:[ -~]*[!-~])?")
_DN_SPECIAL = re.compile(r'[,+"\\<>;=\x00-\x1f\x7f]|^[ #]| \Z')
_DN_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)", re.DOTALL)
_RDN = re.compile(r"((?:[^,\\]|\\.)+)", re.DOTALL)

Attributes = Mapping[str, Sequence[str]]
DnKey = tuple[tuple[str, str], ...]


class Entry(NamedTuple):
    """An LDAP entry. The DN is escaped; the values are not."""

    dn: str
    attributes: Attributes


class Change(NamedTuple):
    """One write. A `modify` replaces the attributes given; one with no values is removed."""

    kind: Literal["add", "modify", "delete"]
    dn: str
    attributes: Attributes


def escape_dn_value(value: str) -> str:
    """Make any text fit to stand after the `=` in a DN."""
    return _DN_SPECIAL.sub(lambda special: f"\\{ord(special[0]):02X}", value)


def parse_dn(dn: str) -> DnKey:
    """A DN as (attribute in lower case, value) pairs, leaf first. Equal DNs give equal keys."""
    pairs = (rdn.partition("=") for rdn in (_RDN.findall(dn) if "\\" in dn else dn.split(",")))
    return tuple((name.strip().lower(), _unescape_dn_value(value)) for name, _, value in pairs)


def _unescape_dn_value(value: str) -> str:
    if "\\" not in value:
        return value
    raw = _DN_ESCAPE.sub(
        lambda escape: bytes([int(escape[1], 16)]) if len(escape[1]) == 2 else escape[1],
        value.encode(),
    )
    return raw.decode(errors="replace")


def format_line(name: str, value: str) -> str:
    """One attribute line, in base64 unless plainly safe. It is never folded, so that grep works."""
    if _SAFE_VALUE.fullmatch(value):
        return f"{name}: {value}\n"
    return f"{name}:: {base64.b64encode(value.encode(errors='replace')).decode()}\n"


def format_entry(entry: Entry) -> str:
    """An entry with the blank line that ends it."""
    return f"{format_line('dn', entry.dn)}{_format_attributes(entry.attributes)}\n"


def format_change(change: Change) -> str:
    """A change record with the blank line that ends it."""
    if change.kind == "modify":
        body = "".join(
            f"replace: {name}\n{_format_attributes({name: values})}-\n"
            for name, values in change.attributes.items()
        )
    else:
        body = _format_attributes(change.attributes)
    return f"{format_line('dn', change.dn)}changetype: {change.kind}\n{body}\n"


def _format_attributes(attributes: Attributes) -> str:
    return "".join([format_line(name, one) for name, many in attributes.items() for one in many])


def parse_ldif(text: str) -> Iterator[Entry]:
    """Read LDIF entries. Raises ValueError."""
    dn: str | None = None
    attributes: dict[str, list[str]] = {}
    for line in [*text.replace("\n ", "").split("\n"), ""]:
        name, colon, value = line.partition(":")
        if not line:
            if dn is not None:
                yield Entry(dn, attributes)
            dn, attributes = None, {}
            continue
        if line[0] == "#":
            continue
        if not colon:
            raise ValueError(f"no colon in the line {line[:40]!r}")
        if value[:1] == ":":
            value = base64.b64decode(value[1:]).decode(errors="replace")
        else:
            value = value.lstrip(" ")
        if name in attributes:
            attributes[name].append(value)
        elif dn is not None:
            attributes[name] = [value]
        elif name.lower() == "dn":
            dn = value
        elif name != "version":
            raise ValueError(f"an entry starts with '{name[:40]}', not with 'dn'")
