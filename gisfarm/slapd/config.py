"""slapd's settings: for the private directory, and for a site's own server."""

from __future__ import annotations

import hashlib
import os
import re
import resource
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gisfarm import __version__
from gisfarm.attributes import ATTRIBUTES
from gisfarm.config.directory import DirectorySettings, ReplicaSettings, TlsSettings
from gisfarm.config.settings import Settings
from gisfarm.directory.connection import tls_context
from gisfarm.directory.installation import GLUE_REMEDY, Slapd, find_glue_schemas, find_slapd
from gisfarm.directory.instance import PID_NAME
from gisfarm.directory.names import GLUE, GRID
from gisfarm.errors import ConfigError, DirectoryError, UsageError
from gisfarm.ldif import Entry, format_entry, parse_dn, parse_ldif
from gisfarm.schemas.farm_schema import as_config_ldif, as_slapd_conf
from gisfarm.slapd.access import (
    TESTABLE,
    access_rules,
    guarding_rules,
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
    config_change,
    config_records,
    quoted,
    schema_record,
)
from gisfarm.slapd.index import source_target
from gisfarm.textfiles import read_secret

MODULES = ("back_mdb", "syncprov")
# Kept sorted, a list of 50,000 subjects is searched by halves and checked for repeats quickly.
# `multival` would save no more time, and makes slapd 2.5.13 crash when one subject is removed.
SORTED_ATTRIBUTES = " ".join(TESTABLE)

_SEARCHABLE = {
    # For integers this also serves `>=`, by which schedulers pick a few queues out of many.
    GRID: [*(one.name for one in ATTRIBUTES if one.searchable), "farmFreeCPUs", "farmFreeGPUs"],
    GLUE: ["GLUE2ShareID", "GLUE2ResourceID"],
}
# A client that stops reading holds a thread until slapd gives up on it. So there may be many
# threads, which are made only when needed, and slapd gives up before gisfarm's commands do.
_THREADS = 1000
_WRITE_TIMEOUT_SECONDS = 15
# A site's other databases have room for 126 threads, unless they were told otherwise.
_SITE_THREADS = 120
# Address space: what slapd takes by itself, and for each thread's stacks and buffers.
_BASE_MEGABYTES = 128
_THREAD_MEGABYTES = 32
# Five times faster, but a power cut can damage the database. `directory start` then empties it; a
# site's own server has nothing that would, and its other databases would be down with ours.
_UNSYNCED = (("dbnosync", "TRUE"), ("checkpoint", "0 5"))
_STALL_NOTE = "# For the whole server: otherwise 16 clients that stop reading would block it.\n"
_HEADER = "# Written by 'gisfarm directory start', which overwrites any change.\n\n"


def data_database(
    settings: DirectorySettings, suffix: str, folder: str, publisher: str, *, with_glue: bool
) -> Database:
    # Not entryCSN and entryUUID, which would make each write a fifth larger. An index sends no
    # cookie, so syncprov does not search by them.
    searchable = ["objectClass", *_SEARCHABLE[suffix]]
    directives: list[Directive] = [
        ("rootdn", publisher),
        ("maxsize", str(settings.max_size * 1024 * 1024)),
        ("maxreaders", str(_THREADS + 24)),
        ("sizelimit", "unlimited"),
        ("timelimit", "unlimited"),
        ("index", f"{','.join(searchable)} eq"),
        *access_rules(publisher, settings.readers, with_glue=with_glue),
    ]
    return Database("mdb", suffix, folder, tuple(directives), has_syncprov=True)


class PrivateConfig(NamedTuple):
    text: str
    urls: list[str]
    databases: list[Database]
    # What had to be made smaller than the settings say, and why.
    restriction: str | None
    # Of all that slapd and the follower read only when they start, certificates included.
    digest: str


def private_config(settings: DirectorySettings, slapd: Slapd, salt: bytes) -> PrivateConfig:
    glue_schemas = find_glue_schemas()
    admin = local_user_dn(os.geteuid(), os.getegid())
    if not glue_schemas and any(replica.glue for replica in settings.replicate):
        raise ConfigError(
            "GLUE trees cannot be replicated without their schema", remedy=GLUE_REMEDY
        )
    suffixes = [GRID, GLUE] if glue_schemas else [GRID]
    max_size, threads, restriction = _room(settings.max_size, len(suffixes))
    sized = replace(settings, max_size=max_size)
    synced = (data_database(sized, s, s[2:], admin, with_glue=GLUE in suffixes) for s in suffixes)
    databases = [
        *(one._replace(directives=(*_UNSYNCED, *one.directives)) for one in synced),
        *reader_accounts(settings.readers, salt, "accounts"),
    ]
    includes = [("include", quoted(file)) for file in (slapd.core_schema, *glue_schemas)]
    modules = [("moduleload", quoted(file)) for name in MODULES if (file := slapd.module(name))]
    text = "".join(
        [
            _HEADER,
            conf_lines([*includes, *modules]),
            f"\n{as_slapd_conf()}",
            conf_lines([*_server_directives(admin, threads), *_tls_directives(settings)]),
            *map(conf_section, databases),
        ]
    )
    urls = _urls(settings)
    followed = [(one, source_target(one, 0).password()) for one in settings.replicate]
    programs = (slapd.program.stat().st_mtime, __version__)
    digest = hashlib.sha256(repr((text, urls, followed, programs)).encode())
    for file in _certificate_files(settings):
        digest.update(file.read_bytes())
    return PrivateConfig(text, urls, databases, restriction, digest.hexdigest())


