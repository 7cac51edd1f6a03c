"""Rewrites Slurm's answers for a bug report. Only what the parsers read is carried over."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from gisfarm.providers.base import Aliases
from gisfarm.providers.slurm import commands, squeue_format
from gisfarm.providers.slurm.accounting import slurmdbd_private_data
from gisfarm.providers.slurm.cluster import parse_config
from gisfarm.providers.slurm.jobs import names_of_groups, public_reason
from gisfarm.providers.slurm.nodes import NO_NODES, node_pairs
from gisfarm.providers.slurm.partitions import NO_PARTITIONS, partition_pairs
from gisfarm.providers.slurm.reservations import NO_RESERVATIONS, reservation_pairs
from gisfarm.providers.slurm.values import parse_hosts, parse_names, parse_resources, parse_text
from gisfarm.runner import Runner

# Stands for text that is in no known shape, and fails on replay as that text did.
_UNREADABLE = "unreadable text left out"
_KINDS = {
    **dict.fromkeys(("UserName", "User", "Owner", "SlurmUser"), "user"),
    **dict.fromkeys(("GroupID", "Group", "MCS_label"), "group"),
    **dict.fromkeys(("Name", "JobName"), "job"),
    **dict.fromkeys(("Account", "ParentName"), "account"),
    **dict.fromkeys(("Reservation", "ReservationName"), "reservation"),
    "NodeName": "host",
    "QoS": "qos",
    **dict.fromkeys(("ClusterName", "Cluster"), "cluster"),
}
_LIST_KINDS = {
    "Users": "user",
    **dict.fromkeys(("AllowGroups", "Groups"), "group"),
    **dict.fromkeys(("AllowAccounts", "DenyAccounts", "Accounts"), "account"),
    **dict.fromkeys(("AllowQos", "DenyQos", "QOS"), "qos"),
}
# Being root decides what Slurm shows, and `normal` is the QOS of those who have no other.
_KEPT_NAMES = {("user", "root"), ("qos", "normal")}
_KEPT_RESOURCES = re.compile(r"cpu|mem|node|gres/(gpu|shard|mps)(:.*)?")


class Anonymizer:
    def __init__(self, aliases: Aliases, runner: Runner) -> None:
        self._aliases, self._runner, self._token = aliases, runner, runner.token

    def rewrite(self, argv: tuple[str, ...], output: str) -> str:
        if argv[0] == "squeue":
            fields = tuple(re.findall(r"[=,]([\w-]+):", argv[-1]))
            is_further = fields in (squeue_format.RESERVATION_FIELDS, squeue_format.GPU_FIELDS)
            return "".join(self._further(fields, output) if is_further else self._squeue(output))
        if argv[0] == "sacct":
            return "".join(self._sacct(output))
        lines = [line for line in output.split("\n") if line.strip()]
        return "".join(f"{line}\n" for line in self._lines(argv, lines))

    def _lines(self, argv: tuple[str, ...], lines: list[str]) -> Iterator[str]:
        if argv == commands.CONFIG:
            yield from (f"{k} = {self._value(k, v)}" for k, v in parse_config(lines).items())
        elif argv == commands.SLURMDBD_CONFIG:
            yield f"PrivateData = {','.join(sorted(slurmdbd_private_data(lines))) or 'none'}"
        else:
            yield from self._listing(argv, lines)

    def _listing(self, argv: tuple[str, ...], lines: list[str]) -> Iterator[str]:
        for line in lines:
            if line in (NO_NODES, NO_PARTITIONS, NO_RESERVATIONS):
                yield line
            elif argv == commands.PING and (verdict := re.search(r" is (UP|DOWN)$", line)):
                yield f"Slurmctld is {verdict[1]}"
            elif argv == commands.PARTITIONS:
                yield self._pairs(partition_pairs(line).items()) or _UNREADABLE
            elif argv in (commands.NODES, commands.FUTURE_NODES) and (pairs := node_pairs(line)):
                yield self._node(pairs)
            elif argv == commands.RESERVATIONS:
                yield self._pairs(reservation_pairs(line)) or _UNREADABLE
            elif argv[0] == "sacctmgr":
                keys = ["QoS" if key == "Name" else key for key in commands.columns(argv)]
                yield self._cells(keys, line.split("|"), "|")
            elif argv == commands.WHO_AM_I:
                yield self._value("User", line.strip())

    def _node(self, pairs: dict[str, str]) -> str:
        reason, time = pairs.pop("Reason", None), pairs.pop("ReasonTime", "")
        stamp = f" [root@{time}]" if time.isdecimal() else ""
        told = f" Reason={self._aliases.of('reason', reason)}{stamp}" if reason else ""
        return self._pairs(pairs.items()) + told

    def _squeue(self, output: str) -> Iterator[str]:
        terminator = squeue_format.terminator(self._token)
        *records, rest = output.split(terminator)
        rows = [self._squeue_row(record) for record in records]
        # Groups go by name, so that they still agree with the partitions' lists.
        group_ids = sorted({row["GroupID"] for row in rows if row.get("GroupID", "").isdecimal()})
        group_names = names_of_groups(self._runner, group_ids)
        for row in rows:
            if not row:
                yield _UNREADABLE + terminator
                continue
            row["GroupID"] = group_names.get(row["GroupID"], row["GroupID"])
            anonymous = {key: self._value(key, value) for key, value in row.items()}
            yield squeue_format.render(anonymous, self._token)
        if rest.strip():
            yield _UNREADABLE

    def _further(self, fields: Sequence[str], output: str) -> Iterator[str]:
        separator, end = commands.separator(self._token), squeue_format.terminator(self._token)
        for record in output.split(end)[:-1]:
            yield self._cells(fields, record.split(separator), separator) + end

    def _squeue_row(self, record: str) -> dict[str, str]:
        try:
            return squeue_format.parse(record, self._token)
        except ValueError:
            return {}

    def _sacct(self, output: str) -> Iterator[str]:
        separator, width = commands.separator(self._token), len(commands.SACCT_FIELDS)
        cells = output.split(separator)[:-1]
        for first in range(0, len(cells), width):
            row = [cells[first].lstrip("\n"), *cells[first + 1 : first + width]]
            yield f"{self._cells(commands.SACCT_FIELDS, row, separator)}{separator}\n"

    def _cells(self, keys: Sequence[str], cells: list[str], separator: str) -> str:
        """A row with too few or too many cells could have a name in any of them."""
        if len(cells) != len(keys):
            return _UNREADABLE
        return separator.join(map(self._value, keys, cells))

    def _pairs(self, pairs: Iterable[tuple[str, str]]) -> str:
        return " ".join(f"{key}={self._value(key, value)}" for key, value in pairs)

    def _value(self, key: str, value: str) -> str:
        if parse_text(value) is None:
            return value
        if key in _KINDS:
            name = value.partition("(")[0] if key in ("Owner", "SlurmUser") else value
            return self._alias(_KINDS[key], name)
        if key in _LIST_KINDS and value != "ALL":
            return ",".join(self._alias(_LIST_KINDS[key], name) for name in parse_names(value))
        if key in ("Nodes", "NodeList"):
            return ",".join(self._aliases.of("host", host) for host in parse_hosts(value))
        if key == "Reason":
            return public_reason(value) or "None"
        if key in ("JobArrayID", "JobID"):
            return value if re.fullmatch(r"[-0-9_+\[\],:%]+(\.\w+)?", value) else _UNREADABLE
        if key == "State":
            return value.partition(" by ")[0]
        if key.startswith("tres-per-"):
            return ",".join(re.findall(r"(?<![^,])(?:gres[:/])?gpu(?:[:=][\w.]+)*(?![^,])", value))
        if "tres" in key.lower():
            resources = parse_resources(value).items()
            return ",".join(f"{k}={v}" for k, v in resources if _KEPT_RESOURCES.fullmatch(k))
        return value

    def _alias(self, kind: str, name: str) -> str:
        # A reservation's lists shut someone out with a minus.
        if name.startswith("-") and kind in ("user", "account"):
            return f"-{self._alias(kind, name.lstrip('-'))}"
        # slurmdbd writes these in lower case, and slurm.conf as the admin did.
        name = name.lower() if kind in ("cluster", "qos") else name
        return name if (kind, name) in _KEPT_NAMES else self._aliases.of(kind, name)
