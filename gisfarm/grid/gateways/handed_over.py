"""ARC's and GRAM's records: from the helper's file or, without one, by running its code here."""

from __future__ import annotations

import contextlib
import grp
import os
import shlex
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import get_args, get_type_hints

from gisfarm.errors import InputError, StateError
from gisfarm.formats import duration
from gisfarm.gateway_helper import handover
from gisfarm.gateway_helper.descriptions import Policy
from gisfarm.gateway_helper.record import Record
from gisfarm.grid.gateways.source import Source
from gisfarm.model import Problem
from gisfarm.model.farm import GatewayPass
from gisfarm.state import replacing

# Old versions of SQLite take fewer than 1,000 parameters.
_NUMBERS_PER_QUERY = 900
# A run asks again for the last two minutes' ends anyway.
_HARMLESS_AGE_SECONDS = 100
# SQLite checks no types, and gives 0 and 1 for booleans.
_TYPES = [
    int if hint is bool else get_args(hint) or hint for hint in get_type_hints(Record).values()
]


def helpers_file(source: Source) -> Path:
    return handover.file_for(source.settings.grid.handover_dir, source.gateway.type, source.folder)


def helper_command(source: Source) -> str:
    group = "GROUP"
    with contextlib.suppress(KeyError):
        group = grp.getgrgid(os.getegid()).gr_name
    words = ["gisfarm-gateways", "--for", group, f"{source.gateway.type}:{source.folder}"]
    if (folder := source.settings.grid.handover_dir) != handover.FOLDER:
        words += ["--into", str(folder)]
    return shlex.join(words + ["--watch", "59"] * (source.gateway.type == "gram"))


def news_since(
    source: Source, rules: str, then: GatewayPass | None
) -> tuple[GatewayPass | None, set[str] | None]:
    """The helper's latest pass, and the numbers of the jobs whose records may differ from `then`.

    `rules` stands for how records are made into identities. None is what cannot be told.
    Any fault is left for `read_records` to report.
    """
    faults = contextlib.suppress(OSError, InputError, *handover.DAMAGE)
    with faults, contextlib.closing(_reading(helpers_file(source))) as connection:
        handover.version_of(connection)
        query = "SELECT at, series, pass, folder_owner FROM last_pass"
        at, series, count, owner = connection.execute(query).fetchone()
        if time.time() - at > source.settings.validity:
            return None, None
        now = GatewayPass(f"{series} {sorted(source.trusted_with(owner))} {rules}", count)
        if not then or then.series != now.series or then.number > now.number:
            return now, None
        query = (
            "SELECT number FROM records WHERE pass > ?"
            " UNION ALL SELECT number FROM records WHERE gap IS NOT NULL"
        )
        return now, {number for (number,) in connection.execute(query, (then.number,))}
    return None, None


def read_records(source: Source) -> list[Record]:
    file, now = helpers_file(source), int(time.time())
    source.behind_since = now if os.geteuid() else None
    try:
        if not file.exists():
            return list(_records(_read_here(source), source))
        file.open("rb").close()
        with contextlib.closing(_reading(file)) as connection:
            # One view of the file, whatever the helper does meanwhile.
            connection.execute("BEGIN")
            if not handover.version_of(connection):
                raise InputError("gisfarm-gateways has not been able to read it yet")
            age = now - connection.execute("SELECT at FROM last_pass").fetchone()[0]
            source.behind_since = now - age if age > _HARMLESS_AGE_SECONDS else None
            if age > source.settings.validity:
                if not os.geteuid():
                    source.behind_since = None
                    return list(_records(_read_here(source), source))
                public = f"the {source.gateway.type} gateway's newer jobs have no identity"
                detail = f"gisfarm-gateways last wrote {file} {duration(age)} ago"
                source.problems.append(Problem(public, detail))
            return list(_records(connection, source))
    except handover.DAMAGE as error:
        raise InputError(f"{file}: {error}") from None
    except PermissionError as error:
        place = error.filename or file
        raise InputError(f"{place}: {error.strerror}; {_advice(source)}") from None


def _advice(source: Source) -> str:
    return f"root must run each minute: {helper_command(source)}"


def _reading(file: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)


def _read_here(source: Source) -> sqlite3.Connection:
    """In memory, so that only a run that saves its cache writes."""
    file = source.cache.file_beside(f"{source.gateway.type} {source.folder}")
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    unusable = contextlib.suppress(InputError, *handover.DAMAGE)
    with unusable, contextlib.closing(_reading(file)) as kept:
        if handover.version_of(kept) and kept.execute("PRAGMA quick_check").fetchone() == ("ok",):
            kept.backup(connection)

    def save() -> None:
        with contextlib.suppress(sqlite3.Error, StateError), replacing(file) as draft:
            connection.backup(copy := sqlite3.connect(draft.name))
            copy.close()

    if handover.update(connection, source.gateway.type, source.folder, source.policy):
        source.cache.on_save(save)
    return connection


def _records(connection: sqlite3.Connection, source: Source) -> Iterator[Record]:
    """Those of the source's jobs or, where it has none, any that lack something."""
    query = "SELECT folder_owner, max_bytes, keeps_secrets FROM last_pass"
    folder_owner, *policy = connection.execute(query).fetchone()
    trusted = source.trusted_with(folder_owner)
    _note_faults(connection, source, trusted)
    is_as_wanted = Policy(*policy) == source.policy
    # What is withheld already stays as it is.
    further = source.policy._replace(keeps_secrets=source.policy.keeps_secrets or not policy[1])
    # The gateway's own files speak for any user's jobs.
    uids = ", ".join(f"'{uid}'" for uid in trusted)
    user = f"CASE WHEN is_exposed OR user NOT IN ({uids}) THEN user END"
    select = f"SELECT {', '.join(user if one == 'user' else one for one in Record._fields)}"
    numbers = sorted(source.job_numbers) if source.all_jobs else None
    for record in map(Record._make, _rows(connection, select, numbers)):
        if not all(map(isinstance, record, _TYPES)):
            raise sqlite3.DatabaseError("a record is damaged")
        if not is_as_wanted:
            record = record._replace(description=further.apply(record.description))
        yield record


def _rows(
    connection: sqlite3.Connection, select: str, numbers: list[str] | None
) -> Iterator[tuple[object, ...]]:
    if numbers is None:
        listed = "SELECT path FROM files WHERE gone_at IS NULL"
        yield from connection.execute(
            f"{select} FROM records WHERE gap IS NOT NULL AND path IN ({listed})"
        )
        return
    for first in range(0, len(numbers), _NUMBERS_PER_QUERY):
        some = numbers[first : first + _NUMBERS_PER_QUERY]
        yield from connection.execute(
            f"{select} FROM records WHERE number IN ({','.join('?' * len(some))})", some
        )


def _note_faults(connection: sqlite3.Connection, source: Source, trusted: set[int]) -> None:
    """A user who has no jobs, where others have, cannot degrade the site with a bad file."""
    faults = connection.execute("SELECT path, owner, fault FROM files WHERE fault IS NOT NULL")
    users: set[str] | None = None
    for path, owner, fault in faults:
        users = users or {
            source.user_name(one) for one in {job.user for job in source.all_jobs} if one
        }
        if owner is None or owner in trusted or source.user_name(str(owner)) in users or not users:
            advice = f"; {_advice(source)}" * (fault == "Permission denied" and not source.faults)
            source.faults.append(f"{source.folder}/{path}: {fault}{advice}")
