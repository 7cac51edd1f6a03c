"""Searches a directory and writes to it. An incomplete answer is an error.

OpenLDAP's tools do the work where they are installed: they are 10 to 20 times as fast as ldap3,
and done with a small job before ldap3 has been imported. Elsewhere ldap3 does it.
"""

from __future__ import annotations

import contextlib
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice, repeat
from typing import Any, Literal, NamedTuple, TypeVar

from gisfarm.background import Background
from gisfarm.directory import tools
from gisfarm.directory.installation import find_program
from gisfarm.directory.target import NO_SUCH_OBJECT, Target, referred, refusal, unreachable
from gisfarm.errors import DirectoryError
from gisfarm.ldif import Change, Entry, format_change, format_entry, parse_ldif

BATCH_CHANGES = 1000

_SIZE_LIMIT_EXCEEDED = 4
_OTHER_ERROR = 80
_FIRST_CLIENT_ERROR = 128
_PAGE_SIZE = 500
_PAGING_CONTROL = "1.2.840.113556.1.4.319"
# Refusals that concern one entry. Any other would meet every later change too.
_ENTRY_ERRORS = {16, 17, 18, 19, 20, 21, 32, 34, 50, 53, 64, 65, 66, 67, 68, 69}
_REJECTION = re.compile(
    r"^# Error: (?P<cause>.*?) \((?P<code>-?\d+)\)(?:.*?additional info: (?P<info>.*))?.*\n"
    r"(?:.*\n)*?(?P<dn>dn:.*)",
    re.MULTILINE,
)
# ldapsearch prints a referral as a comment, and exits with 0.
_REFERRAL = "\n# ref"
_Found = TypeVar("_Found", Entry, str)


class Search(NamedTuple):
    base: str
    filter: str
    # None asks for DNs alone.
    attributes: Sequence[str] | None = None
    scope: Literal["base", "one", "sub"] = "sub"
    limit: int | None = None


class Refusal(NamedTuple):
    dn: str
    code: int
    message: str


class FullError(DirectoryError):
    """The server cannot store any more."""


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


def client_for(target: Target, inherited: Sequence[int] = ()) -> Client:
    """`inherited` are file descriptors that a tool keeps open for as long as it writes."""
    ldapsearch = tools.find_tool("ldapsearch")
    # Both tools come in one package, so the version of ldapsearch stands for both.
    ldapmodify = ldapsearch and find_program("ldapmodify")
    if ldapsearch and ldapmodify:
        return _ToolClient(target, ldapsearch, str(ldapmodify), inherited)
    return _Ldap3Client(target)


def search(target: Target, wanted: Search) -> Iterator[Entry]:
    return client_for(target).search(wanted)


class Client(ABC):
    def __init__(self, target: Target) -> None:
        self.target = target

    def search(self, wanted: Search) -> Iterator[Entry]:
        """The entries; none if the base is missing. An incomplete answer raises DirectoryError."""
        return self._complete(wanted, self._search(wanted))

    def records(self, wanted: Search) -> Iterator[str]:
        """Like `search`, but each entry is unfolded LDIF without its last line end."""
        return self._complete(wanted, self._records(wanted))

    def _complete(self, wanted: Search, answer: Iterator[_Found]) -> Iterator[_Found]:
        if wanted.limit == 0:
            return
        count = 0
        try:
            for entry in answer:
                count += 1
                yield entry
        except _EndedError as ended:
            is_complete = {NO_SUCH_OBJECT: count == 0, _SIZE_LIMIT_EXCEEDED: count == wanted.limit}
            if not is_complete.get(ended.code):
                raise refusal(self.target, ended.code, ended.detail) from None

    def write(self, batch: Sequence[Change]) -> list[Refusal]:
        """Send changes in order, and return those refused. Any wider failure raises."""
        refusals = []
        for refused in self._write(batch):
            if refused.code < 0:
                raise unreachable(self.target, refused.message)
            if refused.code == _OTHER_ERROR:
                raise FullError(
                    f"{self.target.label} cannot store entries; its database or its disk is "
                    f"probably full (LDAP error 80: {refused.message})",
                    remedy="raise the database's maxsize, or free some disk space",
                )
            if refused.code not in _ENTRY_ERRORS:
                raise refusal(self.target, refused.code, refused.message)
            refusals.append(refused)
        return refusals

    @abstractmethod
    def _search(self, wanted: Search) -> Iterator[Entry]: ...

    @abstractmethod
    def _records(self, wanted: Search) -> Iterator[str]: ...

    @abstractmethod
    def _write(self, batch: Sequence[Change]) -> Iterable[Refusal]: ...


