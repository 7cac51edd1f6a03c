"""Which server a command talks to, and as whom."""

from __future__ import annotations

from collections.abc import Sequence

from gisfarm.config.ldap import Credentials, parse_url
from gisfarm.config.settings import SYSTEM_FILE, Settings
from gisfarm.directory.instance import Instance
from gisfarm.directory.target import Target, target_at
from gisfarm.errors import ConfigError, DirectoryError, UsageError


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
