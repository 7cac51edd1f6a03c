"""Sends changes to a directory, and checks every result.

OpenLDAP's ldapmodify, where it is present, takes large batches, and all that go to the private
directory: it is done with a small one before ldap3 has been imported. ldap3 takes the rest.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from gisfarm.background import Background
from gisfarm.directory import tools
from gisfarm.directory.connection import connect
from gisfarm.directory.failures import refusal, unreachable
from gisfarm.directory.target import Target
from gisfarm.errors import DirectoryError
from gisfarm.ldif import Change, format_change, parse_entries

BATCH_CHANGES = 1000
BULK_VALUES = 60

_OTHER_ERROR = 80
_FIRST_CLIENT_ERROR = 128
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


class FullError(DirectoryError):
    """The server cannot store any more."""


class Writer:
    """`inherited` are file descriptors that a tool keeps open for as long as it writes."""

    def __init__(self, target: Target, inherited: Sequence[int] = ()) -> None:
        self.target = target
        self._inherited = inherited

    def apply(self, changes: Iterable[Change]) -> Iterator[tuple[int, list[Refusal]]]:
        """Send changes in order. For each batch, yield its size and the changes refused.

        While the server takes one batch, the next is drawn from `changes`.
        """
        batches = _batches(iter(changes))
        batch = next(batches, None)
        while batch:
            sending, size = Background(partial(self._send, batch)), len(batch)
            try:
                batch = next(batches, None)
            finally:
                refusals = sending.result()
            yield size, refusals

    def _send(self, batch: list[Change]) -> list[Refusal]:
        values = sum(1 + sum(map(len, change.attributes.values())) for change in batch)
        wants_tool = self.target.is_private or values > BULK_VALUES
        tool = tools.find_tool("ldapmodify") if wants_tool else None
        refusals = []
        for refused in self._send_by_tool(tool, batch) if tool else self._send_by_ldap3(batch):
            self._raise_if_general(refused)
            refusals.append(refused)
        return refusals

    def _send_by_ldap3(self, batch: list[Change]) -> Iterator[Refusal]:
        connection: Any
        with connect(self.target) as connection:
            for kind, dn, attributes in batch:
                # As bytes, since ldap3 would read backslashes in text as escapes.
                raw = {name: [one.encode() for one in many] for name, many in attributes.items()}
                if kind == "add":
                    connection.add(dn, attributes=raw)
                elif kind == "modify":
                    connection.modify(dn, {name: [("MODIFY_REPLACE", raw[name])] for name in raw})
                else:
                    connection.delete(dn)
                if code := connection.result["result"]:
                    result = connection.result
                    yield Refusal(dn, code, result["message"] or result["description"])

    def _send_by_tool(self, tool: str, batch: list[Change]) -> list[Refusal]:
        # A file, not a pipe: after a kill, the tool must not find half a record.
        with tempfile.TemporaryFile() as ldif, tempfile.TemporaryFile() as rejected:
            ldif.write("".join(map(format_change, batch)).encode())
            ldif.seek(0)
            # No transaction, though it would halve slapd's work: an index that connects during
            # one never gets its changes.
            arguments = ["-c", "-S", f"/dev/fd/{rejected.fileno()}"]
            kept = (rejected.fileno(), *self._inherited)
            try:
                list(tools.tool_output(self.target, tool, arguments, ldif, pass_fds=kept))
            except tools.ToolError as error:
                if refusals := _parse_rejections(rejected.read().decode(errors="replace")):
                    return refusals
                if error.exit_code < _FIRST_CLIENT_ERROR:
                    raise refusal(self.target, error.exit_code, error.stderr) from None
                raise unreachable(self.target, error.stderr) from None
        return []

    def _raise_if_general(self, refused: Refusal) -> None:
        if refused.code < 0:
            raise unreachable(self.target, refused.message)
        if refused.code == _OTHER_ERROR:
            raise FullError(
                f"{self.target.label} cannot store entries; its database or its disk is probably "
                f"full (LDAP error 80: {refused.message})",
                remedy="raise the database's maxsize, or free some disk space",
            )
        if refused.code not in _ENTRY_ERRORS:
            raise refusal(self.target, refused.code, refused.message)


def _batches(changes: Iterator[Change]) -> Iterator[list[Change]]:
    # The first is small, so that the server starts early.
    for size in chain([BATCH_CHANGES // 4], repeat(BATCH_CHANGES)):
        if not (batch := list(islice(changes, size))):
            return
        yield batch


def _parse_rejections(text: str) -> list[Refusal]:
    return [
        Refusal(
            next(parse_entries([found["dn"]])).dn,
            int(found["code"]),
            found["info"] or found["cause"],
        )
        for found in _REJECTION.finditer(text)
    ]
