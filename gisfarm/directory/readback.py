"""What a directory holds of a subtree, kept as the server's text so that little need be parsed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gisfarm.ldif import Entry, parse_ldif


class ReadBack:
    """`records` are entries as unfolded LDIF, each without the blank line that ends it."""

    def __init__(self, records: Iterable[str] = ()) -> None:
        # A server may give attributes and values in any order.
        self._records = {hash(frozenset(record.split("\n"))): record for record in records}

    def __len__(self) -> int:
        return len(self._records)

    def take(self, entry: Entry) -> bool:
        """Remove the record that has this entry's very lines, and say whether there was one.

        An equal entry that is spelt otherwise, as in base64, stays for a closer look.
        """
        lines = [f"{name}: {one}" for name, many in entry.attributes.items() for one in many]
        lines.append(f"dn: {entry.dn}")
        return self._records.pop(hash(frozenset(lines)), None) is not None

    def drain(self) -> Iterator[Entry]:
        """Remove and parse all that are left."""
        for key in list(self._records):
            yield from parse_ldif(self._records.pop(key))
