"""What all gateways share: safe reading, the cache, and the account of what went wrong."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Optional

from gisfarm.config.grid import GatewaySettings
from gisfarm.errors import InputError
from gisfarm.grid.cache import Cache
from gisfarm.grid.files import cause_of, check_regular, open_regular, text_of
from gisfarm.model import Job
from gisfarm.textfiles import decode

MAX_RECORD_BYTES = 1024 * 1024
MAX_FIELD_LENGTH = 2048
# How far the gateway's clock may be behind that of the batch system.
CLOCK_SKEW_SECONDS = 60
HALF_WRITTEN = "is half-written"


class Record(NamedTuple):
    """What a gateway says about one batch job."""

    local_id: str
    # The batch system had the job by this time, so one submitted later is another job.
    submitted_by: int
    # A name or a uid.
    user: Optional[str] = None
    job_id: Optional[str] = None
    subject: Optional[str] = None
    vo: Optional[str] = None
    description: Optional[str] = None


def job_number(local_id: str) -> str:
    """`12`, from `12.server`, `12_3`, `12[3]` or `12+0`."""
    if local_id.isdigit():
        return local_id
    rest = local_id.lstrip("0123456789")
    return local_id[: -len(rest)] if local_id[:1].isdigit() and rest[0] in "._[+" else local_id


def field(value: str | None) -> str | None:
    """A one-line value of a record, or None if it is blank."""
    if value and len(value) > MAX_FIELD_LENGTH:
        raise InputError(f"holds a value longer than {MAX_FIELD_LENGTH:,} characters")
    return (value or "").strip() or None


class Source:
    """One gateway's files, for one run."""

    def __init__(
        self, gateway: GatewaySettings, jobs: Sequence[Job], description_bytes: int, cache: Cache
    ) -> None:
        self.path = gateway.path
        self.folder = str(gateway.path.parent if gateway.type == "blah" else gateway.path)
        self.jobs = jobs
        self.faults: list[str] = []
        self._owner = gateway.owner
        self._description_bytes = description_bytes
        self._user_names: dict[str, str] = {}
        self.before, self.kept = cache.section(f"{gateway.type} {description_bytes} {gateway.path}")

    @cached_property
    def job_numbers(self) -> set[str]:
        return {job_number(job.local_id) for job in self.jobs}

    @cached_property
    def trusted_uids(self) -> set[int]:
        """Root and the gateway's own user. Raises OSError or InputError."""
        if self._owner is None:
            return {0, os.stat(self.folder).st_uid}  # noqa: PTH116
        try:
            return {0, int(self._owner) if self._owner.isdecimal() else _uid(self._owner)}
        except KeyError:
            raise InputError(f"its owner '{self._owner}' is not a user") from None

    def user_name(self, user: str) -> str:
        """The name of a user who is given by name or by uid."""
        if user not in self._user_names:
            self._user_names[user] = user
            with contextlib.suppress(KeyError, ValueError, OverflowError):
                self._user_names[user] = pwd.getpwuid(int(user)).pw_name
        return self._user_names[user]

    @contextlib.contextmanager
    def noting_faults(self, path: str) -> Iterator[None]:
        """Let a bad file cost nothing but itself. Gateways delete files at any time."""
        try:
            yield
        except FileNotFoundError:
            pass
        except (OSError, InputError) as error:
            self.faults.append(f"{path}: {cause_of(error)}")

    def walk(self, folder: str, depth: int = 0) -> Iterator[os.DirEntry[str]]:
        """What a folder holds, with `depth` levels of its real subfolders in their place."""
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".")]
        for entry in entries:
            if depth and entry.is_dir(follow_symlinks=False):
                with self.noting_faults(entry.path):
                    yield from self.walk(entry.path, depth - 1)
            else:
                yield entry

    def inspect(self, path: str, also_of: str | None = None) -> os.stat_result:
        """Refuse a file that is not regular, or is neither the gateway's nor that user's."""
        status = os.lstat(path)
        check_regular(status)
        if (owner := self._foreign_owner(status)) not in (None, also_of):
            raise InputError(f"belongs to {owner}, not to the gateway")
        return status

    def _foreign_owner(self, status: os.stat_result) -> str | None:
        return None if status.st_uid in self.trusted_uids else self.user_name(str(status.st_uid))

    def records_in(
        self, path: str, parse: Callable[[str, int], list[Record]], *, users_own: bool = False
    ) -> list[Record]:
        """Parse a file, given its text and its time, unless it is unchanged since the last run.

        Where `users_own`, a file of a user who has jobs is read too, and speaks for those alone.
        """

        def parse_whole(data: bytes) -> list[list[Any]]:
            text = text_of(data, MAX_RECORD_BYTES)
            return [list(record) for record in parse(text, int(status.st_mtime))]

        with self.noting_faults(path):
            status = os.lstat(path) if users_own else self.inspect(path)
            owner = self._foreign_owner(status)
            if owner and owner not in self._job_users:
                return []
            check_regular(status)
            rows = self._read(path, status, MAX_RECORD_BYTES + 1, parse_whole)
            return [Record(row[0], row[1], owner or row[2], *row[3:]) for row in rows]
        return []

    def description_in(self, path: str, user: str | None) -> str | None:
        """A description that has a file of its own, which the gateway or `user` must own."""
        if self._description_bytes:
            with self.noting_faults(path):
                status = self.inspect(path, also_of=user)
                text: str | None = self._read(path, status, MAX_RECORD_BYTES, self._description)
                return text
        return None

    def cut(self, description: str | None) -> str | None:
        data = (description or "").encode(errors="replace")[: self._description_bytes]
        text = data.decode(errors="ignore")
        return text if text.strip() else None

    def _description(self, data: bytes) -> str | None:
        if not data:
            raise InputError(HALF_WRITTEN)
        # Reading may have stopped within a character.
        is_cut = len(data) == MAX_RECORD_BYTES
        return self.cut(
            decode(re.sub(rb"[\xc0-\xff][\x80-\xbf]{0,3}\Z", b"", data) if is_cut else data)
        )

    def _read(
        self, path: str, status: os.stat_result, limit: int, parse: Callable[[bytes], Any]
    ) -> Any:
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        known = self.before.get(path)
        if not known or known[0] != stamp:
            with open_regular(path, status.st_uid) as file:
                data = file.read(min(limit, status.st_size + 1))
            try:
                known = [stamp, parse(data), None]
            except InputError as error:
                known = [stamp, None, str(error)]
        self.kept[path] = known
        if known[2]:
            raise InputError(known[2])
        return known[1]

    @cached_property
    def _job_users(self) -> set[str]:
        return {self.user_name(user) for user in {job.user for job in self.jobs} if user}


def _uid(name: str) -> int:
    return pwd.getpwnam(name).pw_uid
