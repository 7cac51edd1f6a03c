"""The cluster's configuration, as qconf prints it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import NamedTuple

from gisfarm.providers.gridengine.values import items_of, pairs_of, whole
from gisfarm.runner import Command, Runner
from gisfarm.runner.base import CUT_OFF

Record = dict[str, str]
Records = dict[str, Record]

GLOBAL = "global"
OVERRIDE = re.compile(r"\[([^=\[\]]+)=([^\]]*)\]")
# By qconf's option, the keys of an object's first line and of one that it must have.
_KEYS = {
    "-sq": ("qname", "h_vmem"),
    "-se": ("hostname", "xprojects"),
    "-shgrp": ("group_name", "hostlist"),
    "-su": ("name", "entries"),
    "-sp": ("pe_name", "allocation_rule"),
    "-sprj": ("name", "xacl"),
    "-scal": ("calendar_name", "week"),
    "-sconf": ("#global:", "reporting_params"),
}
# So that a command line fits in the one argument that ssh makes of it.
_NAMES_PER_COMMAND = 500
_NONE_DEFINED = re.compile(r"no .*(defined|found)", re.IGNORECASE)


class Resource(NamedTuple):
    """A line of complex(5)."""

    name: str
    type: str
    relation: str
    requestable: str
    # YES for each slot, JOB or HOST for each of those, or NO.
    consumable: str
    default: str


@dataclass(frozen=True)
class Configuration:
    cluster: Record
    resources: dict[str, Resource]
    # By queue and host, the settings of each queue instance. Those that are equal are one object.
    queues: dict[str, Records]
    # Also `GLOBAL`, which stands for the whole cluster.
    hosts: Records
    host_groups: dict[str, Set[str]]
    user_lists: dict[str, tuple[str, ...]]
    projects: Records
    parallel_environments: Records
    calendars: Records
    quota_lines: list[str]

    def defined(self, queue: str, host: str) -> dict[str, str]:
        """The resources that a queue instance or its host is given. The queue's come first."""
        records = (self.hosts[host], self.queues[queue][host])
        return {k: v for one in records for k, v in pairs_of(one.get("complex_values")).items()}


def read_configuration(runner: Runner, resources: dict[str, Resource]) -> Configuration:
    """Each step asks for the objects that those before it name."""
    started = [
        runner.start(["qconf", *options])
        for options in (["-sq", "*"], ["-sconf"], ["-shgrpl"], ["-srqs"])
    ]
    declared, (cluster, *_) = _objects(started[0]), _objects(started[1]).values()
    if "" in declared:
        raise started[0].failure(CUT_OFF)
    group_names = _lines_if_any(started[2])
    if not all(re.fullmatch(r"@\S+", name) for name in group_names):
        raise started[2].failure(CUT_OFF)
    quota_lines = [line.strip() for line in _lines_if_any(started[3])]
    if quota_lines and (quota_lines[0], quota_lines[-1]) != ("{", "}"):
        raise started[3].failure(CUT_OFF)
    members = _show(runner, "-shgrp", group_names)
    # Nothing is sorted by name: an anonymous recording must ask for things in the same order.
    groups: dict[str, Set[str]] = {
        name: dict.fromkeys(_hosts_in([name], members, set())).keys() for name in members
    }
    # In the scheduler's order. That of qconf changes when the qmaster restarts.
    names = sorted(declared, key=lambda name: (_sequence_number(declared[name]), name))
    queues = {name: _instances(declared[name], groups) for name in names}
    hosts = _show(runner, "-se", [GLOBAL, *(host for own in queues.values() for host in own)])
    settings = list({id(one): one for own in queues.values() for one in own.values()}.values())
    environments = _show(runner, "-sp", _named(settings, "pe_list"))
    guarded = [cluster, *hosts.values(), *settings, *environments.values()]
    projects = _show(runner, "-sprj", _named(guarded, "projects"))
    names = [*_named(guarded, "user_lists", "xuser_lists")]
    lists = _show(runner, "-su", [*names, *_named(projects.values(), "acl", "xacl")])
    return Configuration(
        cluster,
        resources,
        queues,
        hosts,
        groups,
        {name: items_of(record["entries"]) for name, record in lists.items()},
        projects,
        environments,
        _show(runner, "-scal", _named(settings, "calendar")),
        quota_lines,
    )


