"""Searches that yield every entry or fail: through ldapsearch where it exists, else ldap3."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from gisfarm.directory import tools
from gisfarm.directory.connection import connect
from gisfarm.directory.failures import NO_SUCH_OBJECT, refusal, unreachable
from gisfarm.directory.target import Target
from gisfarm.ldif import Entry, parse_entries

_SIZE_LIMIT_EXCEEDED = 4
_FIRST_CLIENT_ERROR = 128
_PAGE_SIZE = 500
_PAGING_CONTROL = "1.2.840.113556.1.4.319"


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
