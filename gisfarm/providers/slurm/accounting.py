"""What slurmdbd knows: QOS, associations, and what this user may see of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, Optional

from gisfarm.errors import CollectionError
from gisfarm.providers.slurm import commands
from gisfarm.providers.slurm.cluster import Cluster
from gisfarm.providers.slurm.values import (
    parse_count,
    parse_duration,
    parse_megabytes,
    parse_names,
    parse_resources,
)
from gisfarm.runner import Runner

# Pairs of a limit and its value. A limit is sacctmgr's column and, where that lists trackable
# resources, one of them: `MaxWall`, `MaxTRES cpu`. Times are in seconds and memory in megabytes.
Limits = tuple[tuple[str, int], ...]
_NOT_LIMITS = {"Name", "Flags", "Cluster", "Account", "User", "ParentName", "Partition", "QOS"}


class Qos(NamedTuple):
    limits: Limits = ()
    # Whether its limits go before those of the partition's QOS.
    overrides_partition: bool = False


class Association(NamedTuple):
    """A user's right to charge an account."""

    user: str
    account: str
    # Empty for every partition.
    partition: str
    # None in a recording that does not tell.
    qos: Optional[tuple[str, ...]]
    limits: Limits


class Accounts(NamedTuple):
    associations: Sequence[Association] = ()
    # By account, itself and the accounts above it.
    lineages: Mapping[str, tuple[str, ...]] = {}

    def users(self) -> tuple[tuple[str, tuple[str, ...]], ...]:
        users: dict[str, dict[str, None]] = {}
        for one in self.associations:
            users.setdefault(one.account, {})[one.user] = None
        return tuple((account, tuple(names)) for account, names in users.items())


class Sight:
    """What Slurm shows to the user who runs its commands. PrivateData hides without an error."""

    def __init__(self, runner: Runner, cluster: Cluster) -> None:
        self._runner, self._cluster = runner, cluster

    def sees_all_jobs(self) -> bool:
        return not self._cluster.hides_jobs or self._is_privileged

    def sees_all_reservations(self) -> bool:
        return not self._cluster.hides_reservations or self._is_privileged

    @cached_property
    def hidden_by_slurmdbd(self) -> set[str]:
        """The words of slurmdbd.conf's own PrivateData, unless this user is exempt."""
        try:
            lines = [] if self._is_root else commands.answer(self._runner, commands.SLURMDBD_CONFIG)
            hidden = slurmdbd_private_data(lines or [])
            return hidden if hidden and not self._is_privileged else set()
        except CollectionError:
            # Then the listings fail too, and say why.
            return set()

    @cached_property
    def _is_root(self) -> bool:
        # Asked rather than looked up, since a prefix may change the user.
        return self._user in ("root", self._cluster.slurm_user)

    @cached_property
    def _user(self) -> str:
        return "".join(commands.answer(self._runner, commands.WHO_AM_I) or ()).strip()

    @cached_property
    def _is_privileged(self) -> bool:
        if self._is_root or not self._cluster.has_accounting:
            return self._is_root
        try:
            levels = commands.answer(self._runner, commands.ADMIN_LEVELS) or ()
        except CollectionError:
            return False
        return any(f"{self._user}|{level}" in levels for level in ("Operator", "Administrator"))


def slurmdbd_private_data(lines: Sequence[str]) -> set[str]:
    """sacctmgr prints slurm.conf's settings first, and then those of slurmdbd."""
    pairs = (line.partition("=") for line in lines)
    values = [value for key, _, value in pairs if key.strip() == "PrivateData"]
    return {word.strip() for value in values[-1:] for word in value.lower().split(",")} - {"none"}


def read_qos(runner: Runner) -> dict[str, Qos] | None:
    """By name. None if a recording lacks them."""
    if (rows := _table(runner, commands.QOS, commands.QOS_OF_1_0)) is None:
        return None
    return {
        row["Name"].lower(): Qos(_limits(row), "OverPartQOS" in row.get("Flags", ""))
        for row in rows
    }


def read_accounts(runner: Runner, cluster: Cluster) -> Accounts | None:
    """This cluster's. None if a recording lacks them."""
    if (rows := _table(runner, commands.ASSOCIATIONS, commands.ASSOCIATIONS_OF_1_0)) is None:
        return None
    rows = [row for row in rows if row["Cluster"].lower() == (cluster.name or "").lower()]
    of_accounts = {row["Account"]: row for row in rows if not row["User"]}
    lineages = {name: tuple(_lineage(name, of_accounts)) for name in {r["Account"] for r in rows}}
    # sacctmgr shows the Max limits that a user inherits, but not the Grp limits above them.
    above = {
        account: tuple(
            pair
            for name in lineage
            for pair in _limits(of_accounts.get(name, {}))
            if pair[0].startswith("Grp")
        )
        for account, lineage in lineages.items()
    }
    associations = [
        Association(
            row["User"],
            row["Account"],
            row.get("Partition", ""),
            parse_names(row["QOS"].lower()) if "QOS" in row else None,
            # The lowest value of a limit comes last, and so wins in a dict.
            tuple(sorted((*_limits(row), *above[row["Account"]]), reverse=True)),
        )
        for row in rows
        if row["User"]
    ]
    return Accounts(associations, lineages)


def _lineage(account: str, rows: Mapping[str, Mapping[str, str]]) -> dict[str, None]:
    names: dict[str, None] = {}
    while account and account not in names:
        names[account] = None
        account = rows.get(account, {}).get("ParentName", "")
    return names


def _table(runner: Runner, *listings: Sequence[str]) -> list[dict[str, str]] | None:
    """The rows of the first of these listings that can be asked for."""
    for argv in listings:
        if (lines := commands.answer(runner, argv)) is None:
            continue
        columns, rows = commands.columns(argv), [line.split("|") for line in lines]
        # There are always the QOS `normal` and the account `root`.
        if not rows or any(len(row) != len(columns) for row in rows):
            raise CollectionError(f"`{' '.join(argv[:4])}` printed nothing, or an unknown shape")
        return [dict(zip(columns, row)) for row in rows]
    return None


def _limits(row: Mapping[str, str]) -> Limits:
    cells = (cell for cell in row.items() if cell[1] and cell[0] not in _NOT_LIMITS)
    return tuple(pair for cell in cells for pair in _limits_in(*cell))


@lru_cache(maxsize=1024)
def _limits_in(column: str, text: str) -> Limits:
    return tuple((name, value) for name, value in _values_in(column, text) if value is not None)


def _values_in(column: str, text: str) -> Iterator[tuple[str, int | None]]:
    yield column, parse_duration(text) if column == "MaxWall" else parse_count(text)
    for resource, amount in parse_resources(text).items():
        yield (
            f"{column} {resource}",
            (parse_megabytes if resource == "mem" else parse_count)(amount),
        )
