"""Which cluster an imported job belongs to, and in which zone its log tells the time."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import tzinfo
from pathlib import Path

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.config.settings import Settings
from gisfarm.errors import InputError
from gisfarm.model.windows import time_zone


class Origin:
    """Defaults are chosen so that the site's own logs meet what `publish` has recorded."""

    def __init__(
        self,
        settings: Settings,
        published: Mapping[str, str],
        cluster: str | None = None,
        zone: tzinfo | None = None,
    ) -> None:
        self.settings = settings
        self._published = published
        self._cluster = cluster
        self._zone = zone

    def named(self, name: str) -> str:
        """The cluster of a format that names it just as the history does."""
        return self._cluster or name

    def cluster_of_trace(self, path: Path) -> str:
        """A trace numbers its jobs from 1, so it is a cluster of its own."""
        return self.named(path.name.partition(".swf")[0] or path.name)

    def cluster_of_log(self, path: Path, lrms_type: str | None, own_name: str | None) -> str:
        """The cluster of a batch system's log, which may hold that system's own name for it."""
        if self._cluster or (own_name and own_name in self._published):
            return self.named(own_name or "")
        renamed = {one.cluster for one in self._jobmanagers(lrms_type) if one.cluster}
        if own_name and not renamed:
            return own_name
        seen = {name for name, kind in self._published.items() if lrms_type in (None, kind)}
        candidates = (
            renamed if len(self._jobmanagers(lrms_type)) == 1 and renamed else renamed | seen
        )
        if len(candidates) > 1:
            raise InputError(
                f"{path}: its jobs could be of {' or '.join(sorted(candidates))}; "
                "say which with --cluster"
            )
        return next(iter(candidates), self.settings.host_name)

    def zone(self, lrms_type: str) -> tzinfo | None:
        """None is this machine's zone."""
        zones = {one.timezone for one in self._jobmanagers(lrms_type)}
        configured = zones.pop() if len(zones) == 1 else None
        return self._zone or (time_zone(configured) if configured else None)

    def _jobmanagers(self, lrms_type: str | None) -> list[JobManagerSettings]:
        return [
            one
            for one in self.settings.jobmanagers
            if not lrms_type or (one.provider or lrms_type).lower() == lrms_type
        ]
