"""The jobs that one `bjobs` printed."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

from gisfarm.model import FinishedJob, Job
from gisfarm.runner import Command

_NO_JOBS = re.compile(r"(?m)^No (?:unfinished )?job found")


@dataclass
class Listing:
    jobs: dict[str, Job] = field(default_factory=dict)
    finished: dict[str, FinishedJob] = field(default_factory=dict)
    # The ids of the records that could not be read; "?" where even the id could not.
    unreadable: list[str] = field(default_factory=list)
    # The text of records that can be read in more than one way, or that share an id.
    ambiguous: dict[str, str] = field(default_factory=dict)
    # How many more records than one have an id.
    repeats: Counter[str] = field(default_factory=Counter)
    # Whether some record has a part twice, as it has where its owner imitates LSF's lines.
    has_doubled_parts: bool = False

    def add(self, entry: Job | FinishedJob) -> None:
        if isinstance(entry, FinishedJob):
            self.finished[entry.job.local_id] = entry
        else:
            self.jobs[entry.local_id] = entry

    def remove(self, local_id: str) -> None:
        self.jobs.pop(local_id, None)
        self.finished.pop(local_id, None)
        self.ambiguous.pop(local_id, None)

    def __contains__(self, local_id: str) -> bool:
        return local_id in self.jobs or local_id in self.finished or local_id in self.ambiguous

    @property
    def slots(self) -> int:
        return sum(job.cpus or 1 for job in self.jobs.values())


def says_no_jobs(command: Command, stdout: str) -> bool:
    """Whether `bjobs` said that there is no job. Its exit code for that differs by site."""
    return bool(_NO_JOBS.match(stdout) or (not stdout.strip() and _NO_JOBS.search(command.stderr)))
