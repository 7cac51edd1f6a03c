"""What the senders and the readers of events agree on: names, topics and the time zone."""

from __future__ import annotations

import re
from datetime import tzinfo
from typing import Literal, get_args
from urllib.parse import unquote

from gisfarm.config.settings import Settings
from gisfarm.model.windows import time_zone

Kind = Literal["jobs_runjob", "jobs_exc_begin", "jobs_exc_end"]
KINDS: tuple[Kind, ...] = get_args(Kind)
RUNJOB, BEGIN, END = KINDS

DEFAULT_TOPICS = tuple(f"org/+/cluster/+/{kind}" for kind in KINDS)
TIME_FORMAT = "%Y-%m-%d %H:%M:%S"

_CLUSTER = re.compile(r"(?:^|/)(?:org/([^/]*)/)?cluster/([^/]+)/", re.IGNORECASE)


def topic_of(org: str, cluster: str, kind: Kind) -> str:
    return f"org/{_level(org)}/cluster/{_level(cluster)}/{kind}"


def kind_in(topic: str) -> Kind | None:
    last = topic.strip().rstrip("/").rpartition("/")[2].lower()
    return next((kind for kind in KINDS if kind == last), None)


def cluster_in(topic: str) -> str | None:
    named = _CLUSTER.search(topic)
    return unquote(named[2]) if named else None


def org_in(topic: str) -> str:
    named = _CLUSTER.search(topic)
    return unquote(named[1] or "") if named else ""


def zone_of(settings: Settings) -> tzinfo | None:
    """None is this machine's zone."""
    zones = {one.timezone for one in settings.jobmanagers}
    name = settings.events.timezone or (zones.pop() if len(zones) == 1 else None)
    return time_zone(name) if name else None


def _level(name: str) -> str:
    return re.sub(r"[/+#%\x00-\x20]", lambda found: f"%{ord(found[0]):02X}", name)
