"""Publishes a batch farm in an LDAP directory.

The names here are the Python API, and are promised for good. Each is imported on first use, so
that a cron run loads only what it needs.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "1.1.0"

if TYPE_CHECKING:
    from gisfarm.api import collect as collect
    from gisfarm.api import read_jobs as read_jobs
    from gisfarm.api import read_queues as read_queues
    from gisfarm.config import load_settings as load_settings
    from gisfarm.config.values import setting as setting
    from gisfarm.errors import CollectionError as CollectionError
    from gisfarm.errors import Finding as Finding
    from gisfarm.errors import GisfarmError as GisfarmError
    from gisfarm.events.manager import JobManager as JobManager
    from gisfarm.matching import Match as Match
    from gisfarm.matching import MatchResult as MatchResult
    from gisfarm.matching import Rejection as Rejection
    from gisfarm.matching import match_queues as match_queues
    from gisfarm.model import AccessList as AccessList
    from gisfarm.model import Farm as Farm
    from gisfarm.model import FinishedJob as FinishedJob
    from gisfarm.model import GPUModel as GPUModel
    from gisfarm.model import GridIdentity as GridIdentity
    from gisfarm.model import Job as Job
    from gisfarm.model import JobState as JobState
    from gisfarm.model import Node as Node
    from gisfarm.model import Problem as Problem
    from gisfarm.model import Queue as Queue
    from gisfarm.model import Snapshot as Snapshot
    from gisfarm.model import Window as Window
    from gisfarm.monitor.reporter import Reporter as Reporter
    from gisfarm.providers.base import Provider as Provider
    from gisfarm.runner import Runner as Runner

_NAMES_BY_MODULE = {
    "api": "collect read_jobs read_queues",
    "config": "load_settings",
    "config.values": "setting",
    "errors": "CollectionError Finding GisfarmError",
    "events.manager": "JobManager",
    "matching": "Match MatchResult Rejection match_queues",
    "model": "AccessList Farm FinishedJob GPUModel GridIdentity Job JobState Node Problem Queue "
    "Snapshot Window",
    "monitor.reporter": "Reporter",
    "providers.base": "Provider",
    "runner": "Runner",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
# Type checkers go by the imports above, and could not read this.
if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gisfarm' has no attribute '{name}'")
    return getattr(importlib.import_module(f"gisfarm.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return ["__version__", *_MODULE_OF]
