"""Virtual organisations: who belongs to one, and which jobs are its."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from operator import attrgetter
from typing import Optional

from gisfarm.config.grid import VoSettings
from gisfarm.grid.mapfile import Mapfile
from gisfarm.grid.users import LocalUsers, stands_for
from gisfarm.model import JOB_STATES, Farm, JobCounts, Queue

Owner = tuple[Optional[str], Optional[str], Optional[str]]


class Vos:
    """The VOs of the configuration, and those whose VOMS attributes the grid-mapfile maps."""

    def __init__(
        self, configured: Mapping[str, VoSettings], mapfile: Mapfile, users: LocalUsers
    ) -> None:
        self.definitions = {
            name: VoSettings(groups=(name,), accounts=(name,)) if vo == VoSettings() else vo
            for name, vo in configured.items()
        }
        self._spellings = {name.lower(): name for name in configured}
        for name, mapped in mapfile.vos.items():
            name = self._spellings.setdefault(name.lower(), name)
            vo = self.definitions.get(name, VoSettings())
            self.definitions[name] = replace(vo, users=(*vo.users, *dict.fromkeys(mapped)))
        self._users = users
        self._by_owner: dict[Owner, str | None] = {}

    def members(self, name: str, also_known: Sequence[str] = ()) -> set[str]:
        vo = self.definitions[name]
        named = (self._users.expand(user, also_known) for user in vo.users)
        return self._group_members[name].union(*named)

    def of_job(self, claimed: str | None, owner: Owner) -> str | None:
        """The VO that a job's gateway names, else that of its (user, group, account)."""
        if claimed:
            return self._spellings.get(claimed.lower(), claimed)
        if owner not in self._by_owner:
            self._by_owner[owner] = self._of_owner(*owner)
        return self._by_owner[owner]

    def count_jobs(self, farm: Farm) -> Farm:
        """Give each queue the job counts of the VOs that it admits."""
        if not self.definitions or not farm.sees_all_jobs:
            return farm
        states: dict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
        traits = attrgetter("queues", "state", "user", "group", "account")
        alike = Counter((traits(job), job.grid and job.grid.vo) for job in farm.jobs)
        for ((names, state, *owner), claimed), jobs in alike.items():
            vo = self.of_job(claimed or None, (owner[0], owner[1], owner[2]))
            for name in set(names):
                states[name, vo][state] += jobs

        def counts(queue: Queue, vo: str) -> tuple[str, JobCounts]:
            return vo, JobCounts(*(states[queue.name, vo][state] for state in JOB_STATES))

        queues = tuple(
            replace(queue, vo_job_counts=tuple(counts(queue, vo) for vo in queue.authorized_vos))
            for queue in farm.queues
        )
        return replace(farm, queues=queues)

    def _of_owner(self, user: str | None, group: str | None, account: str | None) -> str | None:
        vos = self.definitions.items()
        for value, field in ((group, "groups"), (account, "accounts")):
            for name, vo in vos:
                if value and any(fnmatchcase(value, pattern) for pattern in getattr(vo, field)):
                    return name
        if not user:
            return None
        named = (name for name, vo in vos if any(stands_for(one, user) for one in vo.users))
        grouped = (name for name, members in self._group_members.items() if user in members)
        return next(named, None) or next(grouped, None)

    @cached_property
    def _group_members(self) -> dict[str, set[str]]:
        return {
            name: set().union(*map(self._users.members, vo.groups))
            for name, vo in self.definitions.items()
        }
