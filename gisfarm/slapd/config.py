"""slapd's settings: for the private directory, and for a site's own server."""

from __future__ import annotations

import hashlib
import os
import shlex
from pathlib import Path
from typing import NamedTuple

from gisfarm.config.directory import DirectorySettings, ReplicaSettings, TlsSettings
from gisfarm.config.settings import Settings
from gisfarm.directory.connection import tls_context
from gisfarm.directory.installation import Slapd, find_glue_schemas, find_slapd
from gisfarm.directory.instance import PID_NAME
from gisfarm.directory.names import GLUE, GRID
from gisfarm.errors import ConfigError, DirectoryError, UsageError
from gisfarm.ldif import Entry, format_entry, parse_dn
from gisfarm.schemas.farm_schema import ATTRIBUTES, as_config_ldif, as_slapd_conf
from gisfarm.slapd.access import (
    TESTABLE,
    access_rules,
    hashed,
    local_user_dn,
    reader_accounts,
    subject_dn,
)
from gisfarm.slapd.directives import (
    Database,
    Directive,
    conf_lines,
    conf_section,
    config_addition,
    config_records,
    quoted,
    schema_record,
)
from gisfarm.slapd.index import Follower, as_index, followers
from gisfarm.textfiles import read_secret

MODULES = ("back_mdb", "syncprov")
# Kept sorted, a list of 50,000 subjects is searched by halves and checked for repeats quickly.
# `multival` would save no more time, and makes slapd 2.5.13 crash when one subject is removed.
SORTED_ATTRIBUTES = " ".join(TESTABLE)

_INDEXED = {
    # An index of integers also serves `>=`, by which schedulers pick a few queues out of many.
    GRID: [*(one.name for one in ATTRIBUTES if one.indexed), "farmFreeCPUs", "farmFreeGPUs"],
    GLUE: ["GLUE2ShareID", "GLUE2ResourceID"],
}
# LMDB has room for 126 readers.
_MAX_THREADS = 120
_HEADER = "# Written by 'gisfarm directory start', which overwrites any change.\n\n"


def data_database(
    settings: DirectorySettings, suffix: str, folder: str, publisher: str, *, with_glue: bool
) -> Database:
    # Without entryCSN, a follower that comes back is sent every entry again. Only an index needs
    # entryUUID, but a site may become one, and a change of indexes empties the database.
    indexed = ["objectClass", "entryCSN", "entryUUID", *_INDEXED[suffix]]
    directives: list[Directive] = [
        ("rootdn", publisher),
        ("maxsize", str(settings.max_size * 1024 * 1024)),
        # Five times faster, and all that a power cut can lose is published again.
        ("dbnosync", "TRUE"),
        ("checkpoint", "0 5"),
        ("sizelimit", "unlimited"),
        ("timelimit", "unlimited"),
        ("index", f"{','.join(indexed)} eq"),
        *access_rules(publisher, settings.readers, with_glue=with_glue),
    ]
    return Database("mdb", suffix, folder, tuple(directives), has_syncprov=True)


class PrivateConfig(NamedTuple):
    text: str
    urls: list[str]
    databases: list[Database]
    followers: list[Follower]
    # Of the text, the URLs and the content of the files that the text names.
    digest: str


def private_config(settings: DirectorySettings, slapd: Slapd, salt: bytes) -> PrivateConfig:
    glue_schemas = find_glue_schemas()
    admin = local_user_dn(os.geteuid(), os.getegid())
    following = followers(settings, with_glue=bool(glue_schemas))
    databases = [
        *(follower.database(number) for number, follower in enumerate(following, 1)),
        *_data_databases(settings, admin, with_glue=bool(glue_schemas)),
        *reader_accounts(settings.readers, salt, "accounts"),
    ]
    names = [*MODULES, *(["back_relay"] if following else [])]
    includes = [("include", quoted(file)) for file in (slapd.core_schema, *glue_schemas)]
    modules = [("moduleload", quoted(file)) for name in names if (file := slapd.module(name))]
    text = "".join(
        [
            _HEADER,
            conf_lines([*includes, *modules]),
            f"\n{as_slapd_conf()}",
            conf_lines([*_server_directives(admin, len(following)), *_tls_directives(settings)]),
            *map(conf_section, databases),
        ]
    )
    urls = _urls(settings)
    digest = hashlib.sha256(repr((text, urls, slapd.program.stat().st_mtime)).encode())
    for file in _certificate_files(settings):
        digest.update(file.read_bytes())
    return PrivateConfig(text, urls, databases, following, digest.hexdigest())


def _data_databases(settings: DirectorySettings, admin: str, *, with_glue: bool) -> list[Database]:
    databases = [
        data_database(settings, suffix, suffix[2:], admin, with_glue=with_glue)
        for suffix in ([GRID, GLUE] if with_glue else [GRID])
    ]
    return list(map(as_index, databases)) if settings.replicate else databases


def _server_directives(admin: str, follower_count: int) -> list[Directive]:
    owner_or_root = rf"^gidNumber=[0-9]+\+uidNumber=({os.geteuid()}|0),cn=peercred,cn=external,"
    return [
        ("pidfile", PID_NAME),
        ("loglevel", "0"),
        ("authz-regexp", f"{quoted(owner_or_root + 'cn=auth$')} {quoted(admin)}"),
        # Grid clients still speak version 2.
        ("allow", "bind_v2"),
        # A site that is slow to answer holds a thread; readers must still find one.
        ("threads", str(min(16 + follower_count, _MAX_THREADS))),
        ("sizelimit", "unlimited"),
        ("sortvals", SORTED_ATTRIBUTES),
        ("sockbuf_max_incoming_auth", str(256 * 1024 * 1024)),
        ("idletimeout", "3600"),
        ("writetimeout", "300"),
        # Databases' suffixes would tell the readers' names.
        ("access", 'to dn.base="" attrs=namingContexts val.children="o=gisfarm" by * none'),
        ("access", 'to dn.base="" by * read'),
        ("access", 'to dn.base="cn=Subschema" by * read'),
    ]


def _tls_directives(settings: DirectorySettings) -> list[Directive]:
    tls = settings.tls
    for reader in settings.readers:
        if reader.subject and not (tls and tls.ca_file):
            raise ConfigError(
                f"the reader {reader.name} has a certificate that nothing can verify",
                remedy="set directory.tls, with ca_file",
            )
    if not tls:
        return []
    directives = [
        ("TLSCertificateFile", quoted(tls.cert_file)),
        ("TLSCertificateKeyFile", quoted(tls.key_file)),
    ]
    if tls.ca_file:
        directives += [("TLSCACertificateFile", quoted(tls.ca_file)), ("TLSVerifyClient", "try")]
    return directives


def _certificate_files(settings: DirectorySettings) -> list[Path]:
    """Every file that TLS needs, once it is known to be sound."""
    users: list[ReplicaSettings | TlsSettings] = [
        *settings.replicate,
        *([settings.tls] if settings.tls else []),
    ]
    groups = dict.fromkeys((one.ca_file, one.cert_file, one.key_file) for one in users)
    for group in filter(any, groups):
        tls_context(*group)
    return [file for group in groups for file in group if file]


def _urls(settings: DirectorySettings) -> list[str]:
    hosts = [f"[{host}]" if ":" in host else host for host in dict.fromkeys(settings.listen)]
    urls = [f"ldap://{host}:{settings.port}" for host in hosts]
    if settings.tls and settings.tls.port:
        urls += [f"ldaps://{host}:{settings.tls.port}" for host in hosts]
    return urls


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
