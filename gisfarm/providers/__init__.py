"""Providers: each reads one batch system into the model, and knows nothing of LDAP."""

from typing import NamedTuple


class EntryPoint(NamedTuple):
    """What must be known of a built-in batch system before its provider is imported."""

    # `module:class`
    target: str
    # The class's `program`.
    program: str
    # Lower is tried first: one that ships imitations of others' commands must come before them.
    order: int
    # What gateways and their clients call it, where that is not the folder's name.
    grid_name: str = ""
