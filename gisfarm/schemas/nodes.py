"""The entries of nodes, of which a run of a large farm changes thousands."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from gisfarm.config import Settings
from gisfarm.ldif import Attributes, Entry, escape_dn_value
from gisfarm.model import Node
from gisfarm.schemas.renderer import Renderer
from gisfarm.schemas.values import generalized_time

_TEMPLATE = "farm/node.ldif.j2"
_NAME, _SINCE, _QUEUES = map(Node._fields.index, ("name", "since", "queues"))


def node_renderer(parent: str, settings: Settings, renderer: Renderer) -> Callable[[Node], Entry]:
    """Most nodes differ in name, time and queues alone, so the rest is rendered once for all.

    A site's own template may do anything with those three, and is rendered for each node.
    """

    def rendered(node: Node) -> Entry:
        return renderer.entry(_TEMPLATE, parent=parent, node=node)

    @functools.lru_cache(maxsize=4096)
    def shared(fields: tuple[Any, ...]) -> Attributes:
        return rendered(Node._make(fields)).attributes

    def filled_in(node: Node) -> Entry:
        fields = list(node)
        fields[_NAME], fields[_SINCE], fields[_QUEUES] = "any", None, ()
        attributes = {**shared(tuple(fields)), "farmNodeName": (node.name,)}
        if since := generalized_time(node.since):
            attributes["farmNodeSince"] = (since,)
        if node.queues:
            attributes["farmNodeQueue"] = node.queues
        return Entry(f"farmNodeName={escape_dn_value(node.name)},{parent}", attributes)

    return (
        rendered if settings.templates and (settings.templates / _TEMPLATE).exists() else filled_in
    )
