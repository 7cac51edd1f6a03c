"""Reads a meta.json of any age. It is lenient, since real ones fail their own schema."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from gisfarm.history.formats.reader import LARGEST_COUNT, bad_value, checked
from gisfarm.history.origin import Origin
from gisfarm.history.record import OUTCOMES, JobRecord
from gisfarm.model import Outcome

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
        return ()
    start, duration = fields.count("startTime") or 0, fields.count("duration")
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
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?", text):
            return round(float(text))
        raise bad_value(key, text, f"a number from 0 to {LARGEST_COUNT:,}")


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
        if not all(type(thread) is int for thread in threads):
            raise bad_value("hwthreads", threads, "a list of whole numbers")
        found[host] = tuple(threads)
    return found


def _as_text(document: Document) -> str:
    return json.dumps(document, sort_keys=True, separators=(",", ":"))
