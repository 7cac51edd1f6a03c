"""Writes the events of a job's start and of its end."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any

from gisfarm.config.settings import Settings
from gisfarm.events.wire import BEGIN, END, RUNJOB, TIME_FORMAT, Kind, topic_of, zone_of
from gisfarm.history.record import JobRecord

_NO_TEXT, _NO_NUMBER = "None", -1


class Composer:
    def __init__(self, settings: Settings) -> None:
        self._org = settings.events.org or settings.site_name
        self._zone = zone_of(settings)
        self._personal = settings.personal_data

    def message(self, job: JobRecord, position: int) -> tuple[str, str]:
        """The topic and payload of one of `count_events(job)` events."""
        if job.end_time is not None:
            return self._message(END, job, self._end(job, job.hosts[position]))
        if position:
            return self._message(BEGIN, job, self._begin(job, job.hosts[position - 1]))
        return self._message(RUNJOB, job, self._runjob(job))

    def _message(self, kind: Kind, job: JobRecord, fields: dict[str, Any]) -> tuple[str, str]:
        payload = {
            "job_id": job.local_id,
            "job_name": self._private(job.name),
            "job_owner": self._private(job.user),
            "vnode_list": job.hosts,
            "node_list": job.hosts,
            **fields,
        }
        # Some consumers turn every apostrophe into a quotation mark before they parse.
        return topic_of(self._org, job.cluster, kind), json.dumps(payload).replace("'", r"\u0027")

    def _runjob(self, job: JobRecord) -> dict[str, Any]:
        return {
            "queue": job.queue or _NO_TEXT,
            "project": self._private(job.project),
            "account_name": self._private(job.project),
            "Qlist": _NO_TEXT,
            "ctime": _number(job.submit_time),
            "qtime": _number(job.submit_time),
            "backup_qtime": self._time(job.start_time),
            "req_cpus": _number(job.cpus),
            "req_mem": _megabytes(job.requested_memory_mb),
            "req_time": job.time_limit_seconds or 0,
            # The format's figure is for one chunk, and ours for the whole job.
            "ngpus": _number(job.gpus if len(job.hosts) == 1 else None),
            "mpiprocs": _NO_NUMBER,
            "nmics": _NO_NUMBER,
            "variable_list ": {},
        }

    def _begin(self, job: JobRecord, host: str) -> dict[str, Any]:
        return {"node_id": host, "job_cores": [], "start_time": self._time(job.start_time)}

    def _end(self, job: JobRecord, host: str) -> dict[str, Any]:
        wall, cpu = job.run_seconds, job.cpu_seconds
        return {
            "node_id": host,
            "job_cores": [],
            "end_time": self._time(job.end_time),
            "real_walltime": _number(wall),
            "cputime": _number(cpu),
            "cpupercent": round(100 * cpu / wall) if wall and cpu is not None else _NO_NUMBER,
            "used_mem": _megabytes(job.used_memory_mb),
            "used_vmem": None,
        }

    def _private(self, text: str | None) -> str:
        return text if text and self._personal else _NO_TEXT

    def _time(self, instant: int | None) -> str:
        return datetime.fromtimestamp(instant or 0, self._zone).strftime(TIME_FORMAT)


def count_events(job: JobRecord) -> int:
    """A record with an end time stands for the job's end, and one without for its start."""
    return len(job.hosts) + (job.end_time is None)


def _number(value: int | None) -> int:
    return _NO_NUMBER if value is None else value


def _megabytes(value: int | None) -> str | None:
    return None if value is None else str(value)
