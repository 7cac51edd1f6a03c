"""Searches a directory and writes to it. An incomplete answer is an error."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, Literal, NamedTuple

from gisfarm.background import Background
from gisfarm.directory import tools
from gisfarm.directory.connection import connect
from gisfarm.directory.target import NO_SUCH_OBJECT, Target, refusal, unreachable
from gisfarm.errors import DirectoryError
from gisfarm.ldif import Change, Entry, format_change, parse_entries

_SIZE_LIMIT_EXCEEDED = 4
_FIRST_CLIENT_ERROR = 128
_PAGE_SIZE = 500
_PAGING_CONTROL = "1.2.840.113556.1.4.319"
BATCH_CHANGES = 1000
BULK_VALUES = 60

_OTHER_ERROR = 80
# Refusals that concern one entry. Any other would meet every later change too.
_ENTRY_ERRORS = {16, 17, 18, 19, 20, 21, 32, 34, 50, 53, 64, 65, 66, 67, 68, 69}
_REJECTION = re.compile(
    r"^# Error: (?P<cause>.*?) \((?P<code>-?\d+)\)(?:.*?additional info: (?P<info>.*))?.*\n"
    r"(?:.*\n)*?(?P<dn>dn:.*)",
    re.MULTILINE,
)


class Search(NamedTuple):
    base: str
    filter: str
    # None asks for DNs alone.
    attributes: Sequence[str] | None = None
    scope: Literal["base", "one", "sub"] = "sub"
    limit: int | None = None


class _EndedError(Exception):
    def __init__(self, code: int, detail: str | None) -> None:
        self.code = code
        self.detail = detail


def escape_filter_value(value: str) -> str:
    """Make any text stand for itself in a filter (RFC 4515)."""
    escaped = re.sub(
        rb"[^\w./-]", lambda byte: b"\\%02x" % byte[0][0], value.encode(errors="replace")
    )
    return escaped.decode()


def search(target: Target, wanted: Search) -> Iterator[Entry]:
    """The entries; none if the base is missing. An incomplete answer raises DirectoryError."""
    if wanted.limit == 0:
        return
    tool = tools.find_tool("ldapsearch")
    count = 0
    try:
        for entry in _by_tool(target, wanted, tool) if tool else _by_ldap3(target, wanted):
            count += 1
            yield entry
    except _EndedError as ended:
        is_complete = {NO_SUCH_OBJECT: count == 0, _SIZE_LIMIT_EXCEEDED: count == wanted.limit}
        if not is_complete.get(ended.code):
            raise refusal(target, ended.code, ended.detail) from None


def _by_tool(target: Target, wanted: Search, tool: str) -> Iterator[Entry]:
    arguments = ["-LLL", "-o", "ldif-wrap=no", "-b", wanted.base, "-s", wanted.scope]
    arguments += ["-z", str(wanted.limit or 0), wanted.filter, *(wanted.attributes or ["1.1"])]
    try:
        with contextlib.closing(tools.tool_output(target, tool, arguments)) as chunks:
            yield from _entries(chunks)
    except tools.ToolError as error:
        if error.exit_code < _FIRST_CLIENT_ERROR and "ldap_start_tls" not in error.stderr:
            detail = re.search(r"(?i)additional info\w*: (.*)", error.stderr)
            raise _EndedError(error.exit_code, detail and detail[1]) from None
        if "timed out" not in error.stderr.lower():
            # The tool says "Can't contact LDAP server" whatever is wrong; ldap3 can tell what is.
            with connect(target):
                pass
        raise unreachable(target, error.stderr.lower() or "ldapsearch was killed") from None


def _entries(chunks: Iterable[bytes]) -> Iterator[Entry]:
    """Only whole entries are parsed, so that output cut short ends in the tool's own error."""
    pending: list[bytes] = []
    for chunk in chunks:
        pending.append(chunk)
        if b"\n\n" in chunk or chunk.startswith(b"\n"):
            whole, _, rest = b"".join(pending).rpartition(b"\n\n")
            pending = [rest]
            for text in whole.decode(errors="replace").split("\n\n"):
                yield from _parsed(text)


def _parsed(text: str) -> Iterable[Entry]:
    """Most entries are nothing but `name: value` lines, which a plain loop reads twice as fast."""
    first, *lines = text.split("\n")
    if first.startswith("dn: ") and "::" not in text and "\n " not in text:
        attributes: dict[str, list[str]] = {}
        for line in lines:
            name, separator, value = line.partition(": ")
            if not separator:
                break
            if name in attributes:
                attributes[name].append(value)
            else:
                attributes[name] = [value]
        else:
            return [Entry(first[len("dn: ") :], attributes)]
    return parse_entries([first, *lines])


def _by_ldap3(target: Target, wanted: Search) -> Iterator[Entry]:
    scope = {"base": "BASE", "one": "LEVEL", "sub": "SUBTREE"}[wanted.scope]
    cookie = None
    with connect(target) as connection:
        while True:
            connection.search(
                wanted.base,
                wanted.filter,
                scope,  # type: ignore[arg-type]
                dereference_aliases="NEVER",
                attributes=list(wanted.attributes or ["1.1"]),
                size_limit=wanted.limit or 0,
                # Pages keep ldap3 from holding 100,000 entries at once.
                paged_size=None if wanted.limit else _PAGE_SIZE,
                paged_cookie=cookie,
            )
            for item in connection.response or ():
                if item["type"] == "searchResEntry":
                    attributes = {
                        name: [value.decode(errors="replace") for value in values]
                        for name, values in item["raw_attributes"].items()
                        if values
                    }
                    yield Entry(item["raw_dn"].decode(errors="replace"), attributes)
            if connection.result["result"]:
                raise _EndedError(connection.result["result"], connection.result["message"])
            paging = connection.result.get("controls", {}).get(_PAGING_CONTROL)
            if not (cookie := paging and paging["value"]["cookie"]):
                return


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
