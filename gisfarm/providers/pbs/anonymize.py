"""Rewrites output with only the attributes that the provider reads, and with names replaced."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from html import escape

from gisfarm.errors import CollectionError
from gisfarm.providers.base import Aliases
from gisfarm.providers.pbs.client import QUEUES, SERVER, VERSION
from gisfarm.providers.pbs.completeness import ROLL, format_roll, read_roll
from gisfarm.providers.pbs.jobs import NO_PROJECT, scheduler_reason
from gisfarm.providers.pbs.nodes import GPU_MODEL_RESOURCES, TORQUE_GPU_MODEL
from gisfarm.providers.pbs.output import (
    PBS_HOME,
    Attributes,
    items_of,
    read_job_records,
    read_nodes,
    read_queues,
    read_server,
)
from gisfarm.providers.pbs.queues import COMMON_LIMIT, NEEDNODES, is_amount
from gisfarm.providers.pbs.reservations import (
    HEADING,
    RESERVATIONS,
    cpus_by_vnode,
    read_reservations,
)
from gisfarm.providers.pbs.values import short_host
from gisfarm.providers.pbs.windows import understood_lines
from gisfarm.runner import Command

_IMPERSONAL = re.compile(
    r"server_state|scheduling|query_other_jobs|job_history_enable|pbs_version|total_jobs"
    r"|state_count|queue_type|Priority|enabled|started|max_running|max_queuable|acl_logic_or"
    r"|acl_(?:user|group)_enable|state|queue|partition|np|gpus|job_state|[cms]time"
    r"|(?:start|comp)_time|obittime|history_timestamp|Hold_Types|substate|[Ee]xit_status"
    r"|array_index|array_state_count|from_route_only|disallowed_types|acl_group_sloppy"
    r"|power_state|keep_completed|job_history_duration|last_state_change_time"
    r"|estimated\.start_time"
    r"|(?:resources_\w+|Resource_List|max_(?:user|group)_res)"
    r"\.(?:walltime|cput|mem|ncpus|ngpus|procs|procct|nodect|arch|os)"
    rf"|(?:default_chunk|resources_available)\.(?:arch|os|{'|'.join(GPU_MODEL_RESOURCES)})"
)
_OF_RESERVATION = re.compile(r"reserve_(?:state|start|end|rrule|index|count)|Resource_List\.ncpus")
_KINDS = {"Job_Name": "job", "egroup": "group", "Account_Name": "account"}
_HOST_LISTS = ("Mom", "properties", NEEDNODES, "Resource_List.nodes", "resources_max.nodes")
# The words of `2:ppn=4:grid+wn07` that are neither a count nor a setting.
_NAME_IN_LIST = re.compile(r"(?<![^:+,#])(?!\d+(?:[:+,#]|$))[^:+,#=]+(?![^:+,#])")
_SELECTORS = ("default_chunk.", "resources_available.")


class _Printed(Command):
    def __init__(self, argv: tuple[str, ...], output: str) -> None:
        super().__init__(argv)
        self._output = output

    def raw_chunks(self) -> Iterator[bytes]:
        yield self._output.encode(errors="replace")


def anonymize(argv: tuple[str, ...], output: str, aliases: Aliases) -> str | None:
    """None for output that cannot be read, since nobody can tell what it gives away."""
    if argv == VERSION or not output.strip():
        return output
    if argv[0] == "cat":
        home = PBS_HOME.search(output)
        return f"PBS_HOME={home[1]}\n" if home else understood_lines(output)
    if argv == ROLL:
        roll = read_roll(_Printed(argv, output))
        return None if roll is None else format_roll(roll)
    try:
        return _Renamer(aliases).rewrite(_Printed(argv, output))
    except CollectionError:
        return None


class _Renamer:
    def __init__(self, aliases: Aliases) -> None:
        self._alias = aliases.of

    def rewrite(self, command: Command) -> str:
        if command.argv == SERVER:
            name, server = read_server(command)
            return self._text([(f"Server: {self._host(short_host(name))}", server)])
        if command.argv == QUEUES:
            return self._text((f"Queue: {name}", q) for name, q in read_queues(command).items())
        if command.argv == RESERVATIONS:
            return "".join(self._reservation(*one) for one in read_reservations(command).items())
        if command.argv[0] == "pbsnodes":
            return self._text((self._host(name), n) for name, n in read_nodes(command).items())
        is_xml, records = read_job_records(command)
        jobs = ((self._job_id(job_id), job) for job_id, job in records)
        if is_xml:
            return f"<Data>{''.join(self._xml(*job) for job in jobs)}</Data>\n"
        return self._text((f"Job Id: {job_id}", job) for job_id, job in jobs)

    def _text(self, records: Iterable[tuple[str, Attributes]]) -> str:
        lines = []
        for heading, record in records:
            kept = self._attributes(record).items()
            lines += [heading, *(f"    {name} = {value}" for name, value in kept), ""]
        return "".join(f"{line}\n" for line in lines)

    def _reservation(self, name: str, record: Attributes) -> str:
        kept = {key: value for key, value in record.items() if _OF_RESERVATION.fullmatch(key)}
        place = record.get("Resource_List.place", "").split(":")
        kept["Resource_List.place"] = ":".join(one for one in place if one in ("excl", "exclhost"))
        vnodes = cpus_by_vnode(record.get("resv_nodes", "")).items()
        kept["resv_nodes"] = "+".join(f"({self._host(one)}:ncpus={n})" for one, n in vnodes)
        for kind in ("user", "group"):
            entries = items_of(record.get(key := f"Authorized_{kind.title()}s"))
            kept[key] = ",".join(self._acl_entry(kind, entry) for entry in entries)
        number, _, server = name.partition(".")
        number = number if re.fullmatch(r"[RSM]\d+", number) else "unreadable"
        lines = "".join(f"{key} = {value}\n" for key, value in kept.items() if value)
        return f"{HEADING}{number}.{self._host(server)}\n{lines}\n"

    def _xml(self, job_id: str, record: Attributes) -> str:
        groups = {"": f"<Job_Id>{job_id}</Job_Id>"}
        for key, value in self._attributes(record).items():
            group, _, name = key.rpartition(".")
            groups[group] = f"{groups.get(group, '')}<{name}>{escape(value)}</{name}>"
        inner = "".join(f"<{name}>{xml}</{name}>" if name else xml for name, xml in groups.items())
        return f"<Job>{inner}</Job>"

    def _attributes(self, record: Attributes) -> Attributes:
        renamed = {name: self._value(name, value, record) for name, value in record.items()}
        return {name: " ".join(value.split("\n")) for name, value in renamed.items() if value}

    def _value(self, name: str, value: str, record: Attributes) -> str | None:
        if _IMPERSONAL.fullmatch(name):
            return value
        if name in _KINDS:
            return self._alias(_KINDS[name], value)
        if name in ("acl_users", "acl_groups"):
            return ",".join(self._acl_entry(name[4:-1], entry) for entry in items_of(value))
        if name in _HOST_LISTS:
            # Properties share the hosts' aliases, since a request may name either.
            return _NAME_IN_LIST.sub(self._word, value)
        if name.startswith(_SELECTORS):
            return value if is_amount(value) or value in ("True", "False") else self._labels(value)
        if name.partition("_res.")[0] in ("max_run", "max_queued"):
            return ",".join(limit[0] for limit in COMMON_LIMIT.finditer(value))
        if name == "route_destinations":
            return re.sub(r"(?<=@)[^,]+", self._server, value)
        if name == "status":
            return _node_status(value)
        if name == "gpu_status":
            return ",".join(model[0] for model in TORQUE_GPU_MODEL.finditer(value))
        if name in ("comment", "note") and "state" in record and "job_state" not in record:
            return self._alias("reason", value)
        return self._job_value(name, value, record)

    def _job_value(self, name: str, value: str, record: Attributes) -> str | None:
        if name == "Job_Owner":
            return self._alias("user", value.partition("@")[0])
        if name == "project":
            return None if value == NO_PROJECT else self._alias("account", value)
        if name in ("exec_host", "exec_gpus"):
            return re.sub(r"(?<![^+])[^+/]+?(?=(?:-gpu)?/|\+|$)", self._word, value)
        if name in ("jobs", "resv"):
            return re.sub(r"(?<=\.)[^/,\s]+", self._word, value)
        if name == "depend":
            return "afterok"
        if name == "comment" and "job_state" in record:
            owner = record.get("Job_Owner", "").partition("@")[0]
            return scheduler_reason(value, owner, *map(record.get, (*_KINDS, "project")))
        return None

    def _job_id(self, job_id: str) -> str:
        number, dot, server = job_id.partition(".")
        number = number if re.fullmatch(r"[\d\[\]-]+", number) else "unreadable"
        return f"{number}.{self._host(server)}" if dot else number

    def _acl_entry(self, kind: str, entry: str) -> str:
        if entry in ("+", "-"):
            return entry
        name = entry.lstrip("+-").partition("@")[0] or "*"
        return (entry[0] if entry[0] in "+-" else "") + (
            name if name == "*" else self._alias(kind, name)
        )

    def _labels(self, value: str) -> str:
        return ",".join(map(self._host, items_of(value)))

    def _server(self, match: re.Match[str]) -> str:
        return self._host(short_host(match[0]))

    def _word(self, match: re.Match[str]) -> str:
        return self._host(match[0])

    def _host(self, name: str) -> str:
        return self._alias("host", name)


def _node_status(status: str) -> str:
    kept = [item for item in items_of(status) if item.startswith(("opsys=", "physmem=", "arch="))]
    # Of `uname`, only the processor: it also names the host.
    processors = [item.split()[-1] for item in items_of(status) if re.match(r"uname=\S+\s", item)]
    return ",".join(kept + [f"uname={processor}" for processor in processors])
