"""The SQLite files of events: private, versioned, and never replaced when they are unreadable."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from gisfarm.errors import StateError
from gisfarm.history.database import LOCK_WAIT_SECONDS, transaction
from gisfarm.state import locked, open_private, private_folder, state_errors


@contextlib.contextmanager
def open_database(path: Path, migrations: Sequence[Sequence[str]]) -> Iterator[sqlite3.Connection]:
    """Entry n of `migrations` leads from version n to n + 1. Any failure is a StateError."""
    private_folder(path.parent)
    with state_errors(path):
        # Closing a descriptor would drop the locks of this process's other connections.
        if not path.exists():
            os.close(open_private(str(path), os.O_RDWR | os.O_CREAT))
    try:
        connection = sqlite3.connect(path, timeout=LOCK_WAIT_SECONDS, isolation_level=None)
        with contextlib.closing(connection):
            if _version(connection, path, len(migrations)) < len(migrations):
                _migrate(connection, path, migrations)
            connection.execute("PRAGMA synchronous = FULL")
            yield connection
    except sqlite3.OperationalError as error:
        raise StateError(
            f"{path}: {error}", remedy="make the state folder writable and give it room"
        ) from None
    except sqlite3.DatabaseError as error:
        raise StateError(
            f"{path}: damaged: {error}",
            remedy=f"move {path.name}* away; the events that wait in it are then lost",
        ) from None


def _version(connection: sqlite3.Connection, path: Path, newest: int) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise StateError(
            f"{path}: a newer gisfarm wrote this (format {version}; "
            f"this release reads up to {newest})",
            remedy="upgrade gisfarm",
        )
    return version


def _migrate(
    connection: sqlite3.Connection, path: Path, migrations: Sequence[Sequence[str]]
) -> None:
    with locked(path.with_suffix(".lock"), LOCK_WAIT_SECONDS):
        connection.execute("PRAGMA journal_mode = WAL")
        with transaction(connection):
            for migration in migrations[_version(connection, path, len(migrations)) :]:
                for statement in migration:
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(migrations)}")
