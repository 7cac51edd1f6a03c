"""The resource quotas on slots that bind an ordinary user: see sge_resource_quota(5)."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from gisfarm.providers.gridengine.configuration import Configuration
from gisfarm.providers.gridengine.listing import Instance
from gisfarm.providers.gridengine.values import host_matches, items_of, pairs_of, whole

FILTER = re.compile(r"\b(users|projects|pes|queues|hosts) +(\{[^}]*\}|[^\s,]+(?:, *[^\s,]+)*)")
# A queue and a host.
Place = tuple[str, str]


class Quota(NamedTuple):
    slots: int
    # The queue instances that share these slots.
    places: frozenset[Place]
    is_for_each_user: bool
    # What the jobs of all users have left of it.
    left: int


def read_quotas(configuration: Configuration, instances: list[Instance]) -> list[Quota]:
    used = {(one.queue, one.host): one.used for one in instances}
    places = [(queue, host) for queue, own in configuration.queues.items() for host in own]
    quotas = []
    for rules in _rule_sets(configuration.quota_lines):
        # In each set, only the first rule that fits counts.
        unruled = set(places)
        for filters, limits in rules:
            shared = defaultdict(list)
            for queue, host in [one for one in unruled if _fits(configuration, filters, *one)]:
                unruled.remove((queue, host))
                each_queue, each_host = (_is_for_each(filters, key) for key in ("queues", "hosts"))
                shared[each_queue and queue, each_host and host].append((queue, host))
            for own in shared.values():
                if (slots := _slots(configuration, limits.get("slots", ""), own[0][1])) is not None:
                    left = max(0, slots - sum(used.get(place, 0) for place in own))
                    quotas.append(
                        Quota(slots, frozenset(own), _is_for_each(filters, "users"), left)
                    )
    return quotas


def _rule_sets(lines: list[str]) -> Iterator[list[tuple[dict[str, str], dict[str, str]]]]:
    rules, is_enabled = [], False
    for line in lines:
        key, _, text = line.replace("\t", " ").partition(" ")
        if key == "enabled":
            is_enabled = text.strip().upper() in ("TRUE", "1")
        elif key == "limit":
            filters, _, limits = f" {text}".rpartition(" to ")
            unnamed = re.sub(r"^ +name +\S+", "", filters)
            rules.append((dict(FILTER.findall(unnamed)), pairs_of(limits)))
        elif key == "}":
            yield rules if is_enabled else []
            rules = []


def _is_for_each(filters: dict[str, str], key: str) -> bool:
    return filters.get(key, "").startswith("{")


def _fits(configuration: Configuration, filters: dict[str, str], queue: str, host: str) -> bool:
    """For a job of a user whom no rule names, in no project and no parallel environment."""

    def names_it(key: str, pattern: str) -> bool:
        if key == "queues":
            return fnmatchcase(queue, pattern)
        if key != "hosts":
            return key == "users" and pattern == "*"
        return host in configuration.host_groups.get(pattern, ()) or host_matches(pattern, host)

    for key, text in filters.items():
        items = items_of(text.strip("{}"))
        named = [names_it(key, item) for item in items if not item.startswith("!")]
        excluded = (names_it(key, item[1:]) for item in items if item.startswith("!"))
        if (named and not any(named)) or any(excluded):
            return False
    return True


def _slots(configuration: Configuration, limit: str, host: str) -> int | None:
    """A number, or a formula such as `$num_proc*2`."""
    if not (formula := re.fullmatch(r"\$(\w+)(?:\*(\d+\.?\d*))?", limit)):
        return whole(limit)
    record = configuration.hosts[host]
    known = {**pairs_of(record.get("load_values")), **pairs_of(record.get("complex_values"))}
    value = whole(known.get(formula[1]))
    return None if value is None else int(value * float(formula[2] or 1))
