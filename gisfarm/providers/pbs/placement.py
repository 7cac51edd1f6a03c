"""Which nodes an execution queue may use."""

from __future__ import annotations

import re

from gisfarm.providers.pbs.records import Attributes, Records, is_true, items_of
from gisfarm.providers.pbs.values import parse_megabytes

NEEDNODES = "resources_default.neednodes"
_DEFAULT_CHUNK = "default_chunk."
_DEFAULT_PARTITION = "pbs-default"
_RESERVATION_NAME = re.compile(r"[RSM]\d+")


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
