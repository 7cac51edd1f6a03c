"""The accounting logs of PBS Pro, OpenPBS and Torque."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Callable

from gisfarm.history.formats.reader import Origin, Reader, checked
from gisfarm.history.formats.values import bad_value, count, instant, instants_of, written_time
from gisfarm.history.record import JobRecord
from gisfarm.providers.pbs import values

_RECORD = re.compile(r"(\d[\d/.-]+[ T]+[\d:.]+) *; *([A-Za-z]) *;([^;]*);(.*)")
_ATTRIBUTE = re.compile(r"""(?:^|(?<=\s))([\w.-]+)=(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S*))""")
# These come before the job's name, and all else after it: see `_attributes`.
_BEFORE_NAME = ("user", "group", "project", "jobname")


class PbsLogReader(Reader):
    title = "PBS accounting log"
    description = "a PBS accounting log"
    lrms_type = "pbs"
    record_mark = re.compile(r"\w=\S* +[\w.]+=")

    def __init__(self, path: Path, origin: Origin) -> None:
        super().__init__(path, origin)
        # The time and the attributes of each job's Q record, or None once the job has started.
        self._unended: dict[str, tuple[str, str] | None] = origin.carried.setdefault("pbs", {})
        self._strays: set[str] = set()

    @staticmethod
    def recognises(line: str) -> bool:
        return bool(_RECORD.match(line))

    def read(self, line: str) -> Sequence[JobRecord]:
        if not (match := _RECORD.match(line)):
            raise ValueError("expected 'date time;type;job id;attributes'")
        stamp, kind, local_id, text = match[1], match[2], match[3].strip(), match[4]
        if kind == "Q":
            # A server that restarts logs its running jobs as queued again.
            if self._unended.get(local_id, ()) is not None:
                self._unended[local_id] = stamp, text
        elif kind == "S":
            self._unended[local_id] = None
        elif kind in "DA":
            return self._deleted(stamp, local_id)
        # Lower-case `e` is a record of another kind.
        elif kind == "E":
            self._unended.pop(local_id, None)
            self._strays.discard(local_id)
            # `[]` is an array's parent.
            return () if "[]" in local_id else checked(self._job(local_id, _attributes(text)))
        return ()

    def finish(self) -> Sequence[JobRecord]:
        if self._strays:
            what = "deletions of whole arrays, or of jobs whose submission is not in the logs"
            self.origin.passed_over[what] += len(self._strays)
        return ()

    def _deleted(self, stamp: str, local_id: str) -> Sequence[JobRecord]:
        """A job that is deleted or aborted before it starts gets no E record."""
        if local_id not in self._unended or "[]" in local_id:
            self._strays.add(local_id)
            return ()
        if not (queued := self._unended[local_id]):
            return ()
        del self._unended[local_id]
        attributes, deleted = _attributes(queued[1]), _local_time(stamp)
        # The Q record of PBS Pro has its time in both forms, which shows the log's zone.
        zone = self.origin.zone("pbs")
        if not zone and (qtime := instant("qtime", attributes.get("qtime"))):
            ahead = _local_time(queued[0]).replace(tzinfo=timezone.utc).timestamp() - qtime
            quarters = round(ahead / 900)
            if abs(ahead - quarters * 900) < 60 and abs(quarters) <= 56:
                zone = timezone(timedelta(minutes=15 * quarters))
        if not zone:
            self.origin.note_local_zone("deletions in a PBS log")
        job = self._job(local_id, {**attributes, "end": str(instants_of(deleted, zone)[-1])})
        return checked(job._replace(outcome="cancelled"))

    def _job(self, local_id: str, attributes: dict[str, str]) -> JobRecord:
        if not local_id:
            raise ValueError("there is no job id")
        server = local_id.partition(".")[2].partition(".")[0]
        return _record(self.cluster(server), local_id, attributes)


def _local_time(stamp: str) -> datetime:
    """PBS puts the month first."""
    return written_time("the line's time", re.sub(r"^(\d\d?/\d\d?)/(\d{4})", r"\2/\1", stamp))


def _attributes(text: str) -> dict[str, str]:
    """Torque lets a name hold blanks, so one such as `x user=root` must override nothing."""
    found: dict[str, str] = {}
    for key, *forms in _ATTRIBUTE.findall(text):
        if (key := key.lower()) not in found or key not in _BEFORE_NAME:
            found[key] = "".join(forms)
    return found


def _record(cluster: str, local_id: str, attributes: dict[str, str]) -> JobRecord:
    def parsed(key: str, parse: Callable[[str], int | None], expected: str) -> int | None:
        if not (text := attributes.get(key)):
            return None
        if (value := parse(text)) is None:
            raise bad_value(key, text, expected)
        return value

    def seconds(key: str) -> int | None:
        return parsed(key, values.parse_duration, "a duration")

    def megabytes(key: str) -> int | None:
        word = values.TORQUE_WORD_BYTES if torque else values.PRO_WORD_BYTES
        return parsed(key, lambda text: values.parse_megabytes(text, word), "a size")

    get = attributes.get
    submit, eligible, start, end = (instant(k, get(k)) for k in ("ctime", "etime", "start", "end"))
    if end is None:
        raise ValueError("there is no end time")
    torque = not attributes.keys() & {"exec_vnode", "resource_list.select", "run_count"}
    cpus_by_host = values.parse_exec_host(get("exec_host"))
    cpus = _cpus(attributes, sum(cpus_by_host.values()), torque)
    exit_code = parsed("exit_status", values.parse_integer, "a whole number")
    wall, limit = seconds("resources_used.walltime"), seconds("resource_list.walltime")
    memory_each = megabytes("resource_list.pmem")
    project = get("account") or get("project")
    return JobRecord(
        cluster,
        local_id,
        "accounting",
        submit,
        start,
        end,
        values.outcome_of(exit_code, torque=torque, wall_seconds=wall, time_limit_seconds=limit),
        queue=get("queue") or None,
        user=get("user") or None,
        group=get("group") or None,
        project=None if project in ("", "_pbs_project_default") else project,
        name=get("jobname") or None,
        cpus=cpus,
        gpus=_gpus(attributes),
        nodes=None if cpus_by_host else values.parse_integer(get("resource_list.nodect")),
        wall_seconds=wall,
        time_limit_seconds=limit,
        cpu_seconds=seconds("resources_used.cput"),
        requested_memory_mb=megabytes("resource_list.mem")
        or (memory_each * cpus if memory_each and cpus else None),
        used_memory_mb=megabytes("resources_used.mem"),
        exit_code=exit_code,
        eligible_time=eligible,
        hosts=tuple(cpus_by_host),
    )


def _cpus(attributes: dict[str, str], on_hosts: int, torque: bool) -> int | None:
    """Torque's `ncpus` may say 1 of a job that holds a whole node."""
    asked = count("Resource_List.ncpus", attributes.get("resource_list.ncpus"))
    in_spec = values.count_in_node_spec(attributes.get("resource_list.nodes"))
    if torque:
        return max(on_hosts or in_spec or 0, asked or 0) or None
    return asked or on_hosts or in_spec


def _gpus(attributes: dict[str, str]) -> int | None:
    stated = values.parse_integer(attributes.get("resource_list.ngpus"))
    return (
        stated or values.count_in_node_spec(attributes.get("resource_list.nodes"), "gpus") or None
    )
