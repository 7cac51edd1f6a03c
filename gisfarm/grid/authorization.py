"""Which subjects and VOs a queue's own access lists admit.

There may be 50,000 users and 50 queues, so lists are applied to whole sets of users. Such a set
is a mask: an integer with one byte for each user, which is 1 for those in the set.
"""

from __future__ import annotations

import functools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from itertools import chain, compress, count
from operator import and_, itemgetter, or_
from typing import Any

from gisfarm.frozen import replace
from gisfarm.grid.cache import Cache, digest
from gisfarm.grid.mapfile import Mapfile
from gisfarm.grid.users import LocalUsers, is_pattern, matching
from gisfarm.grid.vos import Vos
from gisfarm.model import AccessList, Farm, Queue
from gisfarm.model.queues import Access, ways_in

AccountUsers = Mapping[str, Sequence[str]]
Mask = int


def authorize(
    farm: Farm, mapfile: Mapfile, vos: Vos, users: LocalUsers, cache: Cache
) -> tuple[Queue, ...]:
    accesses = list(dict.fromkeys(queue.access for queue in farm.queues))
    subjects = sorted(mapfile.subjects)

    def judged() -> list[Any]:
        judge = Judge(list(chain(*accesses)), mapfile, vos, users, dict(farm.account_users))
        return [[_packed(judge.subjects(one)), list(judge.vos(one))] for one in accesses]

    @functools.cache
    def subjects_of(packed: str) -> tuple[str, ...]:
        return tuple(compress(subjects, zlib.decompress(bytes.fromhex(packed))))

    if any(accesses):
        # Judging 50,000 users takes a while, and what it rests on seldom changes.
        before, kept = cache.section("verdicts")
        grounds = _digest_of(mapfile, accesses, farm.account_users, vos.definitions, users.state())
        rows = kept[grounds] = before.get(grounds) or judged()
    else:
        rows = judged()
    verdicts = dict(zip(accesses, rows))
    return tuple(
        replace(
            queue,
            restricted=True,
            authorized_subjects=subjects_of(verdicts[queue.access][0]),
            authorized_vos=tuple(verdicts[queue.access][1]),
        )
        for queue in farm.queues
    )


def _packed(flags: bytes) -> str:
    return zlib.compress(flags, 1).hex()


def _digest_of(mapfile: Mapfile, *others: object) -> str:
    # Several times faster than the repr of a large mapfile.
    parts = [ascii(others), *mapfile.subjects, *map(",".join, mapfile.subjects.values())]
    return digest("\n".join(parts).encode(errors="replace"))


