"""The private directory's slapd.conf. Its paths are relative to the folder that slapd runs in."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from gisfarm.config.directory import DirectorySettings, ReplicaSettings, TlsSettings
from gisfarm.directory.access import local_user_dn, reader_accounts
from gisfarm.directory.databases import GLUE, GRID, MODULES, SORTED_ATTRIBUTES, data_database
from gisfarm.directory.directives import Database, Directive, conf_lines, conf_section, quoted
from gisfarm.directory.installation import Slapd, find_glue_schemas
from gisfarm.directory.instance import PID_NAME
from gisfarm.directory.replication import Follower, as_index, followers
from gisfarm.directory.tls import tls_context
from gisfarm.errors import ConfigError
from gisfarm.schemas.farm_schema import as_slapd_conf

# LMDB has room for 126 readers.
_MAX_THREADS = 120
_HEADER = "# Written by 'gisfarm directory start', which overwrites any change.\n\n"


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
