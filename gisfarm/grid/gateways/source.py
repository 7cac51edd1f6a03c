"""What all gateways share: safe reading, the cache, and the account of what went wrong."""

from __future__ import annotations

import contextlib
import os
import pwd
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from gisfarm.config.grid import GatewaySettings, GridSettings
from gisfarm.config.settings import Settings
from gisfarm.errors import InputError
from gisfarm.gateway_helper.descriptions import Policy
from gisfarm.gateway_helper.folder import MAX_FILE_BYTES, cause_of, check_regular
from gisfarm.gateway_helper.record import Record, job_number
from gisfarm.grid.cache import Cache
from gisfarm.grid.files import open_regular, text_of
from gisfarm.model import Job, Problem


def policy_of(grid: GridSettings) -> Policy:
    return Policy(grid.max_description_bytes, grid.keep_secrets)


class Source:
    """One gateway's files, for one run."""

    def __init__(
        self, settings: Settings, gateway: GatewaySettings, jobs: Sequence[Job], cache: Cache
    ) -> None:
        self.settings, self.gateway, self.cache = settings, gateway, cache
        # `jobs` are those whose records are wanted. It may be narrowed before any is read.
        self.all_jobs = self.jobs = jobs
        self.path, self.policy = gateway.path, policy_of(settings.grid)
        self.folder = str(gateway.path.parent if gateway.type == "blah" else gateway.path)
        self.is_read = False
        # Of single files, and of the gateway as a whole.
        self.faults: list[str] = []
        self.problems: list[Problem] = []
        # Set while the helper does not keep up: jobs since then have no record yet.
        self.behind_since: int | None = None
        self._user_names: dict[str, str] = {}
        self.before, self.kept = cache.section(f"{gateway.type} {self.policy} {gateway.path}")

    @cached_property
    def job_numbers(self) -> set[str]:
        return {job_number(job.local_id) for job in self.jobs}

    @cached_property
    def trusted_uids(self) -> set[int]:
        """Root and the gateway's own user. Raises OSError or InputError."""
        return self.trusted_with(os.stat(self.folder).st_uid)  # noqa: PTH116

    def trusted_with(self, folder_owner: int) -> set[int]:
        if (owner := self.gateway.owner) is None:
            return {0, folder_owner}
        try:
            return {0, int(owner) if owner.isdecimal() else pwd.getpwnam(owner).pw_uid}
        except KeyError:
            raise InputError(f"its owner '{owner}' is not a user") from None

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

    def entries(self) -> list[os.DirEntry[str]]:
        # Where the owner is no user, that is one problem, and not a fault of each file.
        _ = self.trusted_uids
        with os.scandir(self.folder) as listing:
            return [entry for entry in listing if not entry.name.startswith(".")]

    def inspect(self, path: str) -> os.stat_result:
        """Refuse a file that is not regular, or is not the gateway's."""
        status = os.lstat(path)
        check_regular(status)
        if status.st_uid not in self.trusted_uids:
            raise InputError(f"belongs to {self.user_name(str(status.st_uid))}, not to the gateway")
        return status

    def record_in(self, path: str, parse: Callable[[str, int], Record]) -> Record:
        """Parse a file, given its text and its time, unless it is unchanged since the last run."""
        status = self.inspect(path)
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        known = self.before.get(path)
        if not known or known[0] != stamp:
            with open_regular(path, status.st_uid) as file:
                data = file.read(MAX_FILE_BYTES + 1)
            try:
                record = parse(text_of(data, MAX_FILE_BYTES), int(status.st_mtime))
                known = [stamp, list(record), None]
            except InputError as error:
                known = [stamp, None, str(error)]
        self.kept[path] = known
        if known[2]:
            raise InputError(known[2])
        return Record(*known[1])
