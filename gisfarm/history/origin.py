"""Which cluster an imported job belongs to, and in which zone its log tells the time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.config.settings import Settings
from gisfarm.errors import InputError
from gisfarm.model.windows import time_zone


@dataclass(frozen=True)
class Origin:
    """Defaults are chosen so that the site's own logs meet what `publish` records."""

    settings: Settings
    # The type of batch system of each cluster that has been published.
    published: Mapping[str, str]
    # What the batch system of a type calls its cluster, if one answers here.
    ask_cluster_name: Callable[[str], str | None]
    # Told what was assumed, where a wrong guess would go unnoticed.
    note: Callable[[str], None]
    chosen_cluster: str | None = None
    chosen_zone: tzinfo | None = None

    def named(self, name: str) -> str:
        """The cluster of a format that names it just as the history does."""
        return self.chosen_cluster or name

    def cluster_of_trace(self, path: Path) -> str:
        """A trace numbers its jobs from 1, so it is a cluster of its own."""
        return self.named(path.name.partition(".swf")[0] or path.name)

    def cluster_of_log(self, path: Path, lrms_type: str | None, own_name: str | None) -> str:
        """The cluster of a batch system's log, which may hold that system's own name for it."""
        if self.chosen_cluster:
            return self.chosen_cluster
        jobmanagers = self._jobmanagers(lrms_type)
        if len(jobmanagers) == 1 and jobmanagers[0].cluster:
            return jobmanagers[0].cluster
        renamed = {one.cluster for one in jobmanagers if one.cluster}
        published = {name for name, kind in self.published.items() if lrms_type in (None, kind)}
        if own_name and (own_name in published or not renamed):
            return own_name
        candidates = sorted(renamed | published)
        if len(candidates) > 1:
            raise InputError(
                f"{path}: its jobs could be of {' or '.join(candidates)}; say which with --cluster"
            )
        if candidates:
            return candidates[0]
        return (lrms_type and self.ask_cluster_name(lrms_type)) or self.settings.host_name

    def zone(self, lrms_type: str) -> tzinfo | None:
        """None is this machine's zone."""
        zones = {one.timezone for one in self._jobmanagers(lrms_type)}
        configured = zones.pop() if len(zones) == 1 else None
        return self.chosen_zone or (time_zone(configured) if configured else None)

    def _jobmanagers(self, lrms_type: str | None) -> list[JobManagerSettings]:
        return [
            one
            for one in self.settings.jobmanagers
            if not lrms_type or (one.provider or lrms_type).lower() == lrms_type
        ]
