"""A connection by ldap3, and the certificates that it needs."""

from __future__ import annotations

import contextlib
import ssl
from collections.abc import Iterator
from pathlib import Path

import ldap3
from ldap3 import Connection, Tls
from ldap3.core.exceptions import LDAPException

from gisfarm.directory.target import Target, refusal, unreachable
from gisfarm.errors import ConfigError
from gisfarm.textfiles import read_text

_MAX_PEM_BYTES = 16 * 1024 * 1024


@contextlib.contextmanager
def connect(target: Target) -> Iterator[Connection]:
    """A bound connection. A broken one raises DirectoryError.

    An operation that the server refuses does not raise: check `connection.result`.
    """
    connection = _unopened(target)
    try:
        connection.open(read_server_info=False)
        if target.start_tls and not connection.start_tls(read_server_info=False):
            raise unreachable(target, "startTLS failed")
        if not target.is_anonymous and not connection.bind(read_server_info=False):
            raise refusal(target, connection.result["result"], connection.result["message"])
        yield connection
    except LDAPException as error:
        raise unreachable(target, str(connection.last_error or error)) from None
    finally:
        with contextlib.suppress(LDAPException, OSError):
            connection.unbind()
        if connection.socket:
            connection.socket.close()


def _unopened(target: Target) -> Connection:
    server = ldap3.Server(
        target.url,
        get_info=ldap3.NONE,
        tls=VerifyingTls(target) if target.uses_tls else None,
        connect_timeout=target.timeout_seconds,
    )
    password = target.password()
    return ldap3.Connection(
        server,
        user=target.bind_dn,
        # As bytes, or ldap3 would normalise the password and the tools would not.
        password=password.encode() if password else None,  # type: ignore[arg-type]
        authentication=ldap3.SASL if target.binds_externally else None,
        sasl_mechanism=ldap3.EXTERNAL if target.binds_externally else None,
        sasl_credentials="" if target.binds_externally else None,
        auto_referrals=False,
        auto_range=False,
        auto_escape=False,
        check_names=False,
        return_empty_attributes=False,
        receive_timeout=target.timeout_seconds,
    )


class VerifyingTls(Tls):
    """ldap3 checks host names by an outdated copy of Python's code; this leaves it to OpenSSL."""

    def __init__(self, target: Target) -> None:
        super().__init__(validate=ssl.CERT_REQUIRED)
        self._host = target.host
        self._context = tls_context(target.ca_file, target.cert_file, target.key_file)

    def wrap_socket(self, connection: Connection, do_handshake: bool = False) -> None:
        connection.socket = self._context.wrap_socket(connection.socket, server_hostname=self._host)


def tls_context(
    ca_file: Path | None, cert_file: Path | None, key_file: Path | None
) -> ssl.SSLContext:
    """A client's context. Raises ConfigError if a file is not what it should be."""
    for file in filter(None, (ca_file, cert_file, key_file)):
        if "-----BEGIN" not in read_text(file, _MAX_PEM_BYTES, ConfigError):
            raise ConfigError(f"{file}: not a PEM file")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
        else:
            context.load_default_certs()
    except OSError:
        raise ConfigError(f"{ca_file}: holds no certificate that can be read") from None
    try:
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password="")
    except OSError:
        raise ConfigError(
            f"{cert_file} and {key_file or 'the key in it'}: not a certificate and its key",
            remedy="give a matching pair in PEM, with no pass phrase on the key",
        ) from None
    return context
