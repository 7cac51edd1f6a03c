"""Queues: their status, limits, access lists and nodes."""

from __future__ import annotations

import re
from typing import Literal

from gisfarm.model import AccessList, Queue
from gisfarm.providers.pbs.output import Attributes, Records, is_true, items_of
from gisfarm.providers.pbs.values import parse_duration, parse_integer, parse_megabytes

# Entries for users, groups and projects are not totals.
OVERALL_LIMIT = re.compile(r"\[\s*o:PBS_ALL\s*=\s*(\d{1,18})\s*\]")

NEEDNODES = "resources_default.neednodes"
_DEFAULT_CHUNK = "default_chunk."
_DEFAULT_PARTITION = "pbs-default"
_RESERVATION_NAME = re.compile(r"[RSM]\d+")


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


def torque_placement(neednodes: str, nodes: Records) -> tuple[str, ...]:
    """The nodes that fit any part of a request such as `grid` or `1:ppn=2:grid:fast+wn07`."""
    parts = [
        {word for word in re.split("[:,]", part) if word and not word.isdigit() and "=" not in word}
        for part in "".join(neednodes.partition("#")[0].split()).split("+")
    ]
    return tuple(
        name
        for name, node in nodes.items()
        if any(needed <= {name, *items_of(node.get("properties"))} for needed in parts)
    )


def pro_placement(
    name: str, queue: Attributes, server: Attributes, nodes: Records
) -> tuple[str, ...]:
    if _RESERVATION_NAME.fullmatch(name):
        reserved = tuple(
            node_name
            for node_name, node in nodes.items()
            if name in (item.partition(".")[0] for item in items_of(node.get("resv")))
        )
        # A reservation's queue always has an access list; a queue called M40 need not.
        if reserved or is_true(queue.get("acl_user_enable")):
            return reserved if is_true(queue.get("started")) else ()
    own = {key: node for key, node in nodes.items() if node.get("queue") == name}
    candidates = own or {
        key: node
        for key, node in nodes.items()
        if not node.get("queue") and partition_of(node) == partition_of(queue)
    }
    for resource, wanted in _selectors({**server, **queue}, nodes).items():
        candidates = {
            key: node for key, node in candidates.items() if _offers(node.get(resource), wanted)
        }
    return tuple(candidates)


def partition_of(record: Attributes) -> str | None:
    """The partition of a queue or vnode that has a scheduler of its own."""
    partition = record.get("partition")
    return None if partition == _DEFAULT_PARTITION else partition


def is_amount(value: str) -> bool:
    """Whether a resource's value is a number or a size, which jobs consume rather than match."""
    return parse_megabytes(value) is not None


def _selectors(defaults: Attributes, nodes: Records) -> dict[str, str]:
    """What every chunk asks of a vnode by default, such as a value in `Qlist`."""
    asked = {
        f"resources_available.{key[len(_DEFAULT_CHUNK) :]}": value
        for key, value in defaults.items()
        if key.startswith(_DEFAULT_CHUNK) and not is_amount(value)
    }
    return {key: value for key, value in asked.items() if any(key in n for n in nodes.values())}


def _offers(available: str | None, wanted: str) -> bool:
    if wanted in ("True", "False"):
        return is_true(available) == is_true(wanted)
    return wanted in items_of(available)
