"""Who may read what. The publisher is each database's rootdn, so no rule grants writing."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence

from gisfarm.attributes import ATTRIBUTES, KINDS
from gisfarm.config.directory import ReaderSettings
from gisfarm.errors import ConfigError
from gisfarm.ldif import escape_dn_value
from gisfarm.slapd.directives import Database, Directive, quoted
from gisfarm.textfiles import read_secret

PERSONAL = tuple(one.name for one in ATTRIBUTES if one.privacy == "personal")
TESTABLE = tuple(one.name for one in ATTRIBUTES if one.privacy == "testable")
GLUE_PERSONAL = (
    "GlueCEJobLocalOwner",
    "GlueCEJobGlobalOwner",
    *(
        f"GLUE2ComputingActivity{name}"
        for name in (
            *("Owner", "LocalOwner", "IDFromEndpoint", "JobDescription", "SubmissionHost"),
            *("StdIn", "StdOut", "StdErr", "LogDir", "Error", "OtherMessages"),
        )
    ),
)

# Where a password was not sent in clear: TLS or the socket, whose strength is 71, or loopback.
_PRIVATE_CHANNELS = ("ssf=71", "peername.ip=127.0.0.0%255.0.0.0", "peername.ipv6=::1")


def local_user_dn(uid: int, gid: int) -> str:
    """Who slapd takes a user on its socket to be."""
    return f"gidNumber={gid}+uidNumber={uid},cn=peercred,cn=external,cn=auth"


def reader_dn(reader: ReaderSettings) -> str:
    return f"cn={reader.name},o=gisfarm"


def subject_dn(subject: str) -> str:
    """A certificate's subject as slapd sees it: /O=Grid/CN=host/ce becomes CN=host/ce,O=Grid."""
    if not subject.startswith("/"):
        return subject.replace('\\"', "\\22")
    parts = (part.partition("=") for part in re.split(r"/(?=[A-Za-z0-9.]+=)", subject)[:0:-1])
    return ",".join(f"{name}={escape_dn_value(value)}" for name, _, value in parts)


def access_rules(
    publisher: str, readers: Sequence[ReaderSettings], *, with_glue: bool
) -> list[Directive]:
    trusted = "".join(f"\n  by {who} read" for who in _trusted(publisher, readers))
    rules = [f"to *{trusted}\n  by * break", *guarding_rules(with_glue=with_glue), "to * by * read"]
    return [("access", rule) for rule in rules]


def guarding_rules(*, with_glue: bool) -> list[str]:
    """What is kept from everyone but the trusted."""
    rules = [
        *(f"to filter=(objectClass={kind.name}) by * none" for kind in KINDS if kind.is_private),
        # `search` lets a filter test a value; the schema leaves it no test but equality.
        f"to attrs={','.join(TESTABLE)} by * search",
        f"to attrs={','.join(PERSONAL)},farmOpaqueValue,userPassword by * none",
    ]
    if with_glue:
        rules += [
            # GLUE requires an owner, and has this word for one that is withheld.
            "to attrs=GLUE2ComputingActivityOwner val=CONFIDENTIAL by * read",
            f"to attrs={','.join(GLUE_PERSONAL)} by * none",
            "to filter=(objectClass=GLUE2Activity) attrs=GLUE2EntityName by * none",
        ]
    return rules


def _trusted(publisher: str, readers: Sequence[ReaderSettings]) -> Iterator[str]:
    if publisher != (root := local_user_dn(0, 0)):
        yield f"dn.exact={quoted(root)}"
    for reader in readers:
        if reader.subject:
            yield f"dn.exact={quoted(subject_dn(reader.subject))} tls_ssf=128"
        if reader.password_file:
            for channel in _PRIVATE_CHANNELS:
                yield f"dn.exact={quoted(reader_dn(reader))} {channel}"


def _account(dn: str, password: str, salt: bytes, folder: str) -> Database:
    """A name to bind with: an empty database, so that no password lies in the published tree."""
    directives = (
        ("rootdn", dn),
        ("rootpw", hashed(password, salt)),
        ("readonly", "TRUE"),
        ("access", "to * by * none"),
    )
    return Database("ldif", dn, folder, directives)


def reader_accounts(readers: Sequence[ReaderSettings], salt: bytes, folder: str) -> list[Database]:
    return [
        _account(reader_dn(reader), read_secret(reader.password_file, ConfigError), salt, folder)
        for reader in readers
        if reader.password_file
    ]


def hashed(password: str, salt: bytes) -> str:
    """The strongest form that slapd knows with no module."""
    digest = hashlib.sha1(password.encode() + salt).digest()
    return "{SSHA}" + base64.b64encode(digest + salt).decode()
