"""Servers: where a batch system has several that each keep their own jobs."""

from typing import NamedTuple, Optional

from gisfarm.model.jobs import Job

# How long the jobs of a silent server stand as they were last seen.
SILENCE_SECONDS = 86400


class Server(NamedTuple):
    name: str
    # What ends the ids of its jobs, from their first `@` on. One server's may be empty.
    id_suffix: str
    # When its jobs were listed. None for one that is silent, and whose jobs are missing.
    answered_at: Optional[int]

    def keeps(self, job: Job) -> bool:
        return "".join(job.local_id.partition("@")[1:]) == self.id_suffix
