"""Renames people, jobs and hosts in Grid Engine's answers, and drops what gisfarm does not read."""

from __future__ import annotations

import re

from gisfarm.providers.base import Aliases
from gisfarm.providers.gridengine import cell, listing
from gisfarm.providers.gridengine.accounting import (
    HEAD_FIELDS,
    RECORD_START,
    TAIL,
    hard_requests,
    whole_records,
)
from gisfarm.providers.gridengine.configuration import GLOBAL, OVERRIDE, joined_lines
from gisfarm.providers.gridengine.quotas import FILTER
from gisfarm.providers.gridengine.settings import GPU_MODEL_RESOURCES
from gisfarm.providers.gridengine.values import (
    amount,
    host_matches,
    items_of,
    matches,
    pairs_of,
    unescape,
)

_KEPT_SETTINGS = {
    *("qname", "seq_no", "qtype", "slots", "pe_list", "calendar", "processors", "reporting_params"),
    *("h_rt", "s_rt", "h_cpu", "s_cpu", "h_vmem", "s_vmem", "pe_name", "allocation_rule"),
    *("calendar_name", "year", "week", "#global:"),
    *(f"{kind}_{limit}" for kind in "hs" for limit in ("rss", "data", "stack", "core", "fsize")),
}
_KINDS_OF_SETTINGS = {
    **dict.fromkeys(("user_lists", "xuser_lists", "acl", "xacl"), "list"),
    **dict.fromkeys(("hostname", "hostlist", "group_name"), "host"),
    **dict.fromkeys(("projects", "xprojects"), "account"),
    "entries": "user",
}
_KEPT_ELEMENTS = {
    *("JB_job_number", "JB_submission_time", "JAT_start_time", "JB_ar", "state", "slots", "tasks"),
    *("slots_used", "slots_resv", "slots_total", "requested_pe", "granted_pe", "queue_info"),
    *("job_info", "id", "start_time", "end_time"),
}
_KINDS_OF_ELEMENTS = {
    **dict.fromkeys(("JB_name", "full_job_name", "predecessor_jobs", "ad_predecessor_jobs"), "job"),
    "JB_owner": "user",
    "JB_group": "group",
    "JB_project": "account",
    "JB_account": "account",
}
_KINDS_OF_FIELDS = {"hostname": "host", "group": "group", "owner": "user", "job_name": "job"}
_KINDS_OF_FIELDS.update(account="account", project="account", department="group")
_LEAF = re.compile(r"( *)<(\w+)((?: [^<>]*)?)>([^<]*)</\2>\n?")
_NO_NAMES = ("", "NONE", "sge", GLOBAL, "*")