def address_limit() -> str | None:
    """The limit on this process's address space, in words."""
    most = resource.getrlimit(resource.RLIMIT_AS)[0]
    if most == resource.RLIM_INFINITY:
        return None
    return f"the address space is limited to {most >> 20} MB (ulimit -v {most >> 10})"


def _room(max_size: int, databases: int) -> tuple[int, int, str | None]:
    """The megabytes for each database, the number of threads, and a word on any cut.

    slapd maps a database's greatest size at once, and aborts when it cannot get memory.
    """
    if not (limit := address_limit()):
        return max_size, _THREADS, None
    half = ((resource.getrlimit(resource.RLIMIT_AS)[0] >> 20) - _BASE_MEGABYTES) // 2
    size, threads = min(max_size, half // databases), min(_THREADS, half // _THREAD_MEGABYTES)
    if threads < 2:
        raise DirectoryError(f"slapd cannot run: {limit}", remedy="raise the limit")
    if (size, threads) == (max_size, _THREADS):
        return size, threads, None
    return size, threads, f"{limit}, so a database holds {size} MB and slapd has {threads} threads"


def _server_directives(admin: str, threads: int) -> list[Directive]:
    owner_or_root = rf"^gidNumber=[0-9]+\+uidNumber=({os.geteuid()}|0),cn=peercred,cn=external,"
    return [
        ("pidfile", PID_NAME),
        ("loglevel", "0"),
        ("authz-regexp", f"{quoted(owner_or_root + 'cn=auth$')} {quoted(admin)}"),
        # Grid clients still speak version 2.
        ("allow", "bind_v2"),
        ("threads", str(threads)),
        ("sizelimit", "unlimited"),
        ("sortvals", SORTED_ATTRIBUTES),
        ("sockbuf_max_incoming_auth", str(256 * 1024 * 1024)),
        ("idletimeout", "3600"),
        ("writetimeout", str(_WRITE_TIMEOUT_SECONDS)),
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
            _STALL_NOTE,
            conf_lines(
                [("threads", str(_SITE_THREADS)), ("writetimeout", str(_WRITE_TIMEOUT_SECONDS))]
            ),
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
            config_change(
                "olcDatabase={-1}frontend,cn=config", "add", "olcSortVals", [SORTED_ATTRIBUTES]
            ),
            _STALL_NOTE,
            config_change("cn=config", "replace", "olcThreads", [str(_SITE_THREADS)]),
            config_change("cn=config", "replace", "olcWriteTimeout", [str(_WRITE_TIMEOUT_SECONDS)]),
            *(config_records(one, position) for position, one in enumerate(parts.databases, 1)),
        ]
    )


def site_upgrade_ldif(current: str) -> str:
    """The changes that bring a cn=config, given as LDIF, to this release's schema and rules."""
    try:
        entries = list(parse_ldif(current))
        schema = next(one for one in entries if re.match(r"cn=(\{\d+\})?farm,cn=schema", one.dn))
    except (ValueError, StopIteration):
        raise UsageError(
            "standard input is not a cn=config that has the farm schema",
            remedy="pipe the output of 'slapcat -n0' in",
        ) from None
    held, wanted = schema.attributes, next(parse_ldif(as_config_ldif())).attributes
    oids = {definition.split()[1] for definition in held.get("olcAttributeTypes", ())}
    records = []
    if new := [one for one in wanted["olcAttributeTypes"] if one.split()[1] not in oids]:
        records.append(config_change(schema.dn, "add", "olcAttributeTypes", new))
    if _plain(held.get("olcObjectClasses", ())) != _plain(classes := wanted["olcObjectClasses"]):
        records.append(config_change(schema.dn, "replace", "olcObjectClasses", classes))
    for dn, attributes in entries:
        is_ours = {GRID, GLUE} & {*attributes.get("olcSuffix", ())}
        if is_ours and "TRUE" in attributes.get("olcDbNoSync", ()):
            records.append(config_change(dn, "replace", "olcDbNoSync", ["FALSE"]))
        if GRID in attributes.get("olcSuffix", ()):
            # The site's own rules stay. New ones go where the earlier release's stand.
            rules = _plain(attributes.get("olcAccess", ()))
            at = next((at for at, rule in enumerate(rules) if TESTABLE[0] in rule), 0)
            if new := [
                rule for rule in _plain(guarding_rules(with_glue=False)) if rule not in rules
            ]:
                placed = [f"{{{number}}}{rule}" for number, rule in enumerate(new, at)]
                records.append(config_change(dn, "add", "olcAccess", placed))
    return "".join(records)


def _plain(values: Iterable[str]) -> list[str]:
    """Values of cn=config without their numbers and extra blanks."""
    return [" ".join(re.sub(r"^\{\d+\}", "", value).split()) for value in values]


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
    folders = dict.fromkeys(database.folder for database in parts.databases)
    return f"# First make these folders, for slapd's user alone: {shlex.join(folders)}\n"
