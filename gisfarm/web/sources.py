"""What the pages are made from."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

from gisfarm.config import Settings
from gisfarm.directory.reader import Reader
from gisfarm.errors import DirectoryError
from gisfarm.monitor.receiver import Receiver
from gisfarm.web.catalog import JobCatalog

# A directory that hangs must be told of before Prometheus gives up, which it does after 10 s.
_MAX_SILENCE_SECONDS = 8


class Sources:
    """Shared by all requests. A URL that is wrong in itself fails here, not on every page."""

    def __init__(self, settings: Settings, urls: Sequence[str] = ()) -> None:
        timeout = min(settings.ldap.timeout, _MAX_SILENCE_SECONDS)
        ldap = dataclasses.replace(settings.ldap, timeout=timeout)
        self.settings = dataclasses.replace(settings, ldap=ldap)
        self.shows_personal_data = settings.personal_data and settings.web.personal_data
        self.catalog = JobCatalog(self.reader, self.shows_personal_data)
        # None where `monitor.receive` is false.
        self.receiver: Receiver | None = None
        self._urls = urls
        with contextlib.suppress(DirectoryError):
            self.reader()

    def reader(self) -> Reader:
        """A new one each time, as the private directory may have been restarted."""
        return Reader.of(self.settings, self._urls)
