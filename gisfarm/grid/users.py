"""This machine's users and groups, with as few questions to the name service as possible."""

from __future__ import annotations

import contextlib
import fnmatch
import grp
import pwd
import re
import sys
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from gisfarm.grid.cache import Cache

# How long to trust what a name service that does not list its users said about one.
LOOKUP_SECONDS = 3600


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name or "[" in name


def matching(sorted_names: Sequence[str], pattern: str) -> set[str]:
    stem = re.split(r"[*?[]", pattern, maxsplit=1)[0]
    end = stem + ("\0" if stem == pattern else chr(sys.maxunicode))
    candidates = sorted_names[bisect_left(sorted_names, stem) : bisect_left(sorted_names, end)]
    return set(candidates if pattern in (stem, f"{stem}*") else fnmatch.filter(candidates, pattern))


def stands_for(name: str, user: str) -> bool:
    """Whether a name, a pattern or a pool covers a user."""
    return bool(_in_pool(name, [user])) if name[0] == "." else fnmatch.fnmatchcase(user, name)


class LocalUsers:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def state(self) -> object:
        """A value that changes with what is listed, and when what is not is to be asked again."""
        return self._listed_gids, self._listed_groups, self._answers["asked_at"]

    def expand(self, name: str, also_known: Sequence[str] = ()) -> set[str]:
        """The users that a name, a pattern or a pool stands for. `also_known` is sorted."""
        if name.startswith("."):
            listed = _in_pool(name, self._listed_names) or {self._first_in_pool(name)}
            return listed | _in_pool(name, also_known)
        if is_pattern(name):
            found = matching(self._listed_names, name) | matching(also_known, name)
            return found or {name.replace("*", "001")}
        return {name}

    def members(self, group: str) -> set[str]:
        """The known users of the groups that match, as their primary group or another."""
        return {
            user
            for entry in self._groups([group])
            if fnmatch.fnmatchcase(entry.gr_name, group)
            for user in (*entry.gr_mem, *self._listed_by_gid.get(entry.gr_gid, ()))
        }

    def by_group(
        self, users: set[str], named_groups: Iterable[str], primary_only: bool = False
    ) -> dict[str, set[str]]:
        """Sort users into their groups. `named_groups` count even if they are not listed."""
        by_gid = defaultdict(set)
        for user, gid in self._primary_gids(users).items():
            by_gid[gid].add(user)
        groups = self._groups(named_groups)
        for gid in by_gid.keys() - {entry.gr_gid for entry in groups}:
            with contextlib.suppress(KeyError):
                groups.append(grp.getgrgid(gid))
        found: dict[str, set[str]] = defaultdict(set)
        for entry in groups:
            members = () if primary_only else entry.gr_mem
            found[entry.gr_name] |= users.intersection(members) | by_gid[entry.gr_gid]
        return found

    def _first_in_pool(self, pool: str) -> str:
        """The user who stands for a pool that is not listed. Sites number pools differently."""
        names = [pool[1:] + number for number in ("001", "01", "0001", "1", "00001")]
        known = self._primary_gids(set(names))
        return next((name for name in names if name in known), names[0])

    def _groups(self, names: Iterable[str]) -> list[grp.struct_group]:
        groups = list(self._listed_groups)
        for name in set(names) - {entry.gr_name for entry in groups}:
            with contextlib.suppress(KeyError, ValueError):
                groups.append(grp.getgrnam(name))
        return groups

    def _primary_gids(self, users: set[str]) -> dict[str, int]:
        gids = {user: self._listed_gids[user] for user in users & self._listed_gids.keys()}
        if unlisted := users - gids.keys():
            asked = self._answers["gids"]
            asked.update({user: _primary_gid(user) for user in unlisted - asked.keys()})
            gids.update({user: asked[user] for user in unlisted if asked[user] is not None})
        return gids

    @cached_property
    def _answers(self) -> dict[str, Any]:
        """What the name service has lately said of users that it does not list."""
        before, kept = self._cache.section("users")
        is_fresh = 0 <= time.time() - before.get("asked_at", 0) < LOOKUP_SECONDS
        kept["asked_at"] = before["asked_at"] if is_fresh else int(time.time())
        kept["gids"] = dict(before["gids"]) if is_fresh else {}
        return kept

    @cached_property
    def _listed_gids(self) -> dict[str, int]:
        return {entry.pw_name: entry.pw_gid for entry in pwd.getpwall()}

    @cached_property
    def _listed_names(self) -> list[str]:
        return sorted(self._listed_gids)

    @cached_property
    def _listed_by_gid(self) -> dict[int, list[str]]:
        users = defaultdict(list)
        for user, gid in self._listed_gids.items():
            users[gid].append(user)
        return users

    @cached_property
    def _listed_groups(self) -> list[grp.struct_group]:
        return grp.getgrall()


def _in_pool(pool: str, sorted_users: Sequence[str]) -> set[str]:
    stem = pool[1:]
    return {user for user in matching(sorted_users, f"{stem}*") if user[len(stem) :].isdigit()}


def _primary_gid(user: str) -> int | None:
    try:
        return pwd.getpwnam(user).pw_gid
    except (KeyError, ValueError):
        return None