class Judge:
    """`lists` are all those that it will be asked about."""

    def __init__(
        self,
        lists: Sequence[AccessList],
        mapfile: Mapfile,
        vos: Vos,
        users: LocalUsers,
        accounts: AccountUsers,
    ) -> None:
        self._lists, self._mapfile, self._vos = lists, mapfile, vos
        self._users, self._account_users = users, accounts
        self._subjects = sorted(mapfile.subjects)
        self._admitted = functools.cache(self._admitted_by)
        self._groups = functools.cache(self._sorted_into_groups)
        self._members = functools.cache(lambda vo: self._mask(self._vo_members[vo]))

    def subjects(self, access: Access) -> bytes:
        """A byte for each subject, in sorted order: 1 if one of its users passes the lists."""
        if not access or not self._subjects:
            return b"\1" * len(self._subjects)
        by_way = (reduce(and_, map(self._admitted, way)) for way in ways_in(access))
        passes = reduce(or_, by_way).to_bytes(len(self._positions), "little")
        passes += bytes(any(map(passes.__getitem__, one)) for one in self._choice_positions)
        return bytes(self._pick_subjects(passes))[1:]

    def vos(self, access: Access) -> tuple[str, ...]:
        names, ways = sorted(self._vos.definitions), ways_in(access)
        return tuple(name for name in names if any(self._admits(way, name) for way in ways))

    def _admits(self, access: Access, vo_name: str) -> bool:
        vo = self._vos.definitions[vo_name]
        # Where the batch system has no user in a VO's accounts, a member must pass as well.
        is_doubtful = (
            self._account_users
            and self._vo_members[vo_name]
            and not any(matching(self._sorted_accounts, name) for name in vo.accounts)
        )
        by_member = []
        for one in access:
            # A VO's jobs run under its accounts, and in its groups, whoever submits them.
            names = {"user": (), "group": vo.groups, "account": vo.accounts}[one.kind]
            if names and one.admits(names):
                by_member += [self._admitted(one)] if is_doubtful and one.kind == "account" else []
                continue
            if self._vo_members[vo_name] and not (names and one.kind == "account"):
                by_member.append(self._admitted(one))
            elif not one.admits(names):
                return False
        return not by_member or bool(reduce(and_, by_member, self._members(vo_name)))

    def _admitted_by(self, access_list: AccessList) -> Mask:
        """`AccessList.admits`, for all users at once."""
        if access_list.kind != "user":
            is_group = access_list.kind == "group"
            names, mask_of = self._groups(access_list.groups) if is_group else self._accounts
            if access_list.groups == "first":
                return self._by_first_rule(access_list, names, mask_of)
            return reduce(or_, map(mask_of, _passing(access_list, names)), 0)
        # Only the users whom a rule singles out are looked at one by one.
        named = [matching(self._sorted_users, one) for _, one in access_list.rules if one != "*"]
        singled_out = sorted(set().union(*named))
        others = self._everyone ^ self._mask(singled_out) if access_list.admits(()) else 0
        return others | self._mask(_passing(access_list, singled_out))

    def _by_first_rule(
        self, access_list: AccessList, names: list[str], mask_of: Callable[[str], Mask]
    ) -> Mask:
        admitted = 0
        for allow, pattern in reversed(access_list.rules):
            matched = reduce(or_, map(mask_of, matching(names, pattern)), 0)
            admitted = admitted | matched if allow else admitted & ~matched
        return admitted

    def _mask(self, users: Iterable[str]) -> Mask:
        flags = bytearray(len(self._positions))
        for position in map(self._positions.__getitem__, users):
            flags[position] = 1
        return int.from_bytes(flags, "little")

    @cached_property
    def _everyone(self) -> Mask:
        return int.from_bytes(b"\1" * len(self._positions), "little")

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Every user who matters, and that user's byte in a mask."""
        users = chain(self._mapped_users, *self._choices.values(), *self._vo_members.values())
        return dict(zip(dict.fromkeys(users), count()))

    @cached_property
    def _choices(self) -> dict[tuple[str, ...], set[str]]:
        """The users of each mapping that is a pool or a list."""
        return {
            names: set().union(*(self._users.expand(name, self._named_users) for name in names))
            for names in {one for one in self._mappings if len(one) > 1 or one[0][0] == "."}
        }

    @cached_property
    def _choice_positions(self) -> list[list[int]]:
        return [[self._positions[user] for user in users] for users in self._choices.values()]

    @cached_property
    def _pick_subjects(self) -> Callable[[bytes], tuple[int, ...]]:
        """Picks each subject's verdict: those of the choices follow those of the users."""
        of_choice = dict(zip(self._choices, count(len(self._positions))))
        positions = [of_choice.get(names) or self._positions[names[0]] for names in self._mappings]
        # The spare first item makes the result a tuple even for one subject.
        return itemgetter(0, *positions)

    @cached_property
    def _mappings(self) -> list[tuple[str, ...]]:
        return list(map(self._mapfile.subjects.__getitem__, self._subjects))

    @cached_property
    def _mapped_users(self) -> list[str]:
        return [name for names in self._mappings for name in names if name[0] != "."]

    @cached_property
    def _named_users(self) -> list[str]:
        """Users that exist, though the name service may not list them."""
        return sorted(self._named("user").union(self._mapped_users, *self._account_users.values()))

    @cached_property
    def _sorted_users(self) -> list[str]:
        return sorted(self._positions)

    @cached_property
    def _sorted_accounts(self) -> list[str]:
        return sorted(self._account_users)

    @cached_property
    def _vo_members(self) -> dict[str, set[str]]:
        """A VO that has no users or groups on this machine consists of its accounts' users."""
        return {
            name: self._vos.members(name, self._named_users)
            or {user for one in vo.accounts for user in self._account_users.get(one, ())}
            for name, vo in self._vos.definitions.items()
        }

    def _sorted_into_groups(self, counting: str) -> tuple[list[str], Callable[[str], Mask]]:
        users, named = set(self._positions), self._named("group")
        return self._sorted_into(self._users.by_group(users, named, counting == "primary"))

    @cached_property
    def _accounts(self) -> tuple[list[str], Callable[[str], Mask]]:
        users: dict[str, set[str]] = defaultdict(set)
        for account, its_users in self._account_users.items():
            users[account] = self._positions.keys() & its_users
        # Where the batch system does not tell, a VO's members are taken to have its accounts.
        for name, vo in () if self._account_users else self._vos.definitions.items():
            for account in vo.accounts:
                users[account] |= self._vo_members[name]
        return self._sorted_into(users)

    def _sorted_into(self, users: dict[str, set[str]]) -> tuple[list[str], Callable[[str], Mask]]:
        """The names that matter and their masks. Any other name, or none, is the empty one."""
        names = sorted(users)
        patterns = {pattern for one in self._lists for _, pattern in one.rules} - {"*"}
        named: set[str] = set().union(*(matching(names, pattern) for pattern in patterns))
        rest = self._positions.keys() - chain.from_iterable(users.values())
        rest.update(*(users[name] for name in names if name not in named))
        return ["", *sorted(named)], functools.cache(
            lambda name: self._mask(users[name] if name else rest)
        )

    def _named(self, kind: str) -> set[str]:
        rules = chain.from_iterable(one.rules for one in self._lists if one.kind == kind)
        return {pattern for _, pattern in rules if not is_pattern(pattern)}


def _passing(access_list: AccessList, sorted_names: Sequence[str]) -> set[str]:
    passing: set[str] = set()
    # The first rule that matches decides, so it is applied last.
    for allow, pattern in reversed(access_list.rules):
        if allow:
            passing |= matching(sorted_names, pattern)
        else:
            passing -= matching(sorted_names, pattern)
    return passing
