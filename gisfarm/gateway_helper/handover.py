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
# What comes of a damaged file, in SQLite or in the code that gets its values.
DAMAGE = (sqlite3.Error, ValueError, TypeError, LookupError)
# How long a record outlives its file: as far back as a run asks for finished jobs.
_KEPT_SECONDS = 7 * 86400
# The CPU time that one user's files get in a pass. The next pass goes on with them.
SECONDS_PER_USER = {"arc": 30, "gram": 3}
_THIS_PASS = "(SELECT pass FROM last_pass)"
_INSERT = f"INSERT INTO records VALUES (?, ?, {_THIS_PASS}{', ?' * len(Record._fields)})"
_DROP_DESCRIPTION = f"UPDATE records SET description = NULL, pass = {_THIS_PASS} WHERE path = ?"
_TABLES = (
    # A file with no stamp is read again. `owner` is given with a `fault`.
    "CREATE TABLE files (path TEXT PRIMARY KEY, stamp, gone_at, owner, fault) WITHOUT ROWID",
    # `pass` is the one that last wrote the record, so that a reader can ask for the news alone.
    f"CREATE TABLE records (path, number, pass, {', '.join(Record._fields)})",
    "CREATE INDEX records_by_path ON records (path)",
    "CREATE INDEX records_by_number ON records (number)",
    "CREATE INDEX records_by_pass ON records (pass)",
    "CREATE INDEX records_with_gaps ON records (number) WHERE gap IS NOT NULL",
    # Passes are counted within a series, which ends when all files must be read again.
    "CREATE TABLE last_pass (at, series, pass, folder_owner, max_bytes, keeps_secrets)",
    "INSERT INTO last_pass (pass) VALUES (0)",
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
            run("UPDATE last_pass SET series = random(), max_bytes = ?, keeps_secrets = ?", policy)
        run("UPDATE last_pass SET pass = pass + 1, at = ?, folder_owner = ?", (now, folder.owner))
        before = dict(run("SELECT path, stamp FROM files WHERE gone_at IS NULL"))
        stamps = GATEWAYS[kind].list_jobs(folder)
        # No gateway makes a name with control characters or with bytes that are not UTF-8.
        new = [
            one for one, stamp in stamps.items() if before.get(one) != stamp and one.isprintable()
        ]
        spent: dict[int | None, float] = defaultdict(float)
        # A file that has failed before waits for those that have not.
        for one in sorted(new, key=before.__contains__):
            owner, started = folder.owner_of(one), time.process_time()
            if spent[owner] <= SECONDS_PER_USER[kind]:
                _read(connection, GATEWAYS[kind], folder, one, stamps[one], policy)
                spent[owner] += time.process_time() - started
        gone = [one for one in before if one not in stamps]
        for one in gone:
            run("REPLACE INTO files (path, gone_at) VALUES (?, ?)", (one, now))
            run(_DROP_DESCRIPTION, (one,))
        if gone:
            old = f"FROM files WHERE gone_at < {now - _KEPT_SECONDS}"
            run(f"DELETE FROM records WHERE path IN (SELECT path {old})")
            run(f"DELETE {old}")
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
        connection.executemany(_INSERT, rows)
    if stamp == arc.ENDED:
        run(_DROP_DESCRIPTION, (path,))
    is_settled = is_settled and not any(record.gap for record in records)
    row = (path, stamp if is_settled else None, owner, fault)
    run("REPLACE INTO files VALUES (?, ?, NULL, ?, ?)", row)