def joined_lines(lines: Iterable[str]) -> list[str]:
    """qconf folds long lines with a backslash."""
    return [line for line in re.sub(r"\\\n\s*", "", "\n".join(lines)).split("\n") if line.strip()]


def _sequence_number(queue: Record) -> int:
    return whole(queue.get("seq_no", "").partition(",")[0]) or 0


def _named(records: Iterable[Record], *keys: str) -> Iterator[str]:
    return (name for record in records for key in keys for name in items_of(record.get(key)))


def _show(runner: Runner, option: str, names: Iterable[str]) -> Records:
    wanted = list(dict.fromkeys(names))
    found: Records = {}
    for first in range(0, len(wanted), _NAMES_PER_COMMAND):
        batch = wanted[first : first + _NAMES_PER_COMMAND]
        command = runner.start(["qconf", *(word for name in batch for word in (option, name))])
        objects = _objects(command)
        if len(objects) != len(batch):
            raise command.failure(CUT_OFF)
        # By position, since a host may be printed under another form of its name.
        found.update(zip(batch, objects.values()))
    return found


def _objects(command: Command) -> Records:
    first_key, needed_key = _KEYS[command.argv[1]]
    records: list[Record] = []
    for line in joined_lines(command.records()):
        key, *value = line.split(None, 1)
        if key == first_key or not records:
            records.append({})
        records[-1][key] = "".join(value).strip()
    if not records or not all(needed_key in one for one in records):
        raise command.failure(CUT_OFF)
    return {one.get(first_key, ""): one for one in records}


def _lines_if_any(command: Command) -> list[str]:
    """qconf reports an empty list as an error."""
    lines = joined_lines(command.records(check=False))
    if not _NONE_DEFINED.match(command.stderr):
        command.check()
    return lines


def read_resources(runner: Runner) -> dict[str, Resource]:
    command = runner.start(["qconf", "-sc"])
    rows = [line.split() for line in command.records() if not line.startswith("#")]
    resources = {row[0]: Resource(row[0], *row[2:7]) for row in rows if len(row) >= 8}
    if "slots" not in resources:
        raise command.failure(CUT_OFF)
    return resources


def _hosts_in(names: Iterable[str], groups: Records, seen: set[str]) -> Iterator[str]:
    for name in names:
        if name not in groups:
            yield name
        elif name not in seen:
            seen.add(name)
            yield from _hosts_in(items_of(groups[name]["hostlist"]), groups, seen)


def _instances(queue: Record, groups: dict[str, Set[str]]) -> Records:
    """In `4,[@big=8],[n1=2]`, a host's value wins over its group's, and that over the first."""
    defaults = {key: text.partition("[")[0].rstrip(", ") for key, text in queue.items()}
    overrides = sorted(
        (not where.startswith("@"), where.strip(), key, value.strip())
        for key, text in queue.items()
        for where, value in OVERRIDE.findall(text)
    )
    listed = items_of(queue.get("hostlist"))
    own: Records = {host: {} for name in listed for host in groups.get(name, [name])}
    by_short_name = {host.lower().partition(".")[0]: host for host in own}
    for _, where, key, value in overrides:
        named = where if where in own else by_short_name.get(where.lower().partition(".")[0], "")
        for host in own.keys() & groups.get(where, {named}):
            own[host][key] = value
    shared = {tuple(one.items()): {**defaults, **one} for one in own.values()}
    return {host: shared[tuple(one.items())] for host, one in own.items()}
