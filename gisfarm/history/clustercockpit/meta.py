"""A job's meta.json. Reading is lenient, since real ones fail their own schema.

What is written passes both the schema of 2022 and today's.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from gisfarm.history.clustercockpit.statistics import (
    REQUIRED_UNITS,
    imported_statistics,
    measured_statistics,
    placeholder,
)
from gisfarm.history.formats.reader import NOT_ENDED, Origin, checked
from gisfarm.history.formats.values import LARGEST_COUNT, bad_value, count
from gisfarm.history.record import OUTCOMES, JobRecord
from gisfarm.model import Outcome
from gisfarm.monitor.measurements import Measurements

Document = dict[str, Any]

MAX_DOCUMENT_BYTES = 16 * 1024**2

_OUTCOMES: dict[str, Outcome] = {
    **{outcome: outcome for outcome in OUTCOMES},
    "canceled": "cancelled",
    "stopped": "cancelled",
    "boot_fail": "node_fail",
    "deadline": "timeout",
}
_NOT_ENDED = ("running", "pending", "suspended")
# Keys are compared without case and underscores, which leaves these of the first archives.
_OLD_KEYS = {"userid": "user", "projectid": "project", "clusterid": "cluster"}
_BETWEEN_DOCUMENTS = re.compile(r"[\s,\[\]]*")

# Both lie above every plain id, and keep the result below 2**53, which a browser can still hold.
_ARRAY_IDS, _HASHED_IDS = 10**15, 2 * 10**15
_PLAIN_ID = re.compile(r"(0|[1-9][0-9]{0,14})(?:\..+)?")
_TASK_ID = re.compile(r"([0-9]{1,8})(?:_([0-9]{1,7})|\[([0-9]{1,7})\](?:\..+)?)")
# The outcomes that one of the two schemas lacks. Only a known success is `completed`.
_NEAREST_STATE: dict[Outcome, str] = {
    "unknown": "failed",
    "node_fail": "failed",
    "preempted": "cancelled",
}
_SHARING = ("multi_user", "none", "single_user")
# Notes that are worked out at each export, and so never taken over from an imported document.
_OWN_NOTES = ("unmeasured", "outcomeNote", "endTimeNote", "durationRoundedUp", "userUnknown")
_MAX_FOLDER_NAME = 200


def documents_in(text: str) -> Iterator[tuple[int, object]]:
    """The documents of a text, alone or in a list, with their lines. Raises JSONDecodeError."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while (gap := _BETWEEN_DOCUMENTS.match(text, position)) and gap.end() < len(text):
        line += text.count("\n", position, gap.end())
        try:
            document, position = decoder.raw_decode(text, gap.end())
        except RecursionError:
            raise json.JSONDecodeError("nested too deeply", text, gap.end()) from None
        yield line, document
        line += text.count("\n", gap.end(), position)


def is_own_json(document: object) -> bool:
    """A job of `export --format json` would pass for one of the first archives, and be misread."""
    return isinstance(document, dict) and document.keys() >= {"wait_seconds", "grid_job_id"}


def read_document(document: object, origin: Origin) -> tuple[JobRecord, ...]:
    """The job of a document, unless it is still running. Raises ValueError."""
    if not isinstance(document, dict):
        raise ValueError("expected the JSON object of a job")
    fields = _Fields(document)
    if missing := [key for key in ("jobId", "cluster", "startTime") if not fields.text(key)]:
        raise ValueError(f"not a job of ClusterCockpit: there is no {' and no '.join(missing)}")
    # What gisfarm noted when it exported the job.
    notes = _Fields(fields.of("metaData", dict) or {})
    state = (notes.text("outcome") or fields.text("jobState") or "").lower()
    if state in _NOT_ENDED:
        origin.passed_over[NOT_ENDED] += 1
        return ()
    start, duration = fields.count("startTime") or 0, fields.count("duration")
    if not start:
        raise bad_value("startTime", start, "seconds since 1970")
    end = fields.count("stopTime") or (None if duration is None else start + duration)
    if notes.text("durationRoundedUp"):
        duration, end = 0, start if end == start + 1 else end
    threads_by_host = _threads_by_host(fields)
    record = JobRecord(
        origin.named(notes.text("localCluster") or fields.text("cluster") or ""),
        notes.text("localJobId") or fields.text("jobId") or "",
        # A guess at a job's end stays a guess.
        "vanished" if notes.text("endTimeNote") else "clustercockpit",
        fields.count("submitTime") or None,
        start,
        end,
        _OUTCOMES.get(state, "unknown"),
        queue=fields.text("partition"),
        user=None if notes.text("userUnknown") else fields.text("user"),
        project=fields.text("project"),
        name=notes.text("jobName"),
        cpus=fields.count("numHwthreads") or sum(map(len, threads_by_host.values())) or None,
        gpus=fields.count("numAcc") or None,
        nodes=None if threads_by_host else fields.count("numNodes"),
        wall_seconds=duration,
        time_limit_seconds=fields.count("walltime") or None,
        requested_memory_mb=fields.count("requestedMemory") or None,
        hosts=tuple(threads_by_host),
        hardware_threads=tuple(pair for pair in threads_by_host.items() if pair[1]),
        clustercockpit=_as_text(document),
    )
    return checked(record)


