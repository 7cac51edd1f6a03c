"""Failures that a user can act on. The command line prints them without a traceback."""

from __future__ import annotations

from typing import Literal, NamedTuple, Optional

EXIT_OK = 0
EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_UNHEALTHY = 3


class GisfarmError(Exception):
    """A failure with a cause fit to print, and a remedy where one is known."""

    exit_code = EXIT_FAILED

    def __init__(self, message: str, *, remedy: str | None = None) -> None:
        super().__init__(message)
        self.remedy = remedy


class UsageError(GisfarmError):
    """The arguments make no sense together."""

    exit_code = EXIT_USAGE


class ConfigError(GisfarmError):
    """The configuration, or a template of the site's, is wrong."""

    exit_code = EXIT_USAGE


class InputError(GisfarmError):
    """A file that a user brought cannot be read."""


class StateError(GisfarmError):
    """The state folder cannot be read or written."""


class DirectoryError(GisfarmError):
    """An LDAP server cannot be reached, or refuses."""


class CollectionError(GisfarmError):
    """A batch system failed, hung or printed something unreadable.

    The message is published in farmHealthInfo, so it must not quote a job or a user. What the
    command printed goes into `detail`, which only the admin sees.
    """

    def __init__(self, message: str, *, detail: str = "", remedy: str | None = None) -> None:
        super().__init__(f"{message}: {detail}" if detail else message, remedy=remedy)
        self.public_message = message


class MissingExtraError(GisfarmError):
    """A command needs a library that is not part of the core."""

    def __init__(self, extra: str, module: str) -> None:
        super().__init__(
            f"this needs the '{extra}' extra, since {module} is not installed",
            remedy=f"in the gisfarm checkout, run: pip install '.[{extra}]'",
        )


class Finding(NamedTuple):
    """One line of `gisfarm doctor`."""

    level: Literal["ok", "warning", "critical"]
    message: str
    remedy: Optional[str] = None
