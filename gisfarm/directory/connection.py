"""Connects to a directory, with ldap3 or with OpenLDAP's own tools."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gisfarm.directory.target import Target, reading_targets, refusal, unreachable, writing_target
from gisfarm.directory.tools import find_tool, tool_invocation, tool_output

if TYPE_CHECKING:
    from ldap3 import Connection

__all__ = [
    "Target",
    "connect",
    "find_tool",
    "reading_targets",
    "tool_invocation",
    "tool_output",
    "writing_target",
]


@contextlib.contextmanager
def connect(target: Target) -> Iterator[Connection]:
    """A bound connection. A broken one raises DirectoryError.

    An operation that the server refuses does not raise: check `connection.result`.
    """
    from ldap3.core.exceptions import LDAPException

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
    import ldap3

    from gisfarm.directory.tls import VerifyingTls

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
