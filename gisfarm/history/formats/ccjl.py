"""Compute Canada Job Logs: `key:value` pairs between bars, one job on each line."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TextIO
from urllib.parse import quote, unquote

from gisfarm.config.history import CcjlSettings
from gisfarm.history.formats.reader import Reader, checked
from gisfarm.history.formats.values import count, instant
from gisfarm.history.record import OUTCOMES, JobRecord
from gisfarm.model import Outcome

KEYS = (
    "job_id",
    "rapi",
    "start_time",
    "submit_time",
    "state",
    "ccri",
    "resource_id",
    "memory_requested",
    "end_time",
    "job_type",
    "scheduling_class",
    "suspension_history",
    "ncores",
)
_KEY_SET = frozenset(KEYS)
_NULLS = frozenset({"<NULL>", "\\N", "", "<null>", "<Null>"})
_NULL_OF = {**dict.fromkeys(KEYS, "<NULL>"), "scheduling_class": "\\N"}
_OUTCOMES: dict[str, Outcome] = {
    **{outcome: outcome for outcome in OUTCOMES},
    "done": "completed",
    "canceled": "cancelled",
}
# The format has no escapes. Whatever could end a field or a line, be stripped from one, or pass
# for a null or an escape is percent-encoded.
_UNSAFE = re.compile(r"[|%\x00-\x1f\x7f-\x9f\u2028\u2029]|^\s|\s$|^\\(?=N$)|^<(?=(?i:null)>$)")
_FIRST_KEY = re.compile(r"(?:^|\|) *job_id *:", re.IGNORECASE)

# A line as programs write it: the keys in order, and values that need no decoding or repair.
_PLAIN_TEXT = r"[0-9A-Za-z][!-$&-{}~]*"
_PLAIN_VALUES = {
    **dict.fromkeys(KEYS, f"({_PLAIN_TEXT})"),
    **dict.fromkeys(("memory_requested", "suspension_history"), _PLAIN_TEXT),
    **dict.fromkeys(("start_time", "submit_time", "end_time"), "([1-9][0-9]{0,10})"),
    "state": f"({'|'.join(_OUTCOMES)})",
    "ncores": "([0-9]{1,12})",
}
_PLAIN_LINE = re.compile(
    r"\|".join(rf"{key}:(?:{value}|<NULL>|\\N)" for key, value in _PLAIN_VALUES.items())
)


class CcjlReader(Reader):
    title = description = "CCJL"
    record_mark = re.compile(r"\|\s*\w+\s*:")

    @staticmethod
    def recognises(line: str) -> bool:
        return bool(_FIRST_KEY.search(line))

    def read(self, line: str) -> Sequence[JobRecord]:
        """A plain line takes a shortcut to the same record. All complaints come the long way."""
        if not (plain := _PLAIN_LINE.fullmatch(line)):
            return self._read_with_care(line)
        job_id, project, start, submit, state, user, site, end, kind, queue, cpus = plain.groups()
        start, end = start and int(start), end and int(end)
        if not job_id or not end or end < (start or 0):
            return self._read_with_care(line)
        # Naming the fields would take a third of the time here.
        fields = (
            self.cluster(site), job_id, "ccjl", submit and int(submit), start, end,
            _OUTCOMES.get(state, "unknown"), queue, user, None, project, None, cpus and int(cpus),
            None, None, None, None, None, None, None, None, None, (), (), None, None, None,
            kind, None, line, None, None,
        )  # fmt: skip
        return (tuple.__new__(JobRecord, fields),)

    def _read_with_care(self, line: str) -> Sequence[JobRecord]:
        field = known_values(line).get
        if not (local_id := field("job_id")):
            raise ValueError("there is no job_id")
        record = JobRecord(
            self.cluster(field("resource_id")),
            local_id,
            "ccjl",
            instant("submit_time", field("submit_time")),
            instant("start_time", field("start_time")),
            instant("end_time", field("end_time")),
            _OUTCOMES.get(field("state", "").lower(), "unknown"),
            queue=field("scheduling_class"),
            user=field("ccri"),
            project=field("rapi"),
            cpus=count("ncores", field("ncores")),
            stated_type=field("job_type"),
            ccjl=line,
        )
        if not record.latest_time:
            raise ValueError("there is no submit_time, start_time or end_time")
        return checked(record)

    def _cluster(self, own_name: str | None) -> str:
        if not own_name:
            return super()._cluster(None)
        mapping = self.origin.settings.history.ccjl.resource_id
        clusters = [cluster for cluster, resource in mapping.items() if resource == own_name]
        return self.origin.named(clusters[0] if len(clusters) == 1 else own_name)


def known_values(line: str) -> dict[str, str]:
    """The values of a line that are not null, decoded."""
    fields = _fields(line)
    if "%" in line:
        return {key: unquote(value) for key, value in fields.items() if value not in _NULLS}
    return {key: value for key, value in fields.items() if value not in _NULLS}


def unmapped_values(line: str) -> dict[str, str]:
    """What a line says that no field of a record holds."""
    values = known_values(line)
    kept = {"memory_requested", "suspension_history"}
    if values.get("state", "").lower() not in _OUTCOMES:
        kept.add("state")
    return {key: value for key, value in values.items() if key in kept or key not in _KEY_SET}


def write_ccjl(jobs: Iterable[JobRecord], output: TextIO, names: CcjlSettings) -> None:
    output.writelines(f"{format_line(job, names)}\n" for job in jobs)


def format_line(job: JobRecord, names: CcjlSettings) -> str:
    if job.ccjl and job.source == "ccjl":
        return job.ccjl
    owners = (job.project, job.group, job.user)
    known = {
        "job_id": job.local_id,
        "rapi": next(
            (names.rapi[owner] for owner in owners if owner and owner in names.rapi), None
        ),
        "start_time": job.start_time,
        "submit_time": job.submit_time,
        "state": "done" if job.outcome == "completed" else job.outcome,
        "ccri": names.ccri.get(job.user or ""),
        "resource_id": names.resource_id.get(job.cluster, job.cluster),
        "memory_requested": job.requested_memory_mb,
        "end_time": job.end_time,
        "job_type": job.job_type,
        "scheduling_class": job.queue,
        "ncores": job.cpus,
    }
    fields = {**_NULL_OF, **_fields(job.ccjl)} if job.ccjl else dict(_NULL_OF)
    if job.outcome == "unknown" and fields["state"] not in _NULLS:
        del known["state"]
    for key, value in known.items():
        if isinstance(value, int):
            fields[key] = str(value)
        elif value:
            fields[key] = _UNSAFE.sub(lambda found: quote(found[0]), value)
    return "|".join([f"{key}:{value}" for key, value in fields.items()])


def _fields(line: str) -> dict[str, str]:
    parts = line.split("|")
    try:
        fields = dict([part.split(":", 1) for part in parts])
        if len(fields) == len(parts) and fields.keys() <= _KEY_SET and " " not in line:
            return fields
    except ValueError:
        pass
    return _untidy_fields(parts)


def _untidy_fields(parts: list[str]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for part in filter(str.strip, parts):
        key, colon, value = map(str.strip, part.partition(":"))
        if not colon:
            raise ValueError(f"expected key:value, found {part!r:.60}")
        key = key.lower() if key.lower() in _KEY_SET else key
        if key in fields:
            raise ValueError(f"the key {key!r:.60} comes twice")
        fields[key] = value
    return fields
