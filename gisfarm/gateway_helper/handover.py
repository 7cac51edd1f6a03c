"""The SQLite file of one gateway's records. It also tells which files need no second reading."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gisfarm.errors import InputError
from gisfarm.gateway_helper import arc, gram
from gisfarm.gateway_helper.descriptions import Policy
from gisfarm.gateway_helper.folder import Folder, cause_of
from gisfarm.gateway_helper.record import Record, job_number

FOLDER = Path("/var/lib/gisfarm-gateways")
GATEWAYS = {"arc": arc, "gram": gram}
VERSION = 1
# How long a record outlives its file: as far back as a run asks for finished jobs.
_KEPT_SECONDS = 7 * 86400
# The CPU time that one user's files get in a pass. The next pass goes on with them.
SECONDS_PER_USER = {"arc": 30, "gram": 3}
_TABLES = (
    # A file with no stamp is read again. `owner` is given with a `fault`.
    "CREATE TABLE files (path TEXT PRIMARY KEY, stamp, gone_at, owner, fault) WITHOUT ROWID",
    f"CREATE TABLE records (path, number, {', '.join(Record._fields)})",
    "CREATE INDEX records_by_path ON records (path)",
    "CREATE INDEX records_by_number ON records (number)",
    "CREATE TABLE last_pass (at, folder_owner, max_bytes, keeps_secrets)",
    f"PRAGMA user_version = {VERSION}",
)


def file_for(folder: Path, kind: str, path: str) -> Path:
    return folder / f"{kind}{quote(os.path.realpath(path), safe='')}.sqlite3"


def version_of(connection: sqlite3.Connection) -> int:
    """0 where no pass has ended yet."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise InputError(f"a newer gisfarm wrote this (format {version})")
    return int(version)


def update(connection: sqlite3.Connection, kind: str, path: str, policy: Policy) -> bool:
    """Read what is new in a gateway's folder, all or nothing. Tell whether anything was."""
    run, now = connection.execute, int(time.time())
    # Readers are not locked out before the end, and what is deleted does not linger.
    run("PRAGMA cache_spill = OFF")
    run("PRAGMA secure_delete = ON")
    with contextlib.closing(Folder(path)) as folder, connection:
        run("BEGIN IMMEDIATE")
        for statement in () if version_of(connection) else _TABLES:
            run(statement)
        if run("SELECT max_bytes, keeps_secrets FROM last_pass").fetchone() != policy:
            run("DELETE FROM records WHERE path IN (SELECT path FROM files WHERE gone_at IS NULL)")
            run("DELETE FROM files WHERE gone_at IS NULL")
        before = dict(run("SELECT path, stamp FROM files WHERE gone_at IS NULL"))
        stamps = GATEWAYS[kind].list_jobs(folder)
        # No gateway makes a name with control characters or with bytes that are not UTF-8.
        new = [one for one in stamps if before.get(one) != stamps[one] and one.isprintable()]
        spent: dict[int | None, float] = defaultdict(float)
        # A file that has failed before waits for those that have not.
        for one in sorted(new, key=before.__contains__):
            owner, started = folder.owner_of(one), time.process_time()
            if spent[owner] <= SECONDS_PER_USER[kind]:
                _read(connection, GATEWAYS[kind], folder, one, stamps[one], policy)
                spent[owner] += time.process_time() - started
        gone = before.keys() - stamps.keys()
        for one in gone:
            run("REPLACE INTO files (path, gone_at) VALUES (?, ?)", (one, now))
            run("UPDATE records SET description = NULL WHERE path = ?", (one,))
        if gone:
            old = f"FROM files WHERE gone_at < {now - _KEPT_SECONDS}"
            run(f"DELETE FROM records WHERE path IN (SELECT path {old})")
            run(f"DELETE {old}")
        run("DELETE FROM last_pass")
        run("INSERT INTO last_pass VALUES (?, ?, ?, ?)", (now, folder.owner, *policy))
    return bool(new or gone)


def _read(
    connection: sqlite3.Connection,
    gateway: Any,
    folder: Folder,
    path: str,
    stamp: str,
    policy: Policy,
) -> None:
    """A whole record is never replaced, so that a user who edits the file later changes nothing."""
    run = connection.execute
    query = "SELECT local_id FROM records WHERE path = ? AND gap IS NULL"
    known = {local_id for (local_id,) in run(query, (path,))}
    owner = fault = None
    try:
        records = gateway.read_job(folder, path, stamp, known, policy)
        is_settled = bool(records or known or stamp == arc.ENDED)
    except (FileNotFoundError, BlockingIOError):
        records, is_settled = [], False
    except (OSError, InputError) as error:
        records, is_settled = [], False
        owner, fault = folder.owner_of(path), cause_of(error)
    if records:
        run("DELETE FROM records WHERE path = ? AND gap IS NOT NULL", (path,))
        rows = [(path, job_number(record.local_id), *record) for record in records]
        connection.executemany(f"INSERT INTO records VALUES (?{', ?' * (len(rows[0]) - 1)})", rows)
    if stamp == arc.ENDED:
        run("UPDATE records SET description = NULL WHERE path = ?", (path,))
    is_settled = is_settled and not any(record.gap for record in records)
    row = (path, stamp if is_settled else None, owner, fault)
    run("REPLACE INTO files VALUES (?, ?, NULL, ?, ?)", row)
