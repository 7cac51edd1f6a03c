"""Finds OpenLDAP's files: the system's, or Debian packages unpacked beside this Python."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from gisfarm.errors import DirectoryError

GLUE_SCHEMAS = ("Glue-CORE", "Glue-MDS", "Glue-CE", "Glue-CESEBind", "Glue-SE", "GLUE20")
GLUE_REMEDY = "install the glue-schema package, then run 'gisfarm directory start' again"

_SLAPD_REMEDY = (
    "install openldap-servers (RHEL, from EPEL) or slapd (Debian, Ubuntu; "
    "'systemctl mask slapd' first keeps its own service off port 389)"
)
_SCHEMA_FOLDERS = ("etc/ldap/schema", "etc/openldap/schema")
_MODULE_FOLDERS = ("lib/ldap", "lib64/openldap", "lib/openldap", "libexec/openldap")


class Slapd(NamedTuple):
    program: Path
    core_schema: Path
    module_folder: Path | None

    def module(self, name: str) -> Path | None:
        """A module's file, or None where it is built in."""
        files = [self.module_folder / f"{name}.{end}" for end in ("so", "la") if self.module_folder]
        return next(filter(Path.exists, files), None)


def unpacked_root() -> Path:
    return Path(sys.prefix) / "openldap"


def find_program(name: str) -> Path | None:
    """Look on PATH, then where cron's PATH does not reach."""
    roots = (Path("/"), unpacked_root())
    folders = [str(root / "usr" / folder) for root in roots for folder in ("sbin", "bin")]
    found = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), *folders]))
    return Path(found).absolute() if found else None


def environment_for(program: Path) -> dict[str, str]:
    """An environment in which a program finds its libraries and no LDAP defaults."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith("LDAP")}
    if program.is_relative_to(root := unpacked_root()):
        folders = [*root.glob("usr/lib/*-linux-*"), *root.glob("lib/*-linux-*"), root / "usr/lib"]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, folders))
        for plugins in root.glob("usr/lib/*/sasl2"):
            environment["SASL_PATH"] = str(plugins)
    return {**environment, "LDAPNOINIT": "1", "LC_ALL": "C"}


def find_slapd() -> Slapd:
    if not (program := find_program("slapd")):
        raise DirectoryError("slapd, the OpenLDAP server, is not installed", remedy=_SLAPD_REMEDY)
    prefix = program.resolve().parents[1]
    if not (core_schema := _find_schema("core", prefix, prefix.parent)):
        raise DirectoryError(f"{program} has no core.schema beside it", remedy=_SLAPD_REMEDY)
    folders = (prefix / folder for folder in _MODULE_FOLDERS)
    return Slapd(program, core_schema, next(filter(Path.is_dir, folders), None))


def find_glue_schemas() -> list[Path]:
    """The files of GLUE 1.3 and 2.0 in the order to load them, or none if any is missing."""
    files = [file for name in GLUE_SCHEMAS if (file := _find_schema(name))]
    return files if len(files) == len(GLUE_SCHEMAS) else []


def _find_schema(name: str, *first_roots: Path) -> Path | None:
    roots = (*first_roots, Path("/"), unpacked_root())
    files = (root / folder / f"{name}.schema" for root in roots for folder in _SCHEMA_FOLDERS)
    return next((file for file in files if os.access(file, os.R_OK)), None)
