"""Sends changes to a directory and reads a subtree back, and checks every result.

ldap3 does small work. Large work goes through OpenLDAP's tools where they are present.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from gisfarm.directory.failures import NO_SUCH_OBJECT, refusal, unreachable
from gisfarm.directory.target import Target
from gisfarm.directory.tools import ToolError, find_tool, tool_output
from gisfarm.errors import DirectoryError
from gisfarm.ldif import Change, Entry, format_change, parse_entries

if TYPE_CHECKING:
    from ldap3 import Connection

BATCH_CHANGES = 1000
# Below this many values, ldap3 is done before a tool has started.
BULK_VALUES = 60

# What a server says of a DN in a schema that it lacks.
_INVALID_DN = 34
_OTHER_ERROR = 80
# Refusals that concern one entry. Any other would meet every later change too.
_ENTRY_ERRORS = {16, 17, 18, 19, 20, 21, 32, 34, 50, 53, 64, 65, 66, 67, 68, 69}
_REJECTION = re.compile(
    r"^# Error: (?P<cause>.*?) \((?P<code>-?\d+)\)(?:.*?additional info: (?P<info>.*))?.*\n"
    r"(?:.*\n)*?(?P<dn>dn:.*)",
    re.MULTILINE,
)


class Refusal(NamedTuple):
    dn: str
    code: int
    message: str


class Writer:
    """`inherited` are file descriptors that a tool keeps open for as long as it writes."""

    def __init__(
        self, target: Target, connection: Connection, inherited: Sequence[int] = ()
    ) -> None:
        self.target = target
        self._connection = connection
        self._inherited = inherited

    def stamp_of(self, dn: str) -> str | None:
        """Text that changes with each write to an entry, or None where there is no such entry."""
        found = self._search(dn, "BASE", ["entryCSN", "modifyTimestamp"])
        return str(sorted(found[0].attributes.items())) if found else None

    def matches(self, dn: str, where: str) -> bool:
        return bool(self._search(dn, "BASE", ["1.1"], where))

    def children(self, dn: str, where: str) -> list[str]:
        """The DNs just below `dn` that match a filter."""
        return [entry.dn for entry in self._search(dn, "LEVEL", ["1.1"], where)]

    def read_subtree(self, dn: str) -> Iterator[Entry]:
        """Every entry, or an error: deletions must never be worked out from a partial read."""
        if tool := _usable_tool("ldapsearch"):
            return parse_entries(self._lines_of_search(tool, dn))
        return iter(self._search(dn, "SUBTREE", ["*"]))

    def apply(self, changes: Iterable[Change]) -> Iterator[tuple[int, list[Refusal]]]:
        """Send changes in order. For each batch, yield its size and the changes refused."""
        remaining = iter(changes)
        while batch := list(islice(remaining, BATCH_CHANGES)):
            values = sum(1 + sum(map(len, change.attributes.values())) for change in batch)
            tool = _usable_tool("ldapmodify") if values > BULK_VALUES else None
            refusals = self._send_by_tool(tool, batch) if tool else self._send_by_ldap3(batch)
            for refused in refusals:
                self._raise_if_general(refused)
            yield len(batch), refusals

    def _send_by_ldap3(self, batch: list[Change]) -> list[Refusal]:
        connection: Any = self._connection
        refusals = []
        for kind, dn, attributes in batch:
            # As bytes, since ldap3 would read backslashes in text as escapes.
            raw = {name: [one.encode() for one in values] for name, values in attributes.items()}
            if kind == "add":
                connection.add(dn, attributes=raw)
            elif kind == "modify":
                connection.modify(dn, {name: [("MODIFY_REPLACE", raw[name])] for name in raw})
            else:
                connection.delete(dn)
            if code := connection.result["result"]:
                message = connection.result["message"] or connection.result["description"]
                refusals.append(Refusal(dn, code, message))
                self._raise_if_general(refusals[-1])
        return refusals

    def _send_by_tool(self, tool: str, batch: list[Change]) -> list[Refusal]:
        # A file, not a pipe: after a kill, the tool must not find half a record.
        with tempfile.TemporaryFile() as ldif, tempfile.TemporaryFile() as rejected:
            ldif.write("".join(map(format_change, batch)).encode())
            ldif.seek(0)
            arguments = ["-c", "-S", f"/dev/fd/{rejected.fileno()}"]
            descriptors = (rejected.fileno(), *self._inherited)
            try:
                for _ in tool_output(self.target, tool, arguments, ldif, pass_fds=descriptors):
                    pass
            except ToolError as error:
                if refusals := _parse_rejections(rejected.read().decode(errors="replace")):
                    return refusals
                raise self._tool_failure(error) from None
        return []

    def _raise_if_general(self, refused: Refusal) -> None:
        if refused.code < 0:
            raise unreachable(self.target, refused.message)
        if refused.code == _OTHER_ERROR:
            raise DirectoryError(
                f"{self.target.label} cannot store entries; its database or its disk is probably "
                f"full (LDAP error 80: {refused.message})",
                remedy="raise the database's maxsize, or free some disk space",
            )
        if refused.code not in _ENTRY_ERRORS:
            raise refusal(self.target, refused.code, refused.message)

    def _search(
        self, dn: str, scope: str, names: list[str], where: str = "(objectClass=*)"
    ) -> list[Entry]:
        connection: Any = self._connection
        connection.search(dn, where, scope, attributes=names)
        if connection.result["result"] not in (0, NO_SUCH_OBJECT, _INVALID_DN):
            raise refusal(self.target, connection.result["result"], connection.result["message"])
        return [
            Entry(
                found["dn"],
                {
                    name: [value.decode(errors="replace") for value in values]
                    for name, values in found["raw_attributes"].items()
                },
            )
            for found in connection.response or ()
            if found["type"] == "searchResEntry"
        ]

    def _lines_of_search(self, tool: str, dn: str) -> Iterator[str]:
        rest = ""
        try:
            for chunk in tool_output(self.target, tool, ["-LLL", "-o", "ldif_wrap=no", "-b", dn]):
                *lines, rest = (rest + chunk.decode("ascii", "replace")).split("\n")
                yield from lines
        except ToolError as error:
            if error.exit_code != NO_SUCH_OBJECT:
                raise self._tool_failure(error) from None

    def _tool_failure(self, error: ToolError) -> DirectoryError:
        if error.exit_code < 128:
            return refusal(self.target, error.exit_code, error.stderr)
        return unreachable(self.target, error.stderr)


def _usable_tool(name: str) -> str | None:
    try:
        tempfile.gettempdir()
    except OSError:
        # The tools need temporary files, and the disk is full.
        return None
    return find_tool(name)


def _parse_rejections(text: str) -> list[Refusal]:
    return [
        Refusal(
            next(parse_entries([found["dn"]])).dn,
            int(found["code"]),
            found["info"] or found["cause"],
        )
        for found in _REJECTION.finditer(text)
    ]
