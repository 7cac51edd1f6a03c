"""Settings of the LDAP server that is written and read."""

import re
from pathlib import Path
from typing import Annotated, Optional
from urllib.parse import quote, unquote

from gisfarm.config.values import Kind, PositiveDuration, Timeout, parse_name, parse_port, setting
from gisfarm.frozen import frozen

_STANDARD_PORTS = {"ldap": "389", "ldaps": "636"}
_NETWORK_URL = re.compile(r"(ldaps?)://([a-z0-9_.-]{1,253}|\[[0-9a-f:.]+\])(?::(\d+))?/?")


def parse_url(text: str) -> str:
    """An LDAP URL in one spelling, with its port, so that equal servers compare equal."""
    text = text.strip()
    if text.lower().startswith("ldapi://"):
        path = unquote(text[len("ldapi://") :]).rstrip("/")
        if not path.startswith("/") or not path.isprintable():
            raise ValueError("expected the socket's path, as in ldapi://%2Frun%2Fslapd%2Fldapi")
        return f"ldapi://{quote(path, safe='')}"
    if not (url := _NETWORK_URL.fullmatch(text.lower())):
        raise ValueError("expected ldap://HOST:PORT, ldaps://HOST:PORT or ldapi://SOCKET")
    return f"{url[1]}://{url[2]}:{parse_port(url[3] or _STANDARD_PORTS[url[1]])}"


def parse_dn(text: str) -> str:
    if not re.match(r"[A-Za-z0-9.-]+ *=.", dn := parse_name(text)):
        raise ValueError("expected a distinguished name such as cn=publisher,o=grid")
    return dn


def is_loopback(host: str) -> bool:
    return bool(re.fullmatch(r"localhost|::1|127(\.\d{1,3}){3}", host.strip("[]")))


def is_private_channel(url: str, start_tls: bool) -> bool:
    """Whether what is sent to a URL from `parse_url` is encrypted or stays on this machine."""
    scheme, _, address = url.partition("://")
    return scheme != "ldap" or start_tls or is_loopback(address.rpartition(":")[0])


Url = Annotated[str, Kind("URL", parse_url)]
Dn = Annotated[str, Kind("DN", parse_dn)]


@frozen
class Credentials:
    """Who to be at a server, and how to know that it is the right one."""

    bind_dn: Optional[Dn] = setting(
        None, "Who to bind as, with password_file.", example="cn=publisher,o=grid"
    )
    password_file: Optional[Path] = setting(
        None, "A file whose first line is the password.", example="/etc/gisfarm/ldap.password"
    )
    start_tls: bool = setting(False, "Use StartTLS on an ldap:// URL.")
    ca_file: Optional[Path] = setting(
        None,
        "The authorities to verify the server with. By default the system's.",
        example="/etc/gisfarm/ca.pem",
    )
    cert_file: Optional[Path] = setting(
        None, "A client certificate to bind with.", example="/etc/gisfarm/client.pem"
    )
    key_file: Optional[Path] = setting(
        None,
        "The client certificate's key, if cert_file does not hold it.",
        example="/etc/gisfarm/client.key",
    )

    def __post_init__(self) -> None:
        if bool(self.bind_dn) != bool(self.password_file):
            raise ValueError("'bind_dn' and 'password_file' go together")
        if self.key_file and not self.cert_file:
            raise ValueError("'key_file' needs a 'cert_file'")


@frozen
class _ServerAddress:
    url: Optional[Url] = setting(
        None,
        "An ldap://, ldaps:// or ldapi:// URL. By default the private directory.",
        example="ldaps://ldap.example.org",
    )


@frozen
class LdapSettings(Credentials, _ServerAddress):
    timeout: Timeout = setting(30, "How long to wait for one answer of the server.")
    verify_every: PositiveDuration = setting(
        3600, "How often publish reads everything back and repairs it, as --verify does."
    )
