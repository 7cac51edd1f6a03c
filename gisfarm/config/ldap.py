"""Settings of the LDAP server that is written and read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from gisfarm.config.values import PositiveDuration, setting


@dataclass(frozen=True)
class LdapSettings:
    url: Optional[str] = setting(
        None,
        "An ldap://, ldaps:// or ldapi:// URL. By default the private directory.",
        example="ldaps://ldap.example.org",
    )
    bind_dn: Optional[str] = setting(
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
        None, "The client certificate's key.", example="/etc/gisfarm/client.key"
    )
    timeout: PositiveDuration = setting(30, "How long to wait for one answer of the server.")
    verify_every: PositiveDuration = setting(
        3600, "How often publish reads everything back and repairs it, as --verify does."
    )
