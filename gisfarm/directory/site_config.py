"""`directory config`: what a site's own slapd needs, in either of its forms."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from gisfarm.config.settings import Settings
from gisfarm.directory.access import hashed, local_user_dn, reader_accounts, subject_dn
from gisfarm.directory.databases import GLUE, GRID, MODULES, SORTED_ATTRIBUTES, data_database
from gisfarm.directory.directives import (
    Database,
    conf_lines,
    conf_section,
    config_addition,
    config_records,
    quoted,
    schema_record,
)
from gisfarm.directory.installation import find_glue_schemas, find_slapd
from gisfarm.errors import ConfigError, DirectoryError, UsageError
from gisfarm.ldif import Entry, format_entry, parse_dn
from gisfarm.schemas.farm_schema import as_config_ldif, as_slapd_conf
from gisfarm.textfiles import read_secret


class _Parts(NamedTuple):
    core_schema: Path
    glue_schemas: list[Path]
    databases: list[Database]


def site_slapd_conf(settings: Settings, data_folder: Path, publisher: str | None = None) -> str:
    parts = _parts(settings, data_folder, publisher)
    loads = [
        *(("include", quoted(file)) for file in (parts.core_schema, *parts.glue_schemas)),
        *(("moduleload", name) for name in MODULES),
    ]
    return "".join(
        [
            "# gisfarm's schema, databases and access rules, for the end of slapd.conf.\n",
            _folder_note(parts),
            "\n# Leave out those of these lines that slapd.conf has already.\n",
            conf_lines(loads),
            f"\n{as_slapd_conf()}",
            conf_lines([("sortvals", SORTED_ATTRIBUTES)]),
            *map(conf_section, parts.databases),
        ]
    )


def site_config_ldif(settings: Settings, data_folder: Path, publisher: str | None = None) -> str:
    parts = _parts(settings, data_folder, publisher)
    # By name: given a path, slapd does not see that it has the module already, and hangs.
    modules = (
        Entry(
            "cn=module,cn=config",
            {"objectClass": ["olcModuleList"], "cn": ["module"], "olcModuleLoad": [name]},
        )
        for name in MODULES
    )
    return "".join(
        [
            "# gisfarm's schema, databases and access rules, for cn=config.\n",
            _folder_note(parts),
            "# Then: ldapadd -c -Y EXTERNAL -H ldapi:/// -f THIS_FILE\n",
            "# A module or a schema that is loaded already gives a harmless error.\n\n",
            *map(format_entry, modules),
            *map(schema_record, parts.glue_schemas),
            as_config_ldif(),
            config_addition("olcDatabase={-1}frontend,cn=config", "olcSortVals", SORTED_ATTRIBUTES),
            *(config_records(one, position) for position, one in enumerate(parts.databases, 1)),
        ]
    )


def _parts(settings: Settings, data_folder: Path, publisher: str | None) -> _Parts:
    glue_schemas = []
    if set(settings.schemas) - {"farm"} and not (glue_schemas := find_glue_schemas()):
        raise DirectoryError(
            "the GLUE schema files are not installed", remedy="install the glue-schema package"
        )
    publisher = _publisher(settings, publisher)
    databases = [
        data_database(
            settings.directory,
            suffix,
            str(data_folder / suffix[2:]),
            publisher,
            with_glue=bool(glue_schemas),
        )
        for suffix in ([GRID, GLUE] if "glue2" in settings.schemas else [GRID])
    ]
    salt, accounts_folder = os.urandom(16), str(data_folder / "accounts")
    password_file = settings.ldap.password_file if publisher == settings.ldap.bind_dn else None
    # A name under another suffix is an entry of the site's, with a password of its own.
    if password_file and parse_dn(publisher.lower())[-1:] == parse_dn(GRID):
        rootpw = ("rootpw", hashed(read_secret(password_file, ConfigError), salt))
        databases[0] = databases[0]._replace(directives=(*databases[0].directives, rootpw))
    databases += reader_accounts(settings.directory.readers, salt, accounts_folder)
    return _Parts(_core_schema(), glue_schemas, databases)


def _publisher(settings: Settings, named: str | None) -> str:
    if named:
        return subject_dn(named)
    if settings.ldap.bind_dn:
        return settings.ldap.bind_dn
    if settings.ldap.cert_file:
        raise UsageError(
            "the publisher binds with a certificate, so the server must be told its subject",
            remedy="give the subject with --publisher",
        )
    return local_user_dn(os.geteuid(), os.getegid())


def _core_schema() -> Path:
    """This machine's, else Debian's: the server may well run on another."""
    try:
        return find_slapd().core_schema
    except DirectoryError:
        return Path("/etc/ldap/schema/core.schema")


def _folder_note(parts: _Parts) -> str:
    folders = dict.fromkeys(database.folder for database in parts.databases if database.folder)
    return f"# First make these folders, for slapd's user alone: {shlex.join(folders)}\n"
