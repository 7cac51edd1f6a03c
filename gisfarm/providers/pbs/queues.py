"""Turns a queue's record into a queue: its status, limits and access lists."""

from __future__ import annotations

import re
from typing import Literal

from gisfarm.model import AccessList, Queue
from gisfarm.providers.pbs.placement import partition_of
from gisfarm.providers.pbs.records import Attributes, is_true, items_of
from gisfarm.providers.pbs.values import parse_duration, parse_integer, parse_megabytes

# Entries for users, groups and projects are not totals.
OVERALL_LIMIT = re.compile(r"\[\s*o:PBS_ALL\s*=\s*(\d{1,18})\s*\]")


def is_routing(record: Attributes) -> bool:
    return record.get("queue_type", "").lower().startswith("r")


def queue_from(name: str, record: Attributes, server: Attributes, word_bytes: int) -> Queue:
    """A queue without its nodes and windows."""
    inherited = {**server, **record}
    is_scheduled = is_routing(record) or bool(partition_of(record)) or _schedules(server)
    return Queue(
        name,
        accepts=is_true(record.get("enabled")),
        dispatches=is_true(record.get("started")) and is_scheduled,
        priority=parse_integer(record.get("Priority")),
        max_wall_seconds=parse_duration(inherited.get("resources_max.walltime")),
        default_wall_seconds=parse_duration(inherited.get("resources_default.walltime")),
        max_cpu_seconds=parse_duration(inherited.get("resources_max.cput")),
        max_running_jobs=_job_limit(record, "max_run", "max_running"),
        max_total_jobs=_job_limit(record, "max_queued", "max_queuable"),
        max_memory_mb=parse_megabytes(inherited.get("resources_max.mem"), word_bytes),
        access=(*_access(server), *_access(record)),
    )


def admits_by_user_or_group(record: Attributes) -> bool:
    """Whether Torque lets in whoever passes either of a queue's lists."""
    flags = ("acl_logic_or", "acl_user_enable", "acl_group_enable")
    return all(is_true(record.get(flag)) for flag in flags)


def _schedules(server: Attributes) -> bool:
    if "scheduling" in server:
        return is_true(server["scheduling"])
    return server["server_state"] != "Idle"


def _job_limit(record: Attributes, new_style: str, old_style: str) -> int | None:
    overall = OVERALL_LIMIT.search(record.get(new_style, ""))
    limit = int(overall[1]) if overall else parse_integer(record.get(old_style))
    return None if limit is None or limit < 0 else limit


def _access(record: Attributes) -> list[AccessList]:
    # The model has no "either list", so there the groups stand for both and nobody is added.
    kinds: tuple[Literal["user", "group"], ...] = (
        ("group",) if admits_by_user_or_group(record) else ("user", "group")
    )
    return [
        AccessList(kind, tuple(map(_rule, items_of(record.get(f"acl_{kind}s")))))
        for kind in kinds
        if is_true(record.get(f"acl_{kind}_enable"))
    ]


def _rule(entry: str) -> tuple[bool, str]:
    """From `alice`, `-bob@*.example.org`, or a lone sign, which stands for everyone."""
    return not entry.startswith("-"), entry.lstrip("+-").partition("@")[0] or "*"
