"""Which server a command talks to, as whom, and what to say when that fails."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from gisfarm.config.ldap import Credentials, is_private_channel, parse_url
from gisfarm.config.settings import SYSTEM_FILE, Settings
from gisfarm.directory.instance import Instance
from gisfarm.errors import ConfigError, DirectoryError, UsageError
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


def belongs_to_another_user(settings: Settings) -> bool:
    """Whether the directory's folder is closed to us, or another user runs it for the site."""
    instance = Instance(settings.state_path)
    if instance.is_closed():
        return True
    # Under the site's settings, each user has a state folder, but there is only one port.
    is_shared = settings.source == SYSTEM_FILE and not settings.ldap.url
    return is_shared and not instance.pid() and _port_has_farm_schema(settings)


def _port_has_farm_schema(settings: Settings) -> bool:
    """BDII has the same port by default."""
    import socket

    from gisfarm.directory.client import client_for
    from gisfarm.directory.subschema import read_subschema

    port, seconds = settings.directory.port, settings.ldap.timeout
    try:
        # This finds a closed port much sooner than a search does.
        socket.create_connection(("127.0.0.1", port), seconds).close()
        target = Target(f"ldap://127.0.0.1:{port}", timeout_seconds=seconds)
        return "farmqueue" in read_subschema(client_for(target))
    except (OSError, DirectoryError):
        return False


def private_target(settings: Settings) -> Target:
    instance = Instance(settings.state_path)
    if pid := instance.pid():
        return Target(
            instance.socket_url(pid), timeout_seconds=settings.ldap.timeout, is_private=True
        )
    if belongs_to_another_user(settings):
        raise DirectoryError(
            "the private directory belongs to another user",
            remedy="run gisfarm as that user, as with 'runuser -u gisfarm -- gisfarm ...'",
        )
    raise DirectoryError(
        f"the private directory in {instance.folder} is not running",
        remedy="run 'gisfarm directory start', or name a server with --ldap or ldap.url",
    )


def writing_target(settings: Settings, url: str | None = None) -> Target:
    """The server to publish to. The private directory is written through its socket alone."""
    url = _parsed(url) if url else settings.ldap.url
    instance = Instance(settings.state_path)
    if url is None or (instance.pid() and instance.listens_at(url)):
        launch = instance.last_launch()
        if instance.pid() and launch and settings.site_name in launch.sites:
            raise ConfigError(
                f"the private directory copies the site {settings.site_name} from "
                f"{launch.sites[settings.site_name]}, so nothing may be published under that name",
                remedy="give this farm another name with the 'site' setting",
            )
        return private_target(settings)
    return _named_target(settings, url)


def reading_targets(settings: Settings, urls: Sequence[str] = ()) -> list[Target]:
    """The servers to read, in the order to try them."""
    named = [_parsed(url) for url in urls] or ([settings.ldap.url] if settings.ldap.url else [])
    if named:
        return [_named_target(settings, url) for url in named]
    if belongs_to_another_user(settings):
        return [_named_target(settings, f"ldap://127.0.0.1:{settings.directory.port}")]
    return [private_target(settings)]


def _named_target(settings: Settings, url: str) -> Target:
    ldap = settings.ldap
    # One server's password must not go to another.
    credentials = ldap if ldap.url in (None, url) else Credentials(ca_file=ldap.ca_file)
    return target_at(url, credentials, ldap.timeout)


def _parsed(url: str) -> str:
    try:
        return parse_url(url)
    except ValueError as error:
        # What stands before an @ may be a password.
        raise UsageError(f"{url.rpartition('@')[2][:200]!r} is not an LDAP URL: {error}") from None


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
