"""The settings that an ARC CE's arc.conf implies."""

from __future__ import annotations

import glob
import re
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gisfarm.config.glue import parse_url
from gisfarm.config.grid import VO_NAME
from gisfarm.config.settings import MAX_FILE_BYTES
from gisfarm.config.site import parse_degrees, parse_score, parse_web_address
from gisfarm.config.values import parse_name
from gisfarm.errors import InputError
from gisfarm.textfiles import read_text

SYSTEM_FILE = Path("/etc/arc.conf")
_BENCHMARKS = {"hepscore23": "hepscore23", "hepscore": "hepscore23", "si2k": "si00"}
_BENCHMARKS.update({"hepspec": "hs06", "hep-spec06": "hs06", "specint2000": "si00"})
_VARIABLE = re.compile(r"\$VAR\{(?:\[([^][]+)\])?([^][{}]+)\}")
_MAX_REFERENCES = 20


class ArcConf:
    """Blocks of options, any of which may repeat."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.blocks: dict[str, list[tuple[str, str, int]]] = {}
        options = None
        for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
            line = re.sub(r"\s[#;] .*", "", line).strip()
            if header := re.fullmatch(r"\[([^][:]+)(?::([^][]+))?\]", line):
                name = header[1].strip().lower() + (f":{header[2].strip()}" if header[2] else "")
                options = self.blocks.setdefault(name, [])
            elif line.startswith("["):
                raise InputError(f"{path}:{number}: expected a block such as [queue:short]")
            elif options is not None and "=" in line and not line.startswith("#"):
                key, _, value = line.partition("=")
                options.append((key.strip().lower(), value.strip().strip('"'), number))
        if "arex" not in self.blocks:
            raise InputError(f"{path}: has no [arex] block, so it is not of an ARC 6 or 7 CE")

    def named(self, keyword: str) -> list[str]:
        """The blocks such as [queue:short]."""
        return [name for name in self.blocks if name.startswith(f"{keyword}:")]

    def values(
        self, block: str, option: str, parse: Callable[[str], Any] = parse_name
    ) -> list[Any]:
        found = []
        for key, text, number in self.blocks.get(block, ()):
            if key == option and text:
                try:
                    found.append(parse(self._expanded(block, text)))
                except ValueError as error:
                    place = f"{self.path}:{number}"
                    raise InputError(f"{place}: {option}: {text[:80]!r}: {error}") from None
        return found

    def value(self, block: str, option: str, parse: Callable[[str], Any] = parse_name) -> Any:
        return next(iter(self.values(block, option, parse)), None)

    def _expanded(self, block: str, text: str) -> str:
        for _ in range(_MAX_REFERENCES):
            if not (reference := _VARIABLE.search(text)):
                break
            options = self.blocks.get(reference[1] or block, ())
            value = next((value for key, value, _ in options if key == reference[2]), None)
            if value is None and reference[2] == "hostname":
                value = "{host}"
            if value is None:
                raise ValueError(f"{reference[0]} is not set in this file")
            text = text.replace(reference[0], value, 1)
        # ARC's own default. No command of the file is run.
        text = text.replace("$EXEC{hostname -f}", "{host}")
        if re.search(r"\$(VAR|EXEC|EVAL)\{", text):
            raise ValueError("cannot be worked out here; give init a copy with the value itself")
        return text


def settings_from(conf: ArcConf) -> dict[str, Any]:
    """Values for `commented_yaml`."""
    if not (queues := conf.named("queue")):
        raise InputError(f"{conf.path}: has no [queue:NAME] block, so the CE serves no queue")
    if (host := conf.value("common", "hostname")) in (None, "{host}"):
        host = socket.getfqdn()
    targets = conf.named("arex/jura/apel")
    sites = [conf.value(block, "gocdb_name") for block in targets]
    sites += [conf.value("infosys/glue2", "admindomain_name")]
    vos = [
        vo for one in ("infosys/cluster", *queues) for vo in conf.values(one, "advertisedvo", _vo)
    ]
    access = conf.values("infosys/cluster", "nodeaccess", str.lower)
    place, _, country = (conf.value("infosys/glue1", "resource_location") or "").rpartition(",")
    control = conf.value("arex", "controldir") or "/var/spool/arc/jobstatus"
    offers: dict[str, Any] = {"*": {"offer": False}}
    for block in queues:
        name = glob.escape(block.partition(":")[2])
        offers[name] = {"offer": True, "benchmark": _benchmark(conf, block)}
    return {
        "site": next((one for one in sites if one not in (None, "UNDEFINEDVALUE")), None),
        "host": host,
        "schemas": ["farm", "glue2", "glue1"],
        "jobmanagers": [{"queues": offers}],
        "grid": {
            "gateways": [{"type": "arc", "path": control}],
            "vos": {vo: {} for vo in {vo.lower(): vo for vo in vos}.values()} or None,
        },
        "glue": {
            "endpoint_type": "arc",
            "endpoint_url": conf.value("arex/ws", "wsurl", parse_url),
            "description": conf.value("infosys/glue2", "admindomain_description"),
            "web": conf.value("infosys/glue2", "admindomain_www", parse_web_address),
            "inbound_network": "inbound" in access if access else None,
            "outbound_network": "outbound" in access if access else None,
            "benchmark": _benchmark(conf, "lrms"),
            "location": {
                "place": place.strip() or country.strip() or None,
                "country": country.strip() if place else None,
                "latitude": conf.value(
                    "infosys/glue1", "resource_latitude", lambda text: parse_degrees(text, 90)
                ),
                "longitude": conf.value(
                    "infosys/glue1", "resource_longitude", lambda text: parse_degrees(text, 180)
                ),
            },
        },
    }


def _vo(text: str) -> str:
    if not re.fullmatch(VO_NAME, text):
        raise ValueError("expected the name of one VO")
    return text


def _benchmark(conf: ArcConf, block: str) -> dict[str, float] | None:
    def parse(text: str) -> tuple[str | None, float]:
        name, value = [*re.split(r"[\s:]+", text, maxsplit=1), ""][:2]
        return _BENCHMARKS.get(name.lower()), parse_score(value)

    return {key: score for key, score in conf.values(block, "benchmark", parse) if key} or None