class _Fields:
    def __init__(self, document: Document) -> None:
        plain = {key.strip().lower().replace("_", ""): value for key, value in document.items()}
        self._values = {_OLD_KEYS.get(key, key): value for key, value in plain.items()}

    def of(self, key: str, kind: type) -> Any:
        value = self._values.get(key.lower())
        if value is not None and not isinstance(value, kind):
            raise bad_value(key, value, "a list" if kind is list else "an object")
        return value

    def text(self, key: str) -> str | None:
        value = self._values.get(key.lower())
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, (dict, list, bool)):
            raise bad_value(key, value, "a text or a number")
        return None if value is None else str(value).strip() or None

    def count(self, key: str) -> int | None:
        if (text := self.text(key)) is None:
            return None
        if not isinstance(self._values[key.lower()], str) and 0 <= float(text) < LARGEST_COUNT:
            return round(float(text))
        return count(key, text, f"a number from 0 to {LARGEST_COUNT:,}")


def _threads_by_host(fields: _Fields) -> dict[str, tuple[int, ...]]:
    resources = fields.of("resources", list)
    if resources is None:
        resources = [{"hostname": host} for host in fields.of("nodes", list) or ()]
    found = {}
    for resource in resources:
        entry = _Fields(resource if isinstance(resource, dict) else {})
        threads = entry.of("hwthreads", list) or ()
        if not (host := entry.text("hostname")):
            raise bad_value("a resource", resource, "an object with a hostname")
        found[host] = tuple(count("a hwthread", str(thread)) or 0 for thread in threads)
    return found


def _as_text(document: Document) -> str:
    return json.dumps(document, sort_keys=True, separators=(",", ":"))


def why_unfit(job: JobRecord) -> str | None:
    """Why the format cannot hold a job, if so."""
    if not job.start_time:
        return "never started"
    if not job.hosts:
        return "hosts not known"
    if job.run_seconds is None:
        return "end not known"
    return "cluster name too long" if len(folder_name(job.cluster)) > _MAX_FOLDER_NAME else None


def folder_name(cluster: str) -> str:
    """A cluster's name in the archive, where it is also the name of a folder."""
    name = quote(cluster, safe="")
    return name.replace(".", "%2E") if name.startswith(".") or name == "version.txt" else name


def numeric_ids(local_id: str) -> tuple[int, int | None]:
    """The jobId, and the arrayJobId of a task. Archives depend on this: it must never change."""
    if plain := _PLAIN_ID.fullmatch(local_id):
        return int(plain[1]), None
    if task := _TASK_ID.fullmatch(local_id):
        return _ARRAY_IDS + int(task[1]) * 10**7 + int(task[2] or task[3]), int(task[1])
    digest = hashlib.sha256(local_id.encode()).digest()
    return _HASHED_IDS + int.from_bytes(digest[:6], "big"), None


