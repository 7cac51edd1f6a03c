"""The accounting logs of PBS Pro, OpenPBS and Torque."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Callable

from gisfarm.history.formats.reader import Reader, bad_value, checked, count, instant
from gisfarm.history.record import JobRecord
from gisfarm.providers.pbs import values

_RECORD = re.compile(r"\d[\d/.-]+[ T]+[\d:.]+ *; *([A-Za-z]) *;([^;]*);(.*)")
_ATTRIBUTE = re.compile(r"""(?:^|(?<=\s))([\w.-]+)=(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S*))""")
# These come before the job's name, and all else after it: see `_attributes`.
_BEFORE_NAME = ("user", "group", "project", "jobname")


class PbsLogReader(Reader):
    title = "PBS accounting log"
    description = "a PBS accounting log"
    lrms_type = "pbs"

    @staticmethod
    def recognises(line: str) -> bool:
        return bool(_RECORD.match(line))

    def read(self, line: str) -> Sequence[JobRecord]:
        if not (match := _RECORD.match(line)):
            raise ValueError("expected 'date time;type;job id;attributes'")
        kind, local_id = match[1], match[2].strip()
        # Lower-case `e` is a record of another kind. `[]` is an array's parent.
        if kind != "E" or "[]" in local_id:
            return ()
        if not local_id:
            raise ValueError("there is no job id")
        server = local_id.partition(".")[2].partition(".")[0]
        return checked(_record(self.cluster(server), local_id, _attributes(match[3])))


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