class Anonymizer:
    """Queues, resources, calendars and parallel environments keep their names."""

    def __init__(self, aliases: Aliases) -> None:
        self.aliases = aliases
        # The configuration comes first and names them all, so that patterns can be spelt out.
        self._hosts: dict[str, str] = {}

    def rewrite(self, argv: tuple[str, ...], output: str) -> str:
        if argv[0] == "qconf":
            return "".join(self._line(argv[1], line) for line in joined_lines([output]))
        if argv[0] == "qrstat":
            return "".join(map(self._reservation_line, output.split("\n")))
        if argv == cell.NAME:
            return "cluster\n"
        if argv == cell.FILES:
            return "".join(re.findall(r"(?m)^\d+ \d+ [\d._-]*(?:gz|bz2|xz|zst)?\n", output))
        if argv[0] == "sh":
            records = whole_records(enumerate(output.split("\n")))
            return "#\n" + "".join(self._record(record) for _, record in records)
        if argv[1] == "-help":
            return output.partition("\n")[0] + "\n"
        if argv[:3] == listing.DETAILS:
            found = "".join(f"<{k}>{text}</{k}>\n" for k, text in listing.DETAIL.findall(output))
            is_whole = listing.DETAILS_END.search(output)
            output = f"<detailed_job_info>\n{found}" + (
                "</detailed_job_info>\n" if is_whole else ""
            )
        return _LEAF.sub(self._element, output)

    def _name(self, kind: str, name: str) -> str:
        if name in _NO_NAMES or name.upper() == "NONE":
            return name
        if name.startswith("!"):
            return f"!{self._name(kind, name[1:])}"
        if name.startswith("@"):
            alias = "@" + self.aliases.of("group" if kind == "user" else "list", name[1:])
        else:
            alias = self.aliases.of(kind, name)
        if kind == "host":
            self._hosts[name] = alias
        return alias

    def _names(self, kind: str, text: str) -> str:
        return ",".join(self._name(kind, name) for name in items_of(text)) or "NONE"

    def _host_pattern(self, pattern: str) -> str:
        if pattern in self._hosts or pattern == "*":
            return self._hosts.get(pattern, pattern)
        is_group = pattern.startswith("@")
        fits = matches if is_group else host_matches
        own = (name for name in self._hosts if name.startswith("@") == is_group)
        return "|".join(self._hosts[name] for name in own if fits(pattern, name)) or "none"

    def _place(self, text: str) -> str:
        queue, at, host = text.partition("@")
        queue = queue if re.fullmatch(r"[\w.*?|&!()\[\]-]*", queue) else "none"
        return f"{queue}@{self._host_pattern(host)}" if at else queue

    def _value(self, resource: str, value: str) -> str:
        if resource == "hostname":
            return self._host_pattern(value)
        is_public = resource in ("arch", "qname", *GPU_MODEL_RESOURCES)
        if amount(value) is not None or (is_public and re.fullmatch(r"[\w.*|-]*", value)):
            return value
        return self._name("text", value)

    def _values(self, text: str) -> str:
        return ",".join(f"{k}={self._value(k, v)}" for k, v in pairs_of(text).items()) or "NONE"

    def _line(self, option: str, line: str) -> str:
        if option == "-sc":
            return f"{line}\n"
        if option == "-shgrpl":
            return self._name("host", line.strip()) + "\n"
        key, text = (*line.split(None, 1), "")[:2]
        if option == "-srqs":
            return self._quota_line(key, text)
        kinds = {**_KINDS_OF_SETTINGS, "name": "list" if option == "-su" else "account"}

        def rewritten(value: str) -> str:
            if key in kinds:
                return self._names(kinds[key], value)
            return value if key in _KEPT_SETTINGS else self._values(value)

        if key not in (*_KEPT_SETTINGS, *kinds, "complex_values", "load_values"):
            return ""
        parts = [rewritten(text.partition("[")[0].rstrip(", "))]
        parts += [f"[{self._name('host', at)}={rewritten(v)}]" for at, v in OVERRIDE.findall(text)]
        return f"{key} {','.join(parts)}\n"

    def _quota_line(self, key: str, text: str) -> str:
        if key != "limit":
            return f"{key} {text}\n" if key in ("{", "}", "enabled") else ""
        filters, _, limits = f" {text}".rpartition(" to ")
        words = ["limit"]
        for kind, value in FILTER.findall(filters):
            names = value.strip("{}")
            if kind in ("users", "projects", "hosts"):
                names = self._names("account" if kind == "projects" else kind[:-1], names)
            words += [kind, f"{{{names}}}" if value.startswith("{") else names]
        return f"{' '.join(words)} to {limits}\n"

    def _element(self, found: re.Match[str]) -> str:
        indent, tag, attributes, text = found.groups()
        if tag in _KINDS_OF_ELEMENTS:
            text = self._name(_KINDS_OF_ELEMENTS[tag], unescape(text))
        elif tag in ("name", "hard_req_queue"):
            queue, _, host = text.partition("@")
            is_instance = tag == "name"
            text = (
                f"{queue}@{self._name('host', host)}"
                if is_instance
                else self._place(unescape(text))
            )
        elif tag in ("hard_request", "resource"):
            text = self._value("".join(re.findall(r' name="([^"]*)"', attributes)), unescape(text))
        elif tag not in _KEPT_ELEMENTS:
            return ""
        return f"{indent}<{tag}{attributes}>{text}</{tag}>\n"

    def _reservation_line(self, line: str) -> str:
        """qrstat escapes nothing, so only lines of a known form are kept."""
        line = line.strip()
        if re.fullmatch(r"</?(qrstat|ar_summary|x?acl_list)>|<(id|\w+_time)>[\dT:.-]*</\2>", line):
            return f"{line}\n"
        if found := re.fullmatch(r"<(name|owner)>(.*)</\1>", line):
            name = self._name("user" if found[1] == "owner" else "job", found[2])
            return f"<{found[1]}>{name}</{found[1]}>\n"
        if found := re.fullmatch(r'<acl +user="(.*)"/>', line):
            return f'<acl user="{self._name("user", found[1])}"/>\n'
        if found := re.fullmatch(r'(<granted_slots .*?@)([^"]*)(" slots="\d+"/>)', line):
            return f"{found[1]}{self._name('host', found[2])}{found[3]}\n"
        return f"{line}\n" if re.fullmatch(r'<resource name="\w+" type="[\d.]+"/>', line) else ""

    def _record(self, record: str) -> str:
        *head, rest = record.split(":", len(HEAD_FIELDS))
        if not (RECORD_START.match(record) and (tail := TAIL.search(rest))):
            return ""
        fields = [
            self._name(_KINDS_OF_FIELDS[key], value) if key in _KINDS_OF_FIELDS else value
            for key, value in zip(HEAD_FIELDS, head)
        ]
        asked = hard_requests(rest[: tail.start()])
        amounts = ",".join(
            f"{k}={value}" for k, value in asked.items() if amount(value) is not None
        )
        task = "NONE" if tail[1] == "NONE" else "task"
        category = f"-l {amounts}" if amounts else "NONE"
        return ":".join([*fields, category, "0.0", task, tail[2], "0", "0"]) + "\n"
