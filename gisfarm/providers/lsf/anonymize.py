"""Writes each command's output anew from what the parsers read, so nothing else can leak."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from gisfarm.model import FinishedJob, Job
from gisfarm.providers.base import Aliases
from gisfarm.providers.lsf import completeness, long_listing, nodes, queues, values
from gisfarm.providers.lsf.groups import KEYWORDS, NO_GROUPS, members, parse_groups
from gisfarm.providers.lsf.jobs import BASIC_FIELDS, FIELDS, GPUS_OF_HOST, json_records
from gisfarm.providers.lsf.output import RULE, parse_product, table, tidy
from gisfarm.providers.lsf.reservations import NO_RESERVATIONS, parse_rows
from gisfarm.providers.lsf.values import Calendar

_RULE = "\n" + "-" * 78 + "\n"
_TRAILER = f"\n{long_listing.TRAILER}\n loadSched -\n loadStop -\n"
_BANNERS = {"ibm": "IBM Spectrum LSF", "volclava": "volclava", "openlava": "OpenLava"}
_TERMINATIONS = {outcome: name for name, outcome in reversed(values.TERMINATIONS.items())}
_NAMING_FIELDS = {"USER": "user", "USER_GROUP": "group", "PROJ_NAME": "account", "JOB_NAME": "job"}


class Anonymizer:
    def __init__(self, aliases: Aliases, calendar: Calendar) -> None:
        self._alias = aliases.of
        self._calendar = calendar

    def rewrite(self, argv: Sequence[str], output: str) -> str | None:
        """Output that cannot be read is replaced by a line that cannot be read either."""
        writers: dict[str, Callable[[str], Iterable[str]]] = {
            "lsid": self._lsid,
            "bqueues -l": self._queues,
            "bqueues -w": lambda text: self._table(text, ("QUEUE_NAME", "NJOBS")),
            "bhosts": lambda text: self._table(text, nodes.BATCH_COLUMNS, "RSV"),
            "bhosts -l": self._host_details,
            "bhosts -gpu": self._gpus,
            "lshosts": lambda text: self._table(text, nodes.MACHINE_COLUMNS),
            "bmgroup": lambda text: self._groups(text, "host", "hostgroup"),
            # A fair share may name a user or a group, so they have aliases of one kind.
            "bugroup": lambda text: self._groups(text, "user", "user"),
            "bjobs -UF": lambda text: self._long_jobs(RULE.split(text)),
            "bjobs -l": lambda text: self._long_jobs(map(long_listing.unwrap, RULE.split(text))),
            "bjobs -w": self._roll,
            f"bjobs {FIELDS}": self._json_jobs,
            f"bjobs {BASIC_FIELDS}": self._json_jobs,
            "bparams": self._security_level,
            "brsvs": self._reservations,
        }
        keys = (" ".join(argv[:2]), argv[0], f"{argv[0]} {argv[-1]}")
        writer = next((writers[key] for key in keys if key in writers), None)
        if writer is None:
            return None
        text = tidy(output)
        if re.fullmatch(r"\s*(No (unfinished )?job found\s*)?", text):
            return text
        if argv[0] in ("bugroup", "brsvs") and (
            NO_GROUPS.match(text) or NO_RESERVATIONS.match(text)
        ):
            return "No user group found\nNo reservation found\n"
        try:
            return "".join(f"{line}\n" for line in writer(text))
        except (ValueError, RecursionError):
            return "(unreadable output, left out)\n"

    def _lsid(self, text: str) -> Iterator[str]:
        product = parse_product(text)
        yield f"{_BANNERS[product.family]} {product.version}"
        yield f"My cluster name is {self._alias('cluster', product.cluster)}"

    def _table(self, text: str, columns: Sequence[str], *optional: str) -> Iterator[str]:
        yield " ".join([*columns, *optional])
        for row in table(text, columns):
            if row.get("HOST_NAME", "lost_and_found") != "lost_and_found":
                row["HOST_NAME"] = self._alias("host", row["HOST_NAME"])
            yield " ".join(row.get(column, "-") for column in (*columns, *optional))

    def _host_details(self, text: str) -> Iterator[str]:
        yield "(all left out but the comments, and which hosts have no memory left)"
        for host in sorted(nodes.parse_hosts_without_memory(text)):
            yield f"HOST  {self._alias('host', host)}"
            yield f" {nodes.LOAD}\n mem\n Total 0M\n Reserved 1M\n"
        for host, comment in nodes.parse_comments(text).items():
            yield f"HOST  {self._alias('host', host)}"
            yield f" {nodes.COMMENT} {self._alias('reason', comment)}\n"

    def _gpus(self, text: str) -> Iterator[str]:
        yield "HOST_NAME MODEL NJOBS"
        for host, models in nodes.parse_gpus(text).items():
            for model, total, free in models:
                for position in range(total):
                    yield f"{self._alias('host', host)} {model} {position >= (free or 0):d}"

    def _list(self, words: Sequence[str], kind: str, group_kind: str) -> str:
        renamed = []
        for name, is_group, is_excluded in members(words):
            if is_group:
                name = f"{self._alias(group_kind, name)}/"
            elif name not in KEYWORDS:
                name = self._alias(kind, name)
            renamed.append(f"~{name}" if is_excluded else name)
        return " ".join(renamed)

    def _groups(self, text: str, kind: str, group_kind: str) -> Iterator[str]:
        yield f"GROUP_NAME {kind.upper()}S"
        for name, words in parse_groups(text).items():
            yield f"{self._alias(group_kind, name)} {self._list(words, kind, group_kind)}"

    def _queues(self, text: str) -> Iterator[str]:
        blocks = zip(queues.queue_blocks(text), queues.parse_queues(text, "UTC", 0))
        kept = rf"(?m)^(?:DEFAULT|MAXIMUM) LIMITS:|{queues.LIMIT_LINES.pattern[4:]}"
        for position, ((name, body), record) in enumerate(blocks):
            yield f"{_RULE if position else ''}\nQUEUE: {name}\n\nPARAMETERS/STATISTICS"
            yield queues.statistics_lines(body)
            yield from (re.sub(r" of \S+", "", lines[0]) for lines in re.finditer(kept, body))
            yield from (line[0] for line in queues.WINDOW_LINE.finditer(body))
            if queues.INTERACTIVE_ONLY.search(body):
                yield "SCHEDULING POLICIES: ONLY_INTERACTIVE"
            if holders := self._list(record.shareholders, "user", "user").split():
                yield f"USER_SHARES: {' '.join(f'[{name}, 1]' for name in holders)}"
            yield f"USERS: {self._list(record.users, 'user', 'user')}"
            yield f"HOSTS: {self._list(record.hosts, 'host', 'hostgroup')}"

    def _security_level(self, text: str) -> Iterator[str]:
        yield f"SECURE_JOB_INFO_LEVEL = {completeness.parse_security_level(text)}"

    def _reservations(self, text: str) -> Iterator[str]:
        yield "RSVID TYPE USER RSV_HOSTS TIME_WINDOW"
        for name, kind, user, window, slots in parse_rows(text):
            users = ",".join(self._alias("user", one) for one in user.split(","))
            hosts = (f"{self._alias('host', host)}:{n}/{of}" for host, (n, of) in slots.items())
            start = f"{self._alias('reservation', name)} {kind or 'user'} {users}"
            yield f"{start} {' '.join(hosts)} {window}"

    def _roll(self, text: str) -> Iterator[str]:
        yield completeness.HEADING
        parsed, _ = completeness.parse_rows(text.split("\n"))
        for number in parsed.lines:
            for row in parsed.rows(number):
                start = f"{number} {self._alias('user', row.user)} {row.status} {row.queue}"
                yield f"{start} - - {self._job_name(row.name)} {row.submit_time or ''}"
                if row.submit_time is None:
                    yield "(the name goes on)"

    def _job_name(self, name: str) -> str:
        index = re.search(r"\[\d+\]\Z", name)
        return (
            self._alias("job", name[: index.start()]) + index[0]
            if index
            else self._alias("job", name)
        )

    def _json_jobs(self, text: str) -> Iterator[str]:
        records = []
        for record in json_records([text]):
            kept = {key: str(record[key]) for key in FIELDS.upper().split() if record.get(key)}
            names = [kept.get(key) for key in ("USER", "USER_GROUP", "PROJ_NAME")]
            kept["PEND_REASON"] = (
                values.pending("PEND", kept.get("PEND_REASON", ""), *names)[1] or ""
            )
            kept["EXIT_REASON"] = kept.get("EXIT_REASON", "").partition(":")[0]
            kept["RUNTIMELIMIT"] = kept.get("RUNTIMELIMIT", "").partition("/")[0]
            kept["EXEC_HOST"] = re.sub(
                r"[^:*]+(?=:|$)",
                lambda host: self._alias("host", host[0]),
                kept.get("EXEC_HOST", ""),
            )
            gpus = GPUS_OF_HOST.findall(kept.get("GPU_ALLOC", ""))
            kept["GPU_ALLOC"] = " ".join(f"{self._alias('host', h)}:{ids}" for h, ids in gpus)
            for key in _NAMING_FIELDS.keys() & kept.keys():
                kept[key] = self._alias(_NAMING_FIELDS[key], kept[key])
            records.append(kept)
        yield json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=1)

    def _long_jobs(self, records: Iterable[str]) -> Iterator[str]:
        yield _RULE.join(map(self._long_record, records))

    def _long_record(self, record: str) -> str:
        start = long_listing.JOB_ID.match(record)
        if not start:
            return "(unreadable record, left out)"
        try:
            header = long_listing.parse_header(record, start.end())
            entry = long_listing.parse_record(start[1], record, header, self._calendar)
        except long_listing.AmbiguousRecordError:
            return f"Job <{start[1]}>, Status <>, Status <>\n{long_listing.SUBMITTED}>;{_TRAILER}"
        except ValueError:
            return f"Job <{start[1]}>{_TRAILER if long_listing.TRAILER in record else ''}"
        job = entry.job if isinstance(entry, FinishedJob) else entry
        lines = [self._header(job, header), *self._events(job)]
        if isinstance(entry, FinishedJob) and entry.end_time is not None:
            code = f" with exit code {entry.exit_code}" if entry.exit_code else ""
            cause = _TERMINATIONS.get(entry.outcome, "")
            lines.append(f"{self._calendar.text(entry.end_time)}: Exited{code}. {cause}")
        if job.time_limit_seconds is not None:
            lines.append(f"\n RUNLIMIT\n {job.time_limit_seconds / 60:.1f} min")
        return "\n".join(lines) + _TRAILER

    def _header(self, job: Job, header: long_listing.Header) -> str:
        group = f", User Group <{self._alias('group', job.group)}>" if job.group else ""
        return (
            f"Job <{job.local_id}>, Job Name <{self._job_name(job.name or '')}>, "
            f"User <{self._alias('user', header.user)}>, "
            f"Project <{self._alias('account', job.account or '')}>{group}, "
            f"Status <{header.status}>, Queue <{header.queue}>"
        )

    def _events(self, job: Job) -> Iterator[str]:
        date = self._calendar.text
        yield f"{date(job.submit_time or 0)}{long_listing.SUBMITTED}->, {job.cpus} Task(s);"
        if job.start_time is not None:
            names = " ".join(f"<{self._alias('host', host)}>" for host in job.hosts)
            yield f"{date(job.start_time)}: Started on {names}, Allocated {job.cpus} Slot(s);"
        if job.pending_reason:
            yield f" PENDING REASONS:\n {job.pending_reason};"
