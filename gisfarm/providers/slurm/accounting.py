"""People: the names of their groups, their accounts, and what Slurm lets this user see."""

from __future__ import annotations

from collections.abc import Sequence

from gisfarm.errors import CollectionError
from gisfarm.providers.slurm import commands
from gisfarm.providers.slurm.cluster import Cluster
from gisfarm.runner import Runner


def names_of_groups(runner: Runner, group_ids: Sequence[str]) -> dict[str, str]:
    """By number. A group without a name is left out, and so keeps its number, as in squeue."""
    if not group_ids:
        return {}
    try:
        answer = commands.start(runner, [*commands.GROUP_NAMES, *group_ids]).result().stdout
    except CollectionError:
        return {}
    entries = (line.split(":") for line in answer.splitlines())
    return {entry[2]: entry[0] for entry in entries if len(entry) > 2}


def users_of_accounts(runner: Runner, cluster: Cluster) -> tuple[tuple[str, tuple[str, ...]], ...]:
    users: dict[str, dict[str, None]] = {}
    for cells in _table(runner, commands.ASSOCIATIONS):
        if len(cells) == 3 and cells[0] == (cluster.name or "").lower() and cells[2]:
            users.setdefault(cells[1], {})[cells[2]] = None
    return tuple((account, tuple(names)) for account, names in users.items())


def sees_all_jobs(runner: Runner, cluster: Cluster) -> bool:
    if not cluster.hides_jobs:
        return True
    # Asked rather than looked up, since a prefix may change the user.
    user = commands.start(runner, commands.WHO_AM_I).text().strip()
    if user in ("root", cluster.slurm_user):
        return True
    levels = _table(runner, commands.ADMIN_LEVELS) if cluster.has_accounting else []
    return [user, "Operator"] in levels or [user, "Administrator"] in levels


def _table(runner: Runner, argv: Sequence[str]) -> list[list[str]]:
    """What sacctmgr prints; nothing where it fails."""
    try:
        return [line.split("|") for line in commands.records(commands.start(runner, argv))]
    except CollectionError:
        return []
