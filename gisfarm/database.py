"""SQLite files in the state folder: private, versioned, and never replaced when unreadable."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from gisfarm.errors import StateError
from gisfarm.frozen import mutable
from gisfarm.state import WRITABLE_REMEDY, locked, open_private, private_folder, state_errors

LOCK_WAIT_SECONDS = 30


@mutable
class Format:
    """One kind of file, through all its versions."""

    contents: str
    # Four letters that tell this kind of file from any other.
    tag: bytes
    # Entry n has the statements that lead from version n to n + 1. Released entries never change.
    migrations: Sequence[Sequence[str]]
    damage_remedy: str

    @contextlib.contextmanager
    def open(
        self, path: Path, *, create: bool = True, upgrade: bool = True
    ) -> Iterator[sqlite3.Connection]:
        """Open a file at today's version. Any failure of it, in the block too, is a StateError.

        Without `create`, a file that does not exist reads as empty. Without `upgrade`, one of
        an older version is refused, and so left as it is.
        """
        with state_errors(path):
            exists = path.exists()
            # Closing a descriptor of an existing file would drop this process's locks on it.
            if create and not exists:
                private_folder(path.parent)
                os.close(open_private(str(path), os.O_RDWR | os.O_CREAT))
        name = path if exists or create else ":memory:"
        with self.errors(path):
            connection = sqlite3.connect(name, timeout=LOCK_WAIT_SECONDS, isolation_level=None)
            with contextlib.closing(connection):
                if name != path:
                    self._migrate(connection, path)
                elif self._version(connection, path) < len(self.migrations):
                    if not upgrade:
                        raise StateError(f"{path}: the {self.contents} has not been upgraded yet")
                    # SQLite does not wait for its own lock when it changes the journal mode.
                    with locked(path.with_name(f".{path.name}.lock"), LOCK_WAIT_SECONDS):
                        # With a write-ahead log, no reader ever holds up a writer.
                        connection.execute("PRAGMA journal_mode = WAL")
                        self._migrate(connection, path)
                connection.execute("PRAGMA synchronous = FULL")
                yield connection

    @contextlib.contextmanager
    def errors(self, path: Path) -> Iterator[None]:
        """Turn a failure of SQLite into a StateError."""
        try:
            yield
        except sqlite3.OperationalError as error:
            remedy = WRITABLE_REMEDY
            if "locked" in str(error):
                remedy = "end the program that is writing to it, and try again"
            raise StateError(f"{path}: {error}", remedy=remedy) from None
        except sqlite3.DatabaseError as error:
            raise self.damaged(path, str(error)) from None

    def damaged(self, path: Path, cause: str) -> StateError:
        return StateError(
            f"{path}: the {self.contents} is damaged: {cause}",
            remedy=f"move {path.name}* away; {self.damage_remedy}",
        )

    def _version(self, connection: sqlite3.Connection, path: Path) -> int:
        application, version, tables = connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != int.from_bytes(self.tag, "big") and (application or version or tables):
            raise self.damaged(path, "it is a database of another program")
        if version > len(self.migrations):
            raise StateError(
                f"{path}: a newer gisfarm wrote this {self.contents} (format {version}; "
                f"this release reads up to {len(self.migrations)})",
                remedy="upgrade gisfarm",
            )
        return int(version)

    def _migrate(self, connection: sqlite3.Connection, path: Path) -> None:
        with transaction(connection):
            for migration in self.migrations[self._version(connection, path) :]:
                for statement in migration:
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {int.from_bytes(self.tag, 'big')}")
            connection.execute(f"PRAGMA user_version = {len(self.migrations)}")


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield
