"""Reads a grid-mapfile: lines of `"subject" user1,user2`, where `.name` is a pool of users."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from gisfarm.config.grid import VO_NAME
from gisfarm.errors import InputError
from gisfarm.gateway_helper.folder import cause_of
from gisfarm.grid.files import patiently, text_of
from gisfarm.model import Problem
from gisfarm.textfiles import decode

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_SUBJECT_LENGTH = 2048
MAX_LINES_NAMED = 10

_SUBJECT = r'"([^"\\]*(?:\\.[^"\\]*)*)"\s*|((?:[^\s"\\]|\\.)+)\s+'
_USER = r"[\w.][\w.@$-]*"
_LINE = re.compile(rf"(?:{_SUBJECT})({_USER}(?:\s*,\s*{_USER})*)(?:\s*,)?(?:\s+#.*)?")
# Nearly every line is like this, and needs no further look.
_PLAIN_LINE = re.compile(rf'"(/(?!VO=)[A-Z]+=[ !#-)+-\[\]-~]{{1,1000}})" ({_USER})', re.ASCII)
_ESCAPE = re.compile(rb"\\(?:x([0-9A-Fa-f]{2})|(.))")
# A subject's first part holds a `=`; that of a VOMS attribute is the VO's name.
_FQAN = re.compile(rf"/(?:VO=(?=[^/]*/GROUP=))?({VO_NAME})(?:/|\Z)")
# An escaped star is none, and that of a host certificate's `CN=*.example.org` is part of its name.
_NO_WILDCARD = re.compile(r"\\.|CN=\*(?:\.[\w-]+){2,}")


class Mapfile(NamedTuple):
    """Local users and pools, by subject and by the VO of a VOMS attribute."""

    subjects: dict[str, tuple[str, ...]]
    vos: dict[str, tuple[str, ...]]


def vo_of_fqan(fqan: str) -> str | None:
    """`atlas`, from `/atlas/Role=production`."""
    match = _FQAN.match(fqan)
    return match[1] if match else None


def read_mapfile(path: Path, problems: list[Problem]) -> Mapfile:
    """The good lines of a file. The bad ones are named in `problems`."""
    try:
        mapfile, faults = parse_mapfile(text_of(patiently(_read, path), MAX_FILE_BYTES))
    except (OSError, InputError) as error:
        problems.append(Problem("the grid-mapfile cannot be read", f"{path}: {cause_of(error)}"))
        return Mapfile({}, {})
    problems += [
        Problem(f"line {number} of the grid-mapfile is skipped", f"{path}:{number}: {cause}")
        for number, cause in faults[:MAX_LINES_NAMED]
    ]
    if more := len(faults[MAX_LINES_NAMED:]):
        problems.append(Problem(f"further lines of the grid-mapfile are skipped: {more}"))
    return mapfile


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_FILE_BYTES + 1)


def parse_mapfile(text: str) -> tuple[Mapfile, list[tuple[int, str]]]:
    """The mappings, and the number and the fault of each bad line."""
    mapfile, faults = Mapfile({}, {}), []
    for number, line in enumerate(text.split("\n"), 1):
        if plain := _PLAIN_LINE.fullmatch(line):
            mapfile.subjects.setdefault(plain[1], (plain[2],))
            continue
        line = line.strip()
        if not line or line.startswith(("#", "```")):
            continue
        try:
            subject, users = _parse_line(line)
        except ValueError as error:
            faults.append((number, str(error)))
            continue
        if vo := vo_of_fqan(subject):
            mapfile.vos[vo] = mapfile.vos.get(vo, ()) + users
        else:
            # A gateway stops at the first line that matches.
            mapfile.subjects.setdefault(subject, users)
    return mapfile, faults


def _parse_line(line: str) -> tuple[str, tuple[str, ...]]:
    if len(line) > 8 * MAX_SUBJECT_LENGTH:
        raise ValueError(f"longer than the limit of {8 * MAX_SUBJECT_LENGTH:,} characters")
    match = _LINE.fullmatch(line)
    if not match:
        raise ValueError(_fault_of(line))
    subject = match[1] or match[2] or ""
    if "\\" in subject:
        subject = decode(_ESCAPE.sub(_unescaped, subject.encode()))
    if not subject.strip():
        raise ValueError("the subject is empty")
    if not vo_of_fqan(subject) and "*" in _NO_WILDCARD.sub("", match[1] or match[2]):
        raise ValueError("a pattern cannot be published as a subject")
    if len(subject) > MAX_SUBJECT_LENGTH:
        raise ValueError(f"the subject is longer than {MAX_SUBJECT_LENGTH:,} characters")
    if not subject.isprintable() and re.search(r"[\x00-\x1f\x7f]", subject):
        raise ValueError("the subject holds a control character")
    if match[2] and subject[0] in "'“”‘":
        raise ValueError('the subject needs plain double quotes (")')
    if "=" not in subject and not vo_of_fqan(subject):
        raise ValueError("expected a subject such as /DC=org/CN=Ann, or a VOMS attribute")
    users = match[3]
    return subject, tuple(map(str.strip, users.split(","))) if "," in users else (users,)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)]) if escape[1] else escape[2]


def _fault_of(line: str) -> str:
    subject = re.match(_SUBJECT, line + " ")
    if not subject:
        return "a double quote is not closed" if line[0] == '"' else "a double quote is misplaced"
    if subject.end() >= len(line):
        return "no local user follows the subject"
    return 'expected "subject" user1,user2, with double quotes around the subject'
