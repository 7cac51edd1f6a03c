"""Who may submit to a queue, as each server applies its lists."""

from __future__ import annotations

from typing import Literal

from gisfarm.model import AccessList
from gisfarm.model.queues import Access, either
from gisfarm.providers.pbs.output import Attributes, is_true, items_of

_SIGNS = ("+", "-")


def pro_access(queue: Attributes, server: Attributes) -> Access:
    groups = tuple(one._replace(groups="first") for one in _lists("group", queue))
    return (*_lists("user", server), *_lists("user", queue), *groups)


def torque_access(queue: Attributes, server: Attributes, *, routes: bool) -> Access:
    inherited = {**server, **queue}
    by_user = _lists("user", queue)
    # A job gets its group only on entering an execution queue.
    by_group = () if routes else _lists("group", queue)
    if not by_group:
        return (*_lists("user", server), *by_user)
    groups = [by_group[0]._replace(groups="primary")]
    if is_true(inherited.get("acl_group_sloppy")):
        # The user's other groups are compared with the entries as they are written.
        plain = (name for name in items_of(queue.get("acl_groups")) if not name.startswith(_SIGNS))
        groups.append(AccessList("group", tuple((True, name) for name in plain)))
    if by_user and is_true(inherited.get("acl_logic_or")):
        ways = [by_user, *((one,) for one in groups)]
    else:
        ways = [(*by_user, one) for one in groups]
    return (*_lists("user", server), *either(ways))


def _lists(kind: Literal["user", "group"], record: Attributes) -> Access:
    """The record's list of this kind, if it is enabled: `alice`, `-bob@*.example.org`, `+`."""
    if not is_true(record.get(f"acl_{kind}_enable")):
        return ()
    entries = items_of(record.get(f"acl_{kind}s"))
    rules = [
        (not entry.startswith("-"), entry.lstrip("+-").partition("@")[0] or "*")
        for entry in entries
        if entry not in _SIGNS
    ]
    # A lone sign, wherever it stands, is the answer for those whom no entry names.
    if [entry for entry in entries if entry in _SIGNS][-1:] == ["+"]:
        rules.append((True, "*"))
    return (AccessList(kind, tuple(rules)),)
