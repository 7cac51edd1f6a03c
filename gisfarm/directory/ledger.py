"""Remembers what a directory was last given, so that a run need not read it back.

A ledger is believed only while the root entry carries the stamp that the ledger noted. A run
that writes changes that stamp first and last. So a kill, a wipe, a restored backup or another
publisher all show as a different stamp, and the next run reads everything back.
"""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Optional

from gisfarm.ldif import Attributes
from gisfarm.state import load_disposable, save_disposable, state_errors

FORMAT_VERSION = 1
_LONG_LIST = 100

# By attribute name in lower case, a checksum of its values.
Digests = dict[str, int]


class Origin(NamedTuple):
    """Which run published a tree, and where."""

    server: str
    schema: str
    config_file: Optional[str]
    # Whether --schema chose the schema, rather than the configuration.
    by_flag: bool = False


class Ledger(NamedTuple):
    origin: Origin
    root_dn: str
    stamp: str
    published_at: int
    verified_at: int
    # Job entries are not listed: they are those of this stored snapshot, rendered in this way.
    jobs_serial: Optional[str]
    job_recipe: str
    entries: dict[str, Digests]
    site_entries: Optional[dict[str, Digests]] = None


class Digester:
    """Checksums attributes, and a long list that many entries share only once."""

    def __init__(self) -> None:
        # The list is kept beside its checksum so that its id cannot be reused.
        self._of_long_lists: dict[int, tuple[Sequence[str], int]] = {}

    def __call__(self, attributes: Attributes) -> Digests:
        return {name.lower(): self._digest(values) for name, values in attributes.items()}

    def _digest(self, values: Sequence[str]) -> int:
        if len(values) < _LONG_LIST:
            return _checksum(values)
        if id(values) not in self._of_long_lists:
            self._of_long_lists[id(values)] = (values, _checksum(values))
        return self._of_long_lists[id(values)][1]


def _checksum(values: Sequence[str]) -> int:
    # Sorted, since a server may return values in any order.
    data = "\0".join(sorted(values)).encode(errors="replace")
    return len(data) << 32 | zlib.crc32(data)


class Ledgers:
    """The ledgers of one state folder. One that is missing or unreadable costs one read-back."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "ledgers"

    def load(self, server: str, root_dn: str) -> Ledger | None:
        ledger = _read(self._file(server, root_dn))
        return ledger if ledger and ledger.root_dn == root_dn else None

    def save(self, ledger: Ledger) -> None:
        body = json.dumps(ledger._asdict()).encode()
        save_disposable(self._file(ledger.origin.server, ledger.root_dn), FORMAT_VERSION, body)

    def remove(self, ledger: Ledger) -> None:
        with state_errors(self._folder):
            self._file(ledger.origin.server, ledger.root_dn).unlink(missing_ok=True)

    def others(self, server: str, root_dns: Sequence[str]) -> Iterator[Ledger]:
        """The ledgers for this server but for those of `root_dns`."""
        known = {self._file(server, dn) for dn in root_dns}
        with contextlib.suppress(OSError):
            for file in sorted(set(self._folder.glob("*.json")) - known):
                if (ledger := _read(file)) and ledger.origin.server == server:
                    yield ledger

    def _file(self, server: str, root_dn: str) -> Path:
        return self._folder / f"{_checksum([server, root_dn]):x}.json"


def _read(file: Path) -> Ledger | None:
    if not (body := load_disposable(file, FORMAT_VERSION)):
        return None
    fields = json.loads(body)
    return Ledger(**{**fields, "origin": Origin(*fields["origin"])})
