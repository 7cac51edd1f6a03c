"""Who may use a queue instance: see access_list(5) and project(5)."""

from __future__ import annotations

import glob
from functools import reduce

from gisfarm.model import AccessList
from gisfarm.model.queues import Access, either, ways_in
from gisfarm.providers.gridengine.configuration import GLOBAL, Configuration, Record
from gisfarm.providers.gridengine.values import items_of

_KEYS = ("user_lists", "xuser_lists", "projects", "xprojects")


class Guard(tuple[tuple[tuple[str, ...], ...], ...]):
    """The lists of the cluster, a host and a queue, all of which a job must pass."""

    @classmethod
    def of(cls, configuration: Configuration, *records: Record) -> Guard:
        levels = (configuration.cluster, configuration.hosts[GLOBAL], *records)
        lists = (tuple(items_of(level.get(key)) for key in _KEYS) for level in levels)
        return cls(filter(any, lists))

    def admits(
        self, configuration: Configuration, user: str, group: str | None, project: str | None
    ) -> bool:
        def is_in(lists: tuple[str, ...]) -> bool:
            return any(not {user, f"@{group}"}.isdisjoint(known[name]) for name in lists)

        known = configuration.user_lists
        return all(
            (not allowed or is_in(allowed))
            and not is_in(denied)
            and (not projects or project in projects)
            and project not in denied_projects
            for allowed, denied, projects, denied_projects in self
        )

    def access(self, configuration: Configuration) -> Access:
        """Where a project is needed, whoever may use one of those that pass."""
        parts = [_lists(configuration, allowed, denied) for allowed, denied, _, _ in self]
        if needed := [level[2] for level in self if level[2]]:
            names = set(needed[0]).intersection(*needed).difference(*(one[3] for one in self))
            projects = (configuration.projects[name] for name in sorted(names))
            ways = [
                _lists(configuration, items_of(one.get("acl")), items_of(one["xacl"]))
                for one in projects
            ]
            parts.append(either(ways) if ways else (AccessList("user", ()),))
        return reduce(_both, parts, ())


def _both(one: Access, other: Access) -> Access:
    return either(first + second for first in ways_in(one) for second in ways_in(other))


def _lists(
    configuration: Configuration, allowed: tuple[str, ...], denied: tuple[str, ...]
) -> Access:
    def of(names: tuple[str, ...], allow: bool) -> list[AccessList]:
        entries = [entry for name in names for entry in configuration.user_lists[name]]
        users = [(allow, glob.escape(one)) for one in entries if not one.startswith("@")]
        groups = [(allow, glob.escape(one[1:])) for one in entries if one.startswith("@")]
        others = () if allow else ((True, "*"),)
        return [
            *([AccessList("user", (*users, *others))] if users else []),
            *([AccessList("group", (*groups, *others), "primary")] if groups else []),
        ]

    if not allowed:
        return tuple(of(denied, False))
    ways = of(allowed, True) or [AccessList("user", ())]
    return either((way, *of(denied, False)) for way in ways)
