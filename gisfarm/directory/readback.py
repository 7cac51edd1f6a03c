"""What a directory holds of a subtree, kept as the server's text so that little need be parsed."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from gisfarm.ldif import Entry, parse_ldif

_BLOCK_RECORDS = 500


class ReadBack:
    """`records` are entries as unfolded LDIF, each without the blank line that ends it."""

    def __init__(self, records: Iterable[str] = ()) -> None:
        # The records' positions, by their lines, which a server may give in any order.
        self._positions: dict[int, int] = {}
        # Compressed, since the text of 100,000 jobs takes 50 MB.
        self._blocks: list[bytes] = []
        unread = iter(records)
        while block := list(islice(unread, _BLOCK_RECORDS)):
            for position, record in enumerate(block, len(self._blocks) * _BLOCK_RECORDS):
                self._positions[hash(frozenset(record.split("\n")))] = position
            self._blocks.append(zlib.compress("\n\n".join(block).encode(), 1))

    def __len__(self) -> int:
        return len(self._positions)

    def take(self, entry: Entry) -> bool:
        """Strike off the record that has this entry's very lines, and say whether there was one.

        An equal entry that is spelt otherwise, as in base64, stays for a closer look.
        """
        lines = [f"{name}: {one}" for name, many in entry.attributes.items() for one in many]
        lines.append(f"dn: {entry.dn}")
        return self._positions.pop(hash(frozenset(lines)), None) is not None

    def rest(self) -> Iterator[Entry]:
        """Those that have not been taken, in the server's order."""
        for number, positions in groupby(self._positions.values(), lambda at: at // _BLOCK_RECORDS):
            block = zlib.decompress(self._blocks[number]).decode().split("\n\n")
            for position in positions:
                yield from parse_ldif(block[position % _BLOCK_RECORDS])
