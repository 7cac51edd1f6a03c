"""HTCondor's answers with stand-ins for names. Only what is known to name nobody is kept."""

from __future__ import annotations

import json
import re
from typing import Any, Callable

from gisfarm.providers.base import Aliases
from gisfarm.providers.htcondor.ads import Ad, is_expression, release
from gisfarm.providers.htcondor.identity import CE_ATTRIBUTES
from gisfarm.providers.htcondor.jobs import END_ATTRIBUTES, JOB_ATTRIBUTES
from gisfarm.providers.htcondor.names import queue_named
from gisfarm.providers.htcondor.pool import DAEMON_ATTRIBUTES, is_same_name, parse_configuration
from gisfarm.providers.htcondor.schedd import EVALUATED_ROW, FACTORY_ATTRIBUTES, TOTAL
from gisfarm.providers.htcondor.settings import HtcondorSettings
from gisfarm.providers.htcondor.slots import SLOT_ATTRIBUTES, gpu_attributes

_READ = (
    *(*JOB_ATTRIBUTES, *END_ATTRIBUTES, *CE_ATTRIBUTES, *FACTORY_ATTRIBUTES),
    *(*SLOT_ATTRIBUTES, *DAEMON_ATTRIBUTES),
)
_SPELLING = {name.lower(): name for name in _READ}
_HARMLESS = (
    *("MyType", "State", "Arch", "OpSys", "OpSysName", "GPUs_DeviceName", "CUDADeviceName"),
)
_HOSTS = ("Name", "Machine", "RemoteHost", "LastRemoteHost", "AllRemoteHosts", "RemotePool")
_JOB_ID = re.compile(r"\d+\.\d+")
_UNREADABLE = "unreadable\n"


class Anonymizer:
    def __init__(self, aliases: Aliases, settings: HtcondorSettings) -> None:
        self._aliases, self._settings = aliases, settings
        of = aliases.of
        self._renamers: dict[str, Callable[[str], str]] = {
            **dict.fromkeys(_HARMLESS, str),
            **dict.fromkeys(_HOSTS, self._hosts),
            **dict.fromkeys(("JobBatchName", "JobDescription", "Cmd"), lambda n: of("job", n)),
            **dict.fromkeys(("AcctGroup", "AccountingGroup"), self._account),
            **dict.fromkeys(("x509UserProxyFirstFQAN", "AuthTokenGroups"), self._groups),
            **dict.fromkeys(("RoutedFromJobId", "RoutedToJobId"), _job_id),
            "Owner": lambda name: of("user", name),
            "x509UserProxySubject": lambda name: f"/CN={of('user', name)}",
            "x509UserProxyVOName": lambda name: of("group", name),
            "AuthTokenSubject": lambda name: of("user", name),
            "AuthTokenIssuer": lambda name: (
                "https://" * name.startswith("https://") + of("host", name)
            ),
            "GlobalJobId": lambda name: of("job", name),
            "NordugridQueue": lambda name: queue_named(name, settings),
            "CondorVersion": lambda version: f"$CondorVersion: {release(version)} $",
        }

    def output(self, argv: tuple[str, ...], output: str) -> str:
        """What cannot be read is replaced by something that cannot be read either."""
        if argv[0] == "condor_config_val":
            return self._configuration(output)
        if "-totals" in argv:
            return f"{total[0]}\n" if (total := TOTAL.search(output)) else _UNREADABLE
        if "-json" not in argv:
            lines = output.splitlines()
            return output if all(map(EVALUATED_ROW.fullmatch, lines)) else _UNREADABLE
        try:
            ads = [self._ad(ad) for ad in json.loads(output.strip() or "[]", strict=False)]
        except (ValueError, RecursionError, AttributeError, TypeError):
            return _UNREADABLE
        return (
            "[\n"
            + ",\n".join(f"{json.dumps(ad, indent=2)[:-1].rstrip()}\n}}\n" for ad in ads)
            + "]\n"
        )

    def _ad(self, ad: Ad) -> Ad:
        known = {_SPELLING[key.lower()]: ad[key] for key in ad if key.lower() in _SPELLING}
        gpus = gpu_attributes(ad) if "TotalSlotGPUs" in ad else {}
        return {**{name: self._value(name, value) for name, value in known.items()}, **gpus}

    def _value(self, name: str, value: Any) -> Any:
        if is_expression(value):
            return "/Expr(x)/"
        if isinstance(value, str):
            return value and self._renamers.get(name, lambda _: "x")(value)
        return [] if isinstance(value, (list, dict)) else value

    def _configuration(self, output: str) -> str:
        values = parse_configuration(output.splitlines())
        host = values.get("FULL_HOSTNAME", "")
        daemons = re.split(r"[\s,]+", values.pop("DAEMON_LIST", "").upper())
        lines = [
            f"{key} = {self._hosts(host if is_same_name(host, value) else value)}"
            for key, value in values.items()
        ]
        return "\n".join([*lines, f"DAEMON_LIST = MASTER{' SCHEDD' * ('SCHEDD' in daemons)}\n"])

    def _hosts(self, names: str) -> str:
        return re.sub(r"[^@,]+", lambda part: self._host(part[0]), names)

    def _host(self, part: str) -> str:
        """A schedd that the settings name stands in the command lines, and so keeps its name."""
        given = (word for name in self._settings.schedds for word in name.split("@"))
        if re.fullmatch(r"slot[\d_]+", part) or any(is_same_name(part, one) for one in given):
            return part
        return self._aliases.of("host", part)

    def _account(self, name: str) -> str:
        return ".".join(self._aliases.of("account", part) for part in name.split("."))

    def _groups(self, paths: str) -> str:
        return re.sub(
            r"(Role=|Capability=)?([^/,\s]+)",
            lambda part: (
                (part[1] or "")
                + (part[2] if part[2] == "NULL" else self._aliases.of("group", part[2]))
            ),
            paths,
        )


def _job_id(value: str) -> str:
    return value if _JOB_ID.fullmatch(value) else "x"
