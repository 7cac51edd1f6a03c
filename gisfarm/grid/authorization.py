"""Which subjects and VOs a queue's own access lists admit.

Lists are applied to sets of users, never user by user: there may be 50,000, and 50 queues.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress

from gisfarm.grid.mapfile import Mapfile
from gisfarm.grid.users import LocalUsers, is_pattern, matching
from gisfarm.grid.vos import Vos
from gisfarm.model import AccessList, Queue

Access = tuple[AccessList, ...]
AccountUsers = Mapping[str, Sequence[str]]


def authorize(
    queues: Sequence[Queue], mapfile: Mapfile, vos: Vos, users: LocalUsers, accounts: AccountUsers
) -> tuple[Queue, ...]:
    lists = [one for queue in queues for one in queue.access]
    judge = _Judge(lists, mapfile, vos, users, accounts)
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    verdicts = {}
    for access in {queue.access for queue in queues}:
        subjects = judge.subjects(access)
        verdicts[access] = shared.setdefault(subjects, subjects), judge.vos(access)
    return tuple(
        replace(
            queue,
            restricted=True,
            authorized_subjects=verdicts[queue.access][0],
            authorized_vos=verdicts[queue.access][1],
        )
        for queue in queues
    )


class _Judge:
    def __init__(
        self,
        lists: Sequence[AccessList],
        mapfile: Mapfile,
        vos: Vos,
        users: LocalUsers,
        accounts: AccountUsers,
    ) -> None:
        self._lists, self._mapfile, self._vos, self._users = lists, mapfile, vos, users
        self._account_users = accounts
        self._subjects = sorted(mapfile.subjects)
        self._refusals: dict[AccessList, set[str]] = {}
        self._matches: dict[tuple[str, str], set[str]] = {}

    def subjects(self, access: Access) -> tuple[str, ...]:
        """A subject passes if one of its users, or one user of its pool, passes every list."""
        if not access or not self._subjects:
            return tuple(self._subjects)
        admitted = self._everyone.difference(*map(self._refused, access))
        admitted.update(
            [key for key, users in self._alternatives.items() if not admitted.isdisjoint(users)]
        )
        return tuple(compress(self._subjects, map(admitted.__contains__, self._subject_keys)))

    def vos(self, access: Access) -> tuple[str, ...]:
        return tuple(name for name in sorted(self._vos.definitions) if self._admits(access, name))

    def _admits(self, access: Access, vo_name: str) -> bool:
        if not access:
            return True
        vo, members = self._vos.definitions[vo_name], self._vo_members[vo_name]
        names = {"user": (), "group": vo.groups, "account": vo.accounts}
        by_member = []
        for one in access:
            # A VO's jobs run under its accounts, and in its groups, whoever submits them.
            if (one.kind == "account" and vo.accounts) or not members:
                if not one.admits(names[one.kind]):
                    return False
            elif not (names[one.kind] and one.admits(names[one.kind])):
                by_member.append(self._refused(one))
        return not by_member or bool(members.difference(*by_member))

    def _refused(self, access_list: AccessList) -> set[str]:
        """The users that a list turns away: `AccessList.admits`, for all of them at once."""
        if access_list not in self._refusals:
            if access_list.kind == "user":
                admitted = self._passing(access_list, self._everyone_sorted)
            else:
                by_name = self._by_group if access_list.kind == "group" else self._by_account
                passing = self._passing(access_list, sorted(by_name))
                admitted = set().union(*(by_name[name] for name in passing))
            self._refusals[access_list] = self._everyone - admitted
        return self._refusals[access_list]

    def _passing(self, access_list: AccessList, sorted_names: Sequence[str]) -> set[str]:
        passing: set[str] = set()
        # The first rule that matches decides, so it is applied last.
        for allow, pattern in reversed(access_list.rules):
            key = access_list.kind, pattern
            if key not in self._matches:
                self._matches[key] = matching(sorted_names, pattern)
            if allow:
                passing |= self._matches[key]
            else:
                passing -= self._matches[key]
        return passing

    @cached_property
    def _subject_keys(self) -> list[str]:
        """Each subject's users as one text, which for most is one user's name."""
        return [",".join(self._mapfile.subjects[subject]) for subject in self._subjects]

    @cached_property
    def _alternatives(self) -> dict[str, set[str]]:
        """The users of each key that is a pool or a list."""
        return {
            key: set().union(*(self._users.expand(n, self._named_users) for n in key.split(",")))
            for key in set(self._subject_keys)
            if key[0] == "." or "," in key
        }

    @cached_property
    def _vo_members(self) -> dict[str, set[str]]:
        """A VO that has no users or groups on this machine consists of its accounts' users."""
        return {
            name: self._vos.members(name, self._named_users)
            or {user for one in vo.accounts for user in self._account_users.get(one, ())}
            for name, vo in self._vos.definitions.items()
        }

    @cached_property
    def _everyone(self) -> set[str]:
        return self._mapped_users.union(*self._alternatives.values(), *self._vo_members.values())

    @cached_property
    def _everyone_sorted(self) -> list[str]:
        return sorted(self._everyone)

    @cached_property
    def _mapped_users(self) -> set[str]:
        return {u for u in set(chain.from_iterable(self._mapfile.subjects.values())) if u[0] != "."}

    @cached_property
    def _named_users(self) -> list[str]:
        """Users that exist, though the name service may not list them."""
        return sorted(self._mapped_users.union(self._named("user"), *self._account_users.values()))

    @cached_property
    def _by_group(self) -> dict[str, set[str]]:
        return self._with_nameless(self._users.by_group(self._everyone, self._named("group")))

    @cached_property
    def _by_account(self) -> dict[str, set[str]]:
        users: dict[str, set[str]] = defaultdict(set)
        for account, its_users in self._account_users.items():
            users[account] = self._everyone.intersection(its_users)
        # Where the batch system does not tell, a VO's members are taken to have its accounts.
        for name, vo in () if self._account_users else self._vos.definitions.items():
            for account in vo.accounts:
                users[account] |= self._vo_members[name]
        return self._with_nameless(users)

    def _with_nameless(self, users: dict[str, set[str]]) -> dict[str, set[str]]:
        return {**users, "": self._everyone.difference(chain.from_iterable(users.values()))}

    def _named(self, kind: str) -> set[str]:
        rules: Iterable[tuple[bool, str]] = chain.from_iterable(
            one.rules for one in self._lists if one.kind == kind
        )
        return {pattern for _, pattern in rules if not is_pattern(pattern)}