def to_document(
    job: JobRecord, subcluster: str, measured: Measurements | None, *, placeholders: bool
) -> Document:
    """The document of a job for which `why_unfit` has no reason."""
    original: Document = json.loads(job.clustercockpit or "{}")
    notes = {key: text for key, text in _part(original, "metaData", dict).items() if _is_text(text)}
    known = {
        **measured_statistics(job, measured),
        **imported_statistics(original, notes),
    }
    unmeasured = [name for name in REQUIRED_UNITS if name not in known]
    if placeholders:
        known.update({name: placeholder(name) for name in unmeasured})
    job_id, array_id = numeric_ids(job.local_id)
    start, duration = job.start_time or 0, max(job.run_seconds or 0, 1)
    sharing = _sharing(original)
    optional = {
        "arrayJobId": array_id or _part(original, "arrayJobId", int),
        "submitTime": job.submit_time,
        "numHwthreads": job.cpus,
        "numAcc": job.gpus,
        "walltime": job.time_limit_seconds,
        "requestedMemory": job.requested_memory_mb,
        "smt": _part(original, "smt", int),
    }
    return {
        "jobId": job_id,
        "user": job.user or "unknown",
        "project": job.project or "",
        "cluster": folder_name(job.cluster),
        "subCluster": subcluster,
        "partition": job.queue or "",
        "jobState": _NEAREST_STATE.get(job.outcome, job.outcome),
        "startTime": start,
        "stopTime": max(job.end_time or start + duration, start + 1),
        "duration": duration,
        "numNodes": len(job.hosts),
        **{key: value for key, value in optional.items() if value and value > 0},
        "exclusive": _SHARING.index(sharing),
        "shared": sharing,
        # Disabled: there are no time series, so there is no data.json.
        "monitoringStatus": 0,
        "resources": _resources(job, original),
        "tags": _tags(job, original),
        "metaData": _notes(job, notes, unmeasured),
        "statistics": known,
    }


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _part(document: Document, key: str, kind: type) -> Any:
    """A part of an imported document, or an empty one if it is not of the kind that it must be."""
    return document[key] if type(document.get(key)) is kind else kind()


def _sharing(original: Document) -> str:
    if original.get("shared") in _SHARING:
        return str(original["shared"])
    return (
        _SHARING[exclusive]
        if (exclusive := _part(original, "exclusive", int)) in (1, 2)
        else _SHARING[0]
    )


def _resources(job: JobRecord, original: Document) -> list[Document]:
    threads = dict(job.hardware_threads)
    imported = {
        str(one.get("hostname")): one
        for one in _part(original, "resources", list)
        if isinstance(one, dict)
    }
    resources = []
    for host in job.hosts:
        before = imported.get(host, {})
        details = {
            "hwthreads": list(threads.get(host, ())),
            "accelerators": [str(one) for one in _part(before, "accelerators", list)],
            "configuration": _part(before, "configuration", str),
        }
        resources.append({"hostname": host, **{k: value for k, value in details.items() if value}})
    return resources


def _tags(job: JobRecord, original: Document) -> list[Document]:
    pairs = [
        (_part(tag, "type", str), _part(tag, "name", str))
        for tag in _part(original, "tags", list)
        if isinstance(tag, dict) and tag.get("type") not in ("jobType", "outcome")
    ]
    own = {
        "jobType": job.job_type,
        "vo": job.vo,
        "outcome": job.outcome if job.outcome in _NEAREST_STATE else None,
    }
    unique = dict.fromkeys([*pairs, *own.items()])
    return [{"type": kind, "name": name} for kind, name in unique if name]


def _notes(job: JobRecord, imported: dict[str, str], unmeasured: list[str]) -> dict[str, str]:
    own = {
        "jobName": job.name,
        "localJobId": job.local_id,
        "localCluster": job.cluster if folder_name(job.cluster) != job.cluster else None,
        "outcome": job.outcome,
        "exitCode": job.exit_code,
        "cpuSeconds": job.cpu_seconds,
        "peakMemoryMB": job.used_memory_mb,
        "gridJobId": job.grid_job_id,
        "unmeasured": ",".join(unmeasured) or None,
    }
    if job.outcome == "unknown":
        own["outcomeNote"] = "The outcome is not known; the format has no state for that."
    if job.source == "vanished":
        own["endTimeNote"] = "The end is not known; stopTime is when the job was found gone."
    if not job.run_seconds:
        own["durationRoundedUp"] = "true"
    if not job.user:
        own["userUnknown"] = "true"
    kept = {key: text for key, text in imported.items() if key not in _OWN_NOTES}
    return {**kept, **{key: str(value) for key, value in own.items() if value is not None}}
