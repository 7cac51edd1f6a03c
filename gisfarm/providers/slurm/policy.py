"""Who may submit to a partition, and within which limits, by its lists, QOS and associations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple, Optional

from gisfarm.model import AccessList
from gisfarm.model.queues import tightest
from gisfarm.providers.slurm.accounting import Accounts, Association, Limits, Qos
from gisfarm.providers.slurm.cluster import Cluster
from gisfarm.providers.slurm.values import parse_names

# Each of these bounds what one job can get, alone or together with other jobs.
_RESOURCE_LIMITS = ("MaxTRES", "MaxTRESPU", "MaxTRESPA", "GrpTRES")
# Set to 0, each of these locks a user out.
_LOCKS = (
    *("MaxSubmit", "GrpSubmit", "MaxJobs", "GrpJobs"),
    *(f"{limit} cpu" for limit in _RESOURCE_LIMITS),
)
# A QOS has its own names for these limits of an association, and overrides them.
_OVERRIDDEN = {"MaxSubmitPU": "MaxSubmit", "MaxJobsPU": "MaxJobs"}
_ANY_ACCOUNT = "?*"


class JobLimits(NamedTuple):
    """On one job. None is no limit."""

    wall_seconds: Optional[int]
    cpu_minutes: Optional[int]
    cpus: Optional[int]
    nodes: Optional[int]
    gpus: Optional[int]
    memory_mb: Optional[int]
    cpus_per_node: Optional[int]
    gpus_per_node: Optional[int]

    @classmethod
    def of(cls, limits: Mapping[str, int]) -> JobLimits:
        cpus, nodes, gpus, memory_mb = (
            tightest(*(limits.get(f"{limit} {resource}") for limit in _RESOURCE_LIMITS))
            for resource in ("cpu", "node", "gres/gpu", "mem")
        )
        return cls(
            limits.get("MaxWall"),
            limits.get("MaxTRESMins cpu"),
            cpus,
            nodes,
            gpus,
            tightest(memory_mb, limits.get("MaxTRESPerNode mem")),
            limits.get("MaxTRESPerNode cpu"),
            limits.get("MaxTRESPerNode gres/gpu"),
        )


class Policy:
    """One partition's. `accounts` is None where the associations are not known."""

    def __init__(
        self,
        partition: Mapping[str, str],
        cluster: Cluster,
        qos: Mapping[str, Qos],
        accounts: Accounts | None,
    ) -> None:
        self._partition, self._cluster = partition, cluster
        self._qos, self._accounts = qos, accounts
        self._allowed_accounts, self._denied_accounts = _lists(partition, "Accounts")
        self._allowed_qos, self._denied_qos = (
            tuple(map(str.lower, names)) for names in _lists(partition, "Qos")
        )
        # The limits of the partition's own QOS.
        self.limits = dict(qos.get(partition["QoS"].lower(), Qos()).limits)
        admits, choices = cache(self._admits_account), cache(self._choices)
        self._candidates = [
            one for one in (accounts.associations if accounts else ()) if admits(one.account)
        ]
        # For each association that lets its user in, the limits under each QOS that it may use.
        self._ways = [
            (one.user, found)
            for one in self._in_force(self._candidates)
            if (found := choices(one.qos, one.limits))
        ]

    def job_limits(self) -> JobLimits:
        """The most that any admitted user can get, since a queue has one figure for all."""
        # Root has an association in every Slurm, seldom with limits, and submits no grid jobs.
        ways = {found for user, found in self._ways if user != "root"}
        if not (ways and self._cluster.enforces("limits")):
            return JobLimits.of(self.limits)
        columns = zip(*(limits for found in ways for limits in found))
        return JobLimits(*(None if None in column else max(column) for column in columns))

    def access(self) -> Iterator[AccessList]:
        if self._partition["RootOnly"] == "YES":
            yield AccessList("user", _allowing(["root"]))
        if groups := _lists(self._partition, "Groups")[0]:
            yield AccessList("group", _allowing(groups))
        needs_account = bool(self._accounts) and self._cluster.enforces("associations")
        if self._allowed_accounts:
            yield AccessList("account", _allowing(self._with_children(self._allowed_accounts)))
        elif self._denied_accounts or needs_account:
            rest = _ANY_ACCOUNT if self._cluster.enforces("associations") else "*"
            yield AccessList("account", _denying(self._with_children(self._denied_accounts), rest))

        # The few whom the accounts let in, and their partitions, QOS or limits do not.
        admitted = {user for user, _ in self._ways}
        refused = {one.user for one in self._candidates} - admitted
        # Those without an association have the QOS `normal`, if Slurm takes their jobs at all.
        knows_qos = any(one.qos is not None for one in self._candidates[:1])
        shuts_others_out = knows_qos and not self._admits_qos("normal")
        if shuts_others_out or (needs_account and len(admitted) < len(refused)):
            yield AccessList("user", _allowing(sorted(admitted)))
        elif refused:
            yield AccessList("user", _denying(sorted(refused), "*"))

    def _in_force(self, associations: list[Association]) -> Iterator[Association]:
        """An association for this partition replaces the one for every partition."""
        name = self._partition["PartitionName"].lower()
        own = {one[:2]: one for one in associations if one.partition.lower() == name}
        yield from own.values()
        is_lenient = not self._cluster.enforces("associations")
        yield from (
            one for one in associations if (is_lenient or not one.partition) and one[:2] not in own
        )

    def _choices(self, held: tuple[str, ...] | None, own: Limits) -> tuple[JobLimits, ...]:
        names = [""] if held is None else filter(self._admits_qos, held or ("normal",))
        choices = []
        for name in names:
            qos = self._qos.get(name, Qos())
            # For each limit, the last of these that sets it decides.
            sources = [qos.limits, self.limits.items()][:: -1 if qos.overrides_partition else 1]
            limits = {_OVERRIDDEN.get(k, k): v for pairs in (own, *sources) for k, v in pairs}
            if not self._cluster.enforces("limits") or 0 not in map(limits.get, _LOCKS):
                choices.append(JobLimits.of(limits))
        return tuple(choices)

    def _admits_qos(self, name: str) -> bool:
        return name in self._allowed_qos if self._allowed_qos else name not in self._denied_qos

    def _admits_account(self, account: str) -> bool:
        if self._allowed_accounts:
            return self._is_among(account, self._allowed_accounts)
        return not self._is_among(account, self._denied_accounts)

    def _is_among(self, account: str, listed: tuple[str, ...]) -> bool:
        """From 23.02 on, a listed account covers those below it."""
        if self._accounts and self._cluster.release >= (23, 2):
            return any(name in listed for name in self._accounts.lineages[account])
        return account in listed

    def _with_children(self, listed: tuple[str, ...]) -> Iterable[str]:
        known = sorted(self._accounts.lineages) if self._accounts and listed else ()
        return dict.fromkeys([*listed, *(name for name in known if self._is_among(name, listed))])


def needs_associations(partition: Mapping[str, str]) -> bool:
    return any((*_lists(partition, "Accounts"), *_lists(partition, "Qos")))


def _lists(partition: Mapping[str, str], kind: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The allowed names and the denied ones. Slurm ignores the second where it has the first."""
    texts = (partition.get(f"{verb}{kind}", "") for verb in ("Allow", "Deny"))
    allowed, denied = (() if text == "ALL" else parse_names(text) for text in texts)
    return allowed, denied


def _allowing(names: Iterable[str]) -> tuple[tuple[bool, str], ...]:
    return tuple((True, name) for name in names)


def _denying(names: Iterable[str], rest: str) -> tuple[tuple[bool, str], ...]:
    return (*((False, name) for name in names), (True, rest))
