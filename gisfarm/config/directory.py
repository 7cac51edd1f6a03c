"""Settings of the private directory."""

import re
from pathlib import Path
from typing import Annotated, Literal, Optional

from gisfarm.config.ldap import Credentials, Url, is_loopback, parse_dn
from gisfarm.config.values import REQUIRED, Kind, Megabytes, Name, Port, parse_name, setting
from gisfarm.frozen import frozen


def parse_address(text: str) -> str:
    address = text.strip().strip("[]").lower()
    if not re.fullmatch(r"[a-z0-9_.-]{1,253}|[0-9a-f.]*:[0-9a-f.]*:[0-9a-f:.]*", address):
        raise ValueError("expected an address with no port, such as 127.0.0.1, 0.0.0.0 or ::")
    return address


def parse_reader_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text.strip()):
        raise ValueError("expected letters, digits, '.', '_' and '-'")
    return text.strip()


def parse_subject(text: str) -> str:
    return parse_name(text) if re.match(r"\s*/\w+=", text) else parse_dn(text)


Address = Annotated[str, Kind("address", parse_address, is_word=True)]
ReaderName = Annotated[str, Kind("name", parse_reader_name)]
Subject = Annotated[str, Kind("subject", parse_subject)]


@frozen
class TlsSettings:
    cert_file: Path = setting(
        REQUIRED, "The server's certificate, in PEM.", example="/etc/gisfarm/hostcert.pem"
    )
    key_file: Path = setting(
        REQUIRED, "Its key, with no pass phrase.", example="/etc/gisfarm/hostkey.pem"
    )
    ca_file: Optional[Path] = setting(
        None, "The authorities that vouch for readers' certificates.", example="/etc/gisfarm/ca.pem"
    )
    port: Optional[Port] = setting(
        None, "A port for ldaps://. StartTLS works on the plain port anyway.", example="2171"
    )


@frozen
class ReaderSettings:
    name: ReaderName = setting(
        REQUIRED, "With a password, the reader binds as cn=NAME,o=gisfarm.", example="broker"
    )
    password_file: Optional[Path] = setting(
        None,
        "A file whose first line is the reader's password.",
        example="/etc/gisfarm/broker.password",
    )
    subject: Optional[Subject] = setting(
        None,
        "The subject of the reader's client certificate, with slashes or as in RFC 4514.",
        example="/DC=org/DC=example/CN=broker.example.org",
    )

    def __post_init__(self) -> None:
        if not self.password_file and not self.subject:
            raise ValueError(f"{self.name} needs a 'password_file' or a 'subject'")


@frozen
class _SiteAddress:
    site: Name = setting(REQUIRED, "The name that the site publishes under.", example="INFN-BARI")
    url: Url = setting(REQUIRED, "The site's directory.", example="ldaps://ce.example.org:2171")


@frozen
class ReplicaSettings(Credentials, _SiteAddress):
    jobs: bool = setting(False, "Follow the site's jobs too.")
    glue: tuple[Literal["glue2", "glue1"], ...] = setting(
        (), "The site's GLUE trees to follow too.", example="[glue2]"
    )


@frozen
class DirectorySettings:
    port: Port = setting(2170, "The port for ldap://.")
    listen: tuple[Address, ...] = setting(
        ("127.0.0.1",), "The addresses to listen on. 0.0.0.0 and :: open it to the network."
    )
    max_size: Megabytes = setting(
        16384, "The most that one database may grow to. It takes only the room that it needs."
    )
    tls: Optional[TlsSettings] = setting(None, "The certificate to offer TLS with.")
    readers: tuple[ReaderSettings, ...] = setting((), "Who may read personal attributes.")
    replicate: tuple[ReplicaSettings, ...] = setting((), "Sites to follow, as an index.")

    def __post_init__(self) -> None:
        if not self.listen:
            raise ValueError("'listen' needs an address")
        if self.max_size < 1:
            raise ValueError("'max_size' must be 1MB or more")
        if self.tls and self.tls.port == self.port:
            raise ValueError("'tls.port' must differ from 'port'")
        _refuse_repeats("readers", [reader.name.lower() for reader in self.readers])
        _refuse_repeats("sites to replicate", [replica.site for replica in self.replicate])

    @property
    def is_open_to_network(self) -> bool:
        return not all(map(is_loopback, self.listen))


def _refuse_repeats(what: str, names: list[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two {what} are called {repeated[0]}")
