"""What gisfarm calls HTCondor's jobs, queues and clusters."""

from __future__ import annotations

import re
from dataclasses import replace

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.providers.htcondor.settings import HtcondorSettings, PoolQueue

DEFAULT_QUEUE = "default"
# A job's owner can set NordugridQueue, and a queue's name is public.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def pool_settings(jobmanager: JobManagerSettings) -> HtcondorSettings:
    """Where they define no queues, those that the site offers by name are there, jobs or none."""
    settings = jobmanager.section(HtcondorSettings)
    offered = [name for name, one in jobmanager.queues.items() if one.offer]
    names = list(filter(_PLAIN_NAME.fullmatch, offered))
    if settings.queues or not names:
        return settings
    return replace(settings, queues=dict.fromkeys((DEFAULT_QUEUE, *names), PoolQueue()))


def queue_named(by_arc: object, settings: HtcondorSettings) -> str:
    """The queue of a job that meets no queue's constraint, given its NordugridQueue."""
    if not isinstance(by_arc, str):
        return DEFAULT_QUEUE
    is_known = by_arc in settings.queues if settings.queues else _PLAIN_NAME.fullmatch(by_arc)
    return by_arc if is_known else DEFAULT_QUEUE


def id_suffix(schedd: str) -> str:
    """Each schedd numbers its own jobs, so the ids of all but one schedd end in this."""
    return f"@{schedd}"
