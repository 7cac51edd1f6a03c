"""Virtual organisations: who belongs to one, and which jobs are its."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from operator import attrgetter
from typing import Optional

from gisfarm.config.grid import VoSettings
from gisfarm.frozen import replace
from gisfarm.grid.mapfile import Mapfile, vo_of_fqan
from gisfarm.grid.users import LocalUsers, stands_for
from gisfarm.model import JOB_STATES, Farm, JobCounts, Queue

Owner = tuple[Optional[str], Optional[str], Optional[str]]


class Vos:
    """The VOs of the configuration, and those whose VOMS attributes the grid-mapfile maps."""

    def __init__(
        self, configured: Mapping[str, VoSettings], mapfile: Mapfile, users: LocalUsers
    ) -> None:
        self.definitions = {
            name: vo if vo.users or vo.groups or vo.accounts else _named_alike(name, vo)
            for name, vo in configured.items()
        }
        self._spellings = {name.lower(): name for name in configured}
        for name, mapped in mapfile.vos.items():
            name = self._spellings.setdefault(name.lower(), name)
            vo = self.definitions.get(name, VoSettings())
            self.definitions[name] = replace(vo, users=(*vo.users, *dict.fromkeys(mapped)))
        self._users = users
        self._by_owner: dict[Owner, str | None] = {}

    def state(self) -> object:
        """A value that changes whenever a job could get another VO."""
        return self.definitions, [sorted(users) for users in self._group_members.values()]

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

    def of_credential(
        self, vo: str | None, fqan: str | None, issuer: str | None, groups: str | None
    ) -> tuple[str | None, str | None]:
        """The VO and the FQAN that a gateway's record, a VOMS attribute or a token stands for."""
        vo = vo or vo_of_fqan(fqan or "")
        if vo or not issuer:
            return vo, fqan
        # A VO that asks for groups goes before one that takes all of the issuer's tokens.
        vos = sorted(self.definitions.items(), key=lambda item: not item[1].token_groups)
        vos = [one for one in vos if issuer.rstrip("/") in (i.rstrip("/") for i in one[1].issuers)]
        held = ["/" + group.lstrip("/") for group in (groups or "").split()]
        for group in (*held, None):
            for name, definition in vos:
                wanted = (f"/{one.strip('/')}/*" for one in definition.token_groups)
                if group is None and not definition.token_groups:
                    return name, next((one for one in held if vo_of_fqan(one) == name), None)
                if group and any(fnmatchcase(f"{group}/", pattern) for pattern in wanted):
                    # Accounting would take another first part for the VO.
                    return name, group if vo_of_fqan(group) == name else None
        return None, None

    def count_jobs(self, farm: Farm) -> Farm:
        """Give each queue the job counts of the VOs that it admits."""
        if not self.definitions or not farm.sees_all_jobs:
            return farm
        states: dict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
        alike = Counter(map(attrgetter("queues", "state", "vo"), farm.jobs))
        for (names, state, vo), jobs in alike.items():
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


def _named_alike(name: str, vo: VoSettings) -> VoSettings:
    return replace(vo, groups=(name,), accounts=(name,))
