"""Puts what a server or a client library said into words that an admin can act on."""

from __future__ import annotations

import re

from gisfarm.directory.target import Target
from gisfarm.errors import DirectoryError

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


def refusal(target: Target, code: int, detail: str | None = None) -> DirectoryError:
    """The error for an LDAP result code."""
    cause, remedy = _REFUSALS.get(code, ("refuses", "look in the server's log"))
    detail = f": {_one_line(detail)}" if detail else ""
    return DirectoryError(f"{target.label} {cause} (LDAP error {code}{detail})", remedy=remedy)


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
