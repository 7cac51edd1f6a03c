"""Certificates: loading them with clear errors, and verifying a server's."""

from __future__ import annotations

import ssl
from pathlib import Path

from ldap3 import Connection, Tls

from gisfarm.directory.target import Target
from gisfarm.errors import ConfigError
from gisfarm.textfiles import read_text

_MAX_PEM_BYTES = 16 * 1024 * 1024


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
