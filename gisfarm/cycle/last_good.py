"""Keeps each jobmanager's last good snapshot in the state folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from gisfarm.cycle.backlog import Cursor
from gisfarm.errors import StateError
from gisfarm.model import Snapshot
from gisfarm.snapshots import FOLDER, FORMAT_VERSION, decode_snapshot, encode_snapshot
from gisfarm.state import DamagedError, Header, NewerFormatError, StoredFile


class LastGood(NamedTuple):
    snapshot: Snapshot
    # Names this set of jobs, so that a ledger can say which set a directory holds.
    serial: str
    provider: str
    cursor: Cursor


def last_published_provider(state_dir: Path) -> str | None:
    files = (state_dir / FOLDER).glob("*.jsonl")
    headers = [StoredFile(path, FORMAT_VERSION).peek() for path in files]
    published = [
        (cursor.seen_at, str(header["provider"]))
        for header in headers
        if (cursor := _cursor(header)) and "provider" in header
    ]
    return max(published)[1] if published else None


class LastGoodFile(StoredFile):
    def __init__(self, state_dir: Path, jobmanager_id: str) -> None:
        name = f"{quote(jobmanager_id, safe='')}.jsonl"
        super().__init__(state_dir / FOLDER / name, FORMAT_VERSION)

    def cursor(self) -> Cursor | None:
        """That of the stored snapshot, without loading it."""
        return _cursor(self.peek())

    def load(self) -> LastGood | None:
        """None where there is none yet. Raises StateError for a damaged or a newer file."""
        try:
            if not (stored := self.read()):
                return None
            header, body = stored
            if not (cursor := _cursor(header)) or not header.keys() >= {"serial", "provider"}:
                raise DamagedError(f"{self.path}: its header is incomplete")
        except NewerFormatError:
            raise
        except StateError as error:
            raise StateError(f"the last good data cannot be read: {error}") from None
        return LastGood(decode_snapshot(body), header["serial"], header["provider"], cursor)

    def save(self, last_good: LastGood) -> None:
        snapshot, serial, provider, cursor = last_good
        self.write(encode_snapshot(snapshot), serial=serial, provider=provider, **cursor._asdict())


def _cursor(header: Header) -> Cursor | None:
    # Format 1 has one time for both.
    if isinstance(time := header.get("all_seen_at"), int):
        return Cursor(time, time)
    values: list[Any] = [header.get(name) for name in Cursor._fields]
    return Cursor(*values) if all(isinstance(value, int) for value in values) else None
