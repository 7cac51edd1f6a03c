"""LDIF (RFC 2849) and distinguished names (RFC 4514). All escaping is here."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

LINE_WIDTH = 76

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


def format_line(name: str, value: str, *, fold: bool = True) -> str:
    """One attribute line with its line end, in base64 unless the value is plainly safe."""
    if _SAFE_VALUE.fullmatch(value):
        line = f"{name}: {value}"
    else:
        line = f"{name}:: {base64.b64encode(value.encode(errors='replace')).decode()}"
    if fold and len(line) > LINE_WIDTH:
        rest = range(LINE_WIDTH, len(line), LINE_WIDTH - 1)
        line = "\n ".join([line[:LINE_WIDTH], *(line[at : at + LINE_WIDTH - 1] for at in rest)])
    return line + "\n"


def format_entry(entry: Entry, *, fold: bool = True) -> str:
    """An entry with the blank line that ends it."""
    lines = [format_line("dn", entry.dn, fold=fold)]
    for name, values in entry.attributes.items():
        lines += [format_line(name, value, fold=fold) for value in values]
    return "".join(lines) + "\n"


def parse_entries(lines: Iterable[str]) -> Iterator[Entry]:
    """Read LDIF entries from lines, with or without their line ends. Raises ValueError."""
    dn: str | None = None
    attributes: dict[str, list[str]] = {}
    for line in _unfolded(lines):
        if not line:
            if dn is not None:
                yield Entry(dn, attributes)
            dn, attributes = None, {}
        elif line[0] != "#":
            name, value = _parse_line(line)
            if dn is not None:
                attributes.setdefault(name, []).append(value)
            elif name.lower() == "dn":
                dn = value
            elif name != "version":
                raise ValueError(f"an entry starts with '{name[:40]}', not with 'dn'")


def _parse_line(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon:
        raise ValueError(f"no colon in the line {line[:40]!r}")
    if value.startswith(":"):
        return name, base64.b64decode(value[1:]).decode(errors="replace")
    return name, value.lstrip(" ")


def _unfolded(lines: Iterable[str]) -> Iterator[str]:
    """Logical lines, and a last blank one that ends the last entry."""
    pending = ""
    for line in lines:
        line = line.rstrip("\r\n")
        if line.startswith(" "):
            pending += line[1:]
        else:
            yield pending
            pending = line
    yield pending
    yield ""
