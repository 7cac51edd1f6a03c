"""A server, the way into it, and what to say when that fails."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import urlsplit

from gisfarm.config.ldap import Credentials, is_private_channel
from gisfarm.errors import ConfigError, DirectoryError
from gisfarm.frozen import frozen
from gisfarm.textfiles import read_secret

NO_SUCH_OBJECT = 32

_LIMITS_REMEDY = "lift the server's limits, as 'gisfarm directory config' shows"
_BIND_REMEDY = "check bind_dn and password_file, or cert_file, against the server's settings"
_REFUSALS = {
    3: ("stopped at its time limit, so the answer is incomplete", _LIMITS_REMEDY),
    4: ("stopped at its size limit, so the answer is incomplete", _LIMITS_REMEDY),
    7: ("does not offer this way to bind", _BIND_REMEDY),
    10: ("refers to another server", "name that server instead"),
    11: ("stopped at a limit of its own, so the answer is incomplete", _LIMITS_REMEDY),
    13: ("demands TLS", "use an ldaps:// URL, or set start_tls: true"),
    34: ("does not know the schema", "load the one that 'gisfarm directory config' prints"),
    48: ("refuses this way to bind", _BIND_REMEDY),
    49: ("refuses the credentials", _BIND_REMEDY),
    50: ("denies access", _BIND_REMEDY),
}


@frozen
class Target:
    """A server and a way in. The URL is in the form that `parse_url` gives."""

    url: str
    bind_dn: str | None = None
    password_file: Path | None = None
    start_tls: bool = False
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    timeout_seconds: int = 30
    # The private directory's socket, as its admin. The URL may change when slapd restarts.
    is_private: bool = False

    def __post_init__(self) -> None:
        if self.password_file and not is_private_channel(self.url, self.start_tls):
            raise ConfigError(
                f"{self.url}: the password would cross the network in clear",
                remedy="use an ldaps:// URL, or set start_tls: true",
            )
        if self.cert_file and self.url.startswith("ldap://") and not self.start_tls:
            raise ConfigError(
                f"{self.url}: a client certificate needs TLS",
                remedy="use an ldaps:// URL, or set start_tls: true",
            )

    @property
    def label(self) -> str:
        return "the private directory" if self.is_private else self.url

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def uses_tls(self) -> bool:
        return self.start_tls or self.url.startswith("ldaps://")

    @property
    def binds_externally(self) -> bool:
        """Whether the socket or the certificate says who we are (SASL EXTERNAL)."""
        return not self.bind_dn and bool(self.cert_file or self.url.startswith("ldapi://"))

    @property
    def is_anonymous(self) -> bool:
        return not self.bind_dn and not self.binds_externally

    def password(self) -> str | None:
        return read_secret(self.password_file, ConfigError) if self.password_file else None


def target_at(url: str, credentials: Credentials, timeout_seconds: int) -> Target:
    return Target(
        url,
        bind_dn=credentials.bind_dn,
        password_file=credentials.password_file,
        start_tls=credentials.start_tls and url.startswith("ldap://"),
        ca_file=credentials.ca_file,
        cert_file=credentials.cert_file,
        key_file=credentials.key_file,
        timeout_seconds=timeout_seconds,
    )


def refusal(target: Target, code: int, detail: str | None = None) -> DirectoryError:
    """The error for an LDAP result code."""
    cause, remedy = _REFUSALS.get(code, ("refuses", "look in the server's log"))
    detail = f": {_one_line(detail)}" if detail else ""
    return DirectoryError(f"{target.label} {cause} (LDAP error {code}{detail})", remedy=remedy)


def referred(target: Target, url: str) -> DirectoryError:
    """The error for a part of the tree that another server holds. Credentials must not go there."""
    return DirectoryError(
        f"{target.label} refers to {_one_line(url)} for some entries, so its answer is incomplete",
        remedy="name the server that holds the entries, or gather them in an index",
    )


def unreachable(target: Target, detail: str) -> DirectoryError:
    """The error for a connection that could not be made, or broke."""
    if certificate := re.search(r"certificate verify failed: (.*?)\.? \(_ssl", detail):
        return DirectoryError(
            f"{target.label}: its certificate is refused: {_one_line(certificate[1])}",
            remedy="check ca_file, the host name in the URL, and the certificate's dates",
        )
    if "timed out" in detail:
        return DirectoryError(
            f"{target.label} gave no answer within {target.timeout_seconds} s",
            remedy="check the server and the network, or raise ldap.timeout",
        )
    if "startTLS failed" in detail:
        return DirectoryError(
            f"{target.label} does not offer StartTLS", remedy="give the server a certificate"
        )
    cause = re.search(r"\[(?:Errno -?\d+|SSL[^]]*)\] ([^'\"(]+)", detail)
    return DirectoryError(
        f"{target.label} cannot be reached: {_one_line(cause[1] if cause else detail)}",
        remedy="run 'gisfarm directory start'"
        if target.is_private
        else "check the URL's scheme, host and port, and that the server runs",
    )


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text[:300]).split())
