"""Settings of the htcondor provider."""

from dataclasses import dataclass
from typing import Optional

from gisfarm.config.values import Word, setting


@dataclass(frozen=True)
class PoolQueue:
    jobs: Optional[str] = setting(
        None,
        "A ClassAd constraint on jobs. A job is in the first queue whose constraint it meets, "
        "else in the one that its NordugridQueue names, else in `default`.",
        example="RequestGPUs > 0",
    )
    slots: Optional[str] = setting(
        None, "A ClassAd constraint on slots. By default all.", example="TotalGPUs > 0"
    )


@dataclass(frozen=True)
class HtcondorSettings:
    schedds: tuple[Word, ...] = setting(
        (),
        "The schedds to read, by their names in `condor_status -schedd`. By default all.",
        example="[ap1.example.org, ap2.example.org]",
    )
    queues: dict[str, PoolQueue] = setting(
        dict, "The queues to publish. By default `default`, and those that ARC's jobs name."
    )

    @property
    def job_constraints(self) -> dict[str, str]:
        return {name: queue.jobs for name, queue in self.queues.items() if queue.jobs}