class Writer:
    """Sends any number of changes, in batches."""

    def __init__(self, target: Target, inherited: Sequence[int] = ()) -> None:
        self.target = target
        self._inherited = inherited

    @cached_property
    def client(self) -> Client:
        return client_for(self.target, self._inherited)

    def apply(self, changes: Iterable[Change]) -> Iterator[tuple[int, list[Refusal]]]:
        """Send changes as if in order. For each batch, yield its size and the changes refused.

        While the server takes one batch, the next is drawn from `changes`. Where their order does
        not matter, both are sent at once: a server idles half the time for a single client.
        """
        sent: list[tuple[list[Change], Background[list[Refusal]]]] = []
        try:
            for batch in _batches(iter(changes)):
                while sent and (len(sent) > 1 or not _may_overtake(batch, sent[0][0])):
                    earlier, sending = sent.pop(0)
                    yield len(earlier), sending.result()
                sent.append((batch, Background(partial(self.client.write, batch))))
            for batch, sending in sent:
                yield len(batch), sending.result()
        finally:
            # After a failure too, nothing is written once this has returned.
            for _, sending in sent:
                with contextlib.suppress(DirectoryError):
                    sending.result()


def _batches(changes: Iterator[Change]) -> Iterator[list[Change]]:
    # The first batches are small, so that the server starts early.
    for size in chain([BATCH_CHANGES // 8, BATCH_CHANGES // 4], repeat(BATCH_CHANGES // 2)):
        if not (batch := list(islice(changes, size))):
            return
        yield batch


def _may_overtake(later: Sequence[Change], earlier: Sequence[Change]) -> bool:
    """Whether no change can depend on another: on its parent, its entry or the room it frees."""
    if any(one.kind == "delete" for one in earlier) and any(one.kind == "add" for one in later):
        return False
    dns = {change.dn for change in (*earlier, *later)}
    return len(dns) == len(earlier) + len(later) and len({dn.count(",") for dn in dns}) == 1


class _ToolClient(Client):
    def __init__(
        self, target: Target, ldapsearch: str, ldapmodify: str, inherited: Sequence[int]
    ) -> None:
        super().__init__(target)
        self._ldapsearch, self._ldapmodify, self._inherited = ldapsearch, ldapmodify, inherited

    def _search(self, wanted: Search) -> Iterator[Entry]:
        for text in self._texts(wanted):
            yield from parse_ldif(text)

    def _records(self, wanted: Search) -> Iterator[str]:
        for text in self._texts(wanted):
            yield from filter(None, text.split("\n\n"))

    def _texts(self, wanted: Search) -> Iterator[str]:
        arguments = ["-LLL", "-o", "ldif-wrap=no", "-b", wanted.base, "-s", wanted.scope]
        arguments += ["-z", str(wanted.limit or 0), wanted.filter, *(wanted.attributes or ["1.1"])]
        output = tools.tool_output(self.target, self._ldapsearch, arguments)
        try:
            with contextlib.closing(output):
                for text in _whole_records(output):
                    if url := f"\n{text}".partition(_REFERRAL)[2]:
                        raise referred(self.target, url.partition("\n")[0])
                    yield text
        except tools.ToolError as error:
            raise _EndedError(*self._result_of(error)) from None

    def _write(self, batch: Sequence[Change]) -> list[Refusal]:
        # A file, not a pipe: after a kill, the tool must not find half a record.
        with tempfile.TemporaryFile() as ldif, tempfile.TemporaryFile() as rejected:
            ldif.write("".join(map(format_change, batch)).encode())
            ldif.seek(0)
            # No transaction, though it would halve slapd's work: an index that connects during
            # one never gets its changes.
            arguments = ["-c", "-S", f"/dev/fd/{rejected.fileno()}"]
            kept = (rejected.fileno(), *self._inherited)
            try:
                list(tools.tool_output(self.target, self._ldapmodify, arguments, ldif, kept))
            except tools.ToolError as error:
                if refusals := _parse_rejections(rejected.read().decode(errors="replace")):
                    return refusals
                raise refusal(self.target, *self._result_of(error)) from None
        return []

    def _result_of(self, error: tools.ToolError) -> tuple[int, str | None]:
        """The server's result code and words. Raises DirectoryError where it gave none."""
        if error.exit_code < _FIRST_CLIENT_ERROR and "ldap_start_tls" not in error.stderr:
            detail = re.search(r"(?i)(?:additional info\w*|referral): (.*)", error.stderr)
            return error.exit_code, detail and detail[1]
        if "timed out" not in error.stderr.lower():
            # The tool says "Can't contact LDAP server" whatever is wrong; ldap3 can tell what is.
            with _connect(self.target):
                pass
        raise unreachable(self.target, error.stderr.lower() or "OpenLDAP's tool was killed")


def _whole_records(chunks: Iterable[bytes]) -> Iterator[str]:
    """Only whole records are parsed, so that output cut short ends in the tool's own error."""
    pending: list[bytes] = []
    for chunk in chunks:
        pending.append(chunk)
        if b"\n\n" in chunk or chunk.startswith(b"\n"):
            whole, _, rest = b"".join(pending).rpartition(b"\n\n")
            pending = [rest]
            yield whole.decode(errors="replace")


def _parse_rejections(text: str) -> list[Refusal]:
    return [
        Refusal(
            next(parse_ldif(found["dn"])).dn, int(found["code"]), found["info"] or found["cause"]
        )
        for found in _REJECTION.finditer(text)
    ]


class _Ldap3Client(Client):
    def _search(self, wanted: Search) -> Iterator[Entry]:
        cookie = None
        with _connect(self.target) as connection:
            while True:
                connection.search(
                    wanted.base,
                    wanted.filter,
                    {"base": "BASE", "one": "LEVEL", "sub": "SUBTREE"}[wanted.scope],
                    dereference_aliases="NEVER",
                    attributes=list(wanted.attributes or ["1.1"]),
                    size_limit=wanted.limit or 0,
                    # Pages keep ldap3 from holding 100,000 entries at once.
                    paged_size=None if wanted.limit else _PAGE_SIZE,
                    paged_cookie=cookie,
                )
                yield from map(self._entry, connection.response or ())
                result = connection.result
                if result["result"]:
                    detail = result["message"] or " ".join(result["referrals"] or ())
                    raise _EndedError(result["result"], detail)
                paging = result.get("controls", {}).get(_PAGING_CONTROL)
                if not (cookie := paging and paging["value"]["cookie"]):
                    return

    def _records(self, wanted: Search) -> Iterator[str]:
        return (format_entry(entry).rstrip("\n") for entry in self._search(wanted))

    def _entry(self, item: dict[str, Any]) -> Entry:
        if item["type"] == "searchResRef":
            raise referred(self.target, " ".join(item["uri"]))
        attributes = {
            name: [value.decode(errors="replace") for value in values]
            for name, values in item["raw_attributes"].items()
            if values
        }
        return Entry(item["raw_dn"].decode(errors="replace"), attributes)

    def _write(self, batch: Sequence[Change]) -> Iterator[Refusal]:
        with _connect(self.target) as connection:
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


def _connect(target: Target) -> contextlib.AbstractContextManager[Any]:
    # Importing ldap3 takes as long as the rest of a small run.
    from gisfarm.directory.connection import connect

    return connect(target)
