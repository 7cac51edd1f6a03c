"""What the pages are made from."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from gisfarm.config import Settings
from gisfarm.directory.reader import Reader
from gisfarm.errors import DirectoryError
from gisfarm.monitor.receiver import Receiver
from gisfarm.web.catalog import JobCatalog


class Sources:
    """Shared by all requests. A URL that is wrong in itself fails here, not on every page."""

    def __init__(self, settings: Settings, urls: Sequence[str] = ()) -> None:
        self.settings = settings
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
