from __future__ import annotations

import argparse
import os
import shutil
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from gisfarm.cli import warn
from gisfarm.config import Settings, arc
from gisfarm.config.reference import commented_yaml
from gisfarm.config.settings import SYSTEM_FILE, user_file
from gisfarm.config.values import parse_name
from gisfarm.cycle.batch_systems import choose_batch_systems
from gisfarm.errors import EXIT_OK, CollectionError, GisfarmError, InputError
from gisfarm.providers.registry import load_provider
from gisfarm.textfiles import writing

_CRON_PATH = ("/usr/bin", "/bin")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="where to write, or - for standard output "
        "(default: --config, $GISFARM_CONFIG, or ~/.config/gisfarm/gisfarm.yaml)",
    )
    parser.add_argument(
        "--site", metavar="NAME", type=parse_name, help="the site's name (default: the host's)"
    )
    parser.add_argument("--provider", metavar="NAME", help="the batch system (default: detect it)")
    parser.add_argument(
        "--arc-conf",
        type=Path,
        metavar="FILE",
        help=f"take the endpoint, queues and control folder from it (default: {arc.SYSTEM_FILE}, "
        "on a CE)",
    )
    parser.add_argument("--force", action="store_true", help="replace a file that exists")


def run(args: argparse.Namespace) -> int:
    name = args.file or args.config or os.environ.get("GISFARM_CONFIG") or user_file()
    file = None if name == "-" else Path(name)
    if file and not args.force and _has_settings(file):
        raise GisfarmError(f"{file} exists", remedy="edit it, or replace it with --force")
    jobmanager = _jobmanager(args.provider)
    values = _of_arc(args.arc_conf)
    own = {**jobmanager, **values.get("jobmanagers", [{}])[0]}
    values.update(
        version=1, site=args.site or values.get("site"), jobmanagers=[own] if own else None
    )
    if file is None:
        with writing(None) as output:
            output.write(commented_yaml(values))
        return EXIT_OK
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(commented_yaml(values), encoding="utf-8")
    found = f"for {jobmanager['provider']}" if jobmanager else "(no batch system answers yet)"
    found += (
        f", behind the ARC CE of {args.arc_conf or arc.SYSTEM_FILE}" if "glue" in values else ""
    )
    print(f"Wrote {file} {found}. Check it with `gisfarm doctor`.")
    if file == user_file() and os.access(SYSTEM_FILE, os.R_OK):
        warn(f"this user no longer reads {SYSTEM_FILE}; all others still do")
    return EXIT_OK


def _has_settings(file: Path) -> bool:
    """The example that the packages install has none."""
    example = commented_yaml({"version": 1}).encode()
    return file.is_file() and file.read_bytes() not in (b"", example)


def _of_arc(named: Path | None) -> dict[str, Any]:
    if not named and not arc.SYSTEM_FILE.exists():
        return {}
    try:
        conf = arc.ArcConf(named or arc.SYSTEM_FILE)
        # ARC's package installs a file for a toy CE, which uses no batch system.
        if not named and conf.value("lrms", "lrms", str.split) in (None, ["fork"]):
            return {}
        return arc.settings_from(conf)
    except InputError as error:
        if named:
            raise
        warn(f"took nothing from {error}")
        return {}


def _jobmanager(name: str | None) -> dict[str, Any]:
    """The batch system's settings, with what this shell has and cron would lack."""
    try:
        name = choose_batch_systems(Settings(), name)[0].provider
    except CollectionError:
        return {}
    provider = load_provider(name)
    program = shutil.which(provider.program)
    folder = str(Path(program).absolute().parent) if program else _CRON_PATH[0]
    environment = {
        variable: value
        for variable, value in sorted(os.environ.items())
        if any(fnmatchcase(variable, pattern) for pattern in provider.needed_variables)
    }
    return {
        "provider": name,
        "path": None if folder in _CRON_PATH else [folder],
        "environment": environment or None,
    }
