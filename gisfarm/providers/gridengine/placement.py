"""The queues that could take a waiting job, whatever their state and load are now."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache
from typing import TypeVar

from gisfarm.providers.gridengine.access import Guard
from gisfarm.providers.gridengine.configuration import GLOBAL, Configuration
from gisfarm.providers.gridengine.listing import Requests
from gisfarm.providers.gridengine.values import amount, host_matches, items_of, matches, pairs_of

_Trait = TypeVar("_Trait", bound=Hashable)
_RELATIONS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le, "<": operator.lt}
_RELATIONS.update({">=": operator.ge, ">": operator.gt})
_STATIC_LOADS = ("arch", "num_proc", "mem_total", "m_socket", "m_core", "m_thread")


class Placement:
    """A set of queue instances is a number with a bit for each, and each test is made once."""

    def __init__(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._places = [(name, host) for name, own in configuration.queues.items() for host in own]
        self._by_queue = self._grouped(lambda queue, _: queue)
        self._by_host = self._grouped(lambda _, host: host)
        self._loads = cache(lambda host: pairs_of(configuration.hosts[host].get("load_values")))
        self._by_guard = cache(self._group_by_guard)
        self._by_offer = cache(self._group_by_offer)
        self._named = cache(self._find_named)
        self._open_to = cache(self._find_open_to)
        self._offering = cache(self._find_offering)
        self._with_environment = cache(self._find_with_environment)
        self._queues_of = cache(self._find_queues_of)
        resources = configuration.resources.values()
        self._forced = [one.name for one in resources if one.requestable == "FORCED"]

    def queues(
        self, requests: Requests, slots: int, user: str, group: str | None, project: str | None
    ) -> tuple[tuple[str, ...], bool]:
        """A job's queues, and whether they could take it. If none can, those that it names."""
        named = 0 if requests.queues else -1
        for pattern in requests.queues:
            named |= self._named(pattern)
        fitting = named & self._open_to(user, group, project)
        fitting &= self._with_environment(requests.parallel_environment, slots, user, group)
        for name, value in requests.resources:
            fitting &= self._offering(name, value)
        for name in self._forced:
            if name not in dict(requests.resources):
                fitting &= self._by_offer(name).get((), 0)
        queues = self._queues_of(fitting)
        # A queue without hosts has no instances.
        hostless = (one for one in self._configuration.queues if one in requests.queues)
        others = queues or self._queues_of(named) or tuple(hostless)
        return others or tuple(self._configuration.queues), bool(queues)

    def _grouped(self, trait: Callable[[str, str], _Trait]) -> dict[_Trait, int]:
        groups: dict[_Trait, int] = defaultdict(int)
        for bit, place in enumerate(self._places):
            groups[trait(*place)] |= 1 << bit
        return groups

    def _find_queues_of(self, instances: int) -> tuple[str, ...]:
        return tuple(name for name, own in self._by_queue.items() if own & instances)

    def _find_named(self, pattern: str) -> int:
        """For `queue`, `queue@host` or `queue@@group`, each part of which is an expression."""
        queue, _, host = pattern.partition("@")
        queues = _union(self._by_queue, lambda name: matches(queue or "*", name))
        if host.startswith("@"):
            groups = self._configuration.host_groups.items()
            hosts = {one for name, own in groups if matches(host, name) for one in own}
            return queues & _union(self._by_host, hosts.__contains__)
        if host in self._by_host:
            return queues & self._by_host[host]
        return queues & _union(self._by_host, lambda name: host_matches(host or "*", name))

    def _group_by_guard(self) -> dict[Guard, int]:
        known = self._configuration
        return self._grouped(lambda q, h: Guard.of(known, known.hosts[h], known.queues[q][h]))

    def _find_open_to(self, user: str, group: str | None, project: str | None) -> int:
        known = self._configuration
        return _union(self._by_guard(), lambda guard: guard.admits(known, user, group, project))

    def _find_with_environment(
        self, pattern: str | None, slots: int, user: str, group: str | None
    ) -> int:
        known = self._configuration
        if pattern is None:
            return _union(self._by_offer("qtype"), lambda offers: "BATCH" in "".join(offers))
        fitting = 0
        for name, record in known.parallel_environments.items():
            lists = (items_of(record.get("user_lists")), items_of(record.get("xuser_lists")))
            if matches(pattern, name) and Guard([(*lists, (), ())]).admits(
                known, user, group, None
            ):
                own = _union(self._by_offer("pe_list"), _listing(name))
                if record["allocation_rule"] == "$pe_slots":
                    own &= self._offering("slots", str(slots))
                fitting |= own if slots <= (amount(record.get("slots")) or 0) else 0
        return fitting

    def _group_by_offer(self, name: str) -> dict[tuple[str, ...], int]:
        """By the values that the queue, the host and the cluster give a resource or a setting."""
        known, pairs = self._configuration, cache(pairs_of)

        def offers(queue: str, host: str) -> tuple[str, ...]:
            settings = known.queues[queue][host]
            levels = (settings, known.hosts[host], known.hosts[GLOBAL])
            values = [pairs(level.get("complex_values")).get(name) for level in levels]
            values.append(host if name == "hostname" else settings.get(name))
            values.append(self._loads(host).get(name) if name in _STATIC_LOADS else None)
            return tuple(filter(None, values))

        return self._grouped(offers)

    def _find_offering(self, name: str, wanted: str) -> int:
        known = self._configuration
        resource = known.resources.get(name)
        # A load, such as the free memory, may be anything tomorrow.
        is_load = name not in _STATIC_LOADS and any(name in self._loads(h) for h in known.hosts)

        def suffices(offer: str) -> bool:
            if not resource or resource.relation not in _RELATIONS:
                return True
            if resource.type in ("HOST", "CSTRING"):
                return host_matches(wanted, offer) != (resource.relation == "!=")
            if resource.type.endswith("STRING"):
                return matches(wanted, offer) != (resource.relation == "!=")
            asked, given = amount(wanted), amount(offer)
            return asked is None or given is None or _RELATIONS[resource.relation](asked, given)

        is_nothing = bool(resource and resource.consumable != "NO" and amount(wanted) == 0)
        return _union(
            self._by_offer(name),
            lambda offers: all(map(suffices, offers)) if offers else is_load or is_nothing,
        )


def _listing(name: str) -> Callable[[tuple[str, ...]], bool]:
    return lambda offers: name in items_of(" ".join(offers))


def _union(groups: dict[_Trait, int], test: Callable[[_Trait], bool]) -> int:
    return sum(instances for trait, instances in groups.items() if test(trait))
