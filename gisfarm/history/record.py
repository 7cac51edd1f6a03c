"""What the history knows of one finished job."""

from typing import Literal, NamedTuple, Optional, get_args

from gisfarm.model import Outcome
from gisfarm.model.lifecycle import RunId

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

# The most trusted first. `batch` is what the batch system told `publish` of a finished job, and
# `vanished` what `publish` last saw of a job whose end was never reported.
Source = Literal["accounting", "batch", "clustercockpit", "events", "vanished", "ccjl", "swf"]
SOURCES: tuple[Source, ...] = get_args(Source)


class JobRecord(NamedTuple):
    """What one source states about a job or, when read from the history, all of them merged.

    The fields are the columns of the stored format: a new one goes last, with a migration. The
    CCJL reader lists them by position.
    """

    cluster: str
    local_id: str
    source: Source
    submit_time: Optional[int] = None
    start_time: Optional[int] = None
    # From the source `vanished`, this is when the job was found gone.
    end_time: Optional[int] = None
    outcome: Outcome = "unknown"
    queue: Optional[str] = None
    user: Optional[str] = None
    group: Optional[str] = None
    project: Optional[str] = None
    name: Optional[str] = None
    cpus: Optional[int] = None
    gpus: Optional[int] = None
    # Only where the source counts the nodes without naming them.
    nodes: Optional[int] = None
    wall_seconds: Optional[int] = None
    time_limit_seconds: Optional[int] = None
    cpu_seconds: Optional[int] = None
    requested_memory_mb: Optional[int] = None
    used_memory_mb: Optional[int] = None
    exit_code: Optional[int] = None
    # When no hold, dependency or start date kept the job back any more.
    eligible_time: Optional[int] = None
    # Each host once.
    hosts: tuple[str, ...] = ()
    # Pairs of a host and the numbers of the processors that the job had there.
    hardware_threads: tuple[tuple[str, tuple[int, ...]], ...] = ()
    grid_job_id: Optional[str] = None
    grid_user: Optional[str] = None
    vo: Optional[str] = None
    # Only where the source names it: see `job_type`.
    stated_type: Optional[str] = None
    # The job's environment as a JSON object, where the site asks to keep it.
    environment: Optional[str] = None
    # The imported line and document, so that an export loses nothing that has no field here.
    ccjl: Optional[str] = None
    clustercockpit: Optional[str] = None
    fqan: Optional[str] = None

    @property
    def is_grid_job(self) -> bool:
        """Whether it came through a gateway. A local job may have a VO too."""
        return bool(self.grid_job_id or self.grid_user)

    @property
    def run_id(self) -> RunId:
        return RunId(self.cluster, self.local_id, self.submit_time, self.start_time)

    @property
    def wait_seconds(self) -> Optional[int]:
        if self.submit_time is None or self.start_time is None:
            return None
        return max(0, self.start_time - self.submit_time)

    @property
    def run_seconds(self) -> Optional[int]:
        """The wall clock as the batch system counted it, else from start to end."""
        if self.wall_seconds is not None or self.start_time is None or self.end_time is None:
            return self.wall_seconds
        return max(0, self.end_time - self.start_time)

    @property
    def core_seconds(self) -> Optional[int]:
        seconds = self.run_seconds
        return None if seconds is None or self.cpus is None else seconds * self.cpus

    @property
    def node_count(self) -> Optional[int]:
        return len(self.hosts) or self.nodes

    @property
    def job_type(self) -> Optional[str]:
        """`serial` on one CPU, `threaded` on several of one node, `mpi` on several nodes."""
        if self.stated_type or not self.cpus:
            return self.stated_type
        if self.cpus == 1:
            return "serial"
        if not self.node_count:
            return "parallel"
        return "threaded" if self.node_count == 1 else "mpi"

    @property
    def latest_time(self) -> int:
        """When the job ended, or else the last that is known of it. The history sorts by this."""
        return self.end_time or self.start_time or self.submit_time or 0
