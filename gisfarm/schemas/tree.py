"""The entries of one jobmanager in one schema."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gisfarm.ldif import Entry
from gisfarm.model import Job


@dataclass(frozen=True)
class Tree:
    """Job entries are rendered on demand, so that a run does no work for an unchanged job."""

    # Shared with other publishers, topmost first: made when absent, never changed or deleted.
    parents: tuple[Entry, ...]
    # The root, below which everything is this jobmanager's, then the rest, parents first.
    entries: tuple[Entry, ...]
    # Must depend on nothing but the job and what `job_recipe` stands for. None: no job entries.
    job_entry: Callable[[Job], Entry] | None = None
    # Any text that changes whenever `job_entry` would render the same job differently.
    job_recipe: str = ""

    @property
    def root(self) -> Entry:
        return self.entries[0]

    def job_entries(self, jobs: Iterable[Job]) -> Iterator[Entry]:
        return map(self.job_entry, jobs) if self.job_entry else iter(())
