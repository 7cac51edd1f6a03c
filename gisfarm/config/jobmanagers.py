"""Settings of one jobmanager and its queues."""

import shlex
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Optional, TypeVar

from gisfarm.config.providers import built_in, parse_provider
from gisfarm.config.site import BenchmarkSettings
from gisfarm.config.values import (
    Count,
    Duration,
    Kind,
    Megabytes,
    Name,
    Timeout,
    Word,
    Zone,
    setting,
)
from gisfarm.frozen import field, frozen
from gisfarm.model import Window

_Section = TypeVar("_Section")


def matches(pattern: str, queue_name: str) -> bool:
    return pattern == queue_name or fnmatchcase(queue_name, pattern)


def _checked_window(text: str) -> str:
    Window.parse(text, "UTC")
    return text


ProviderName = Annotated[str, Kind("name", parse_provider)]
WindowText = Annotated[str, Kind("window", _checked_window)]
CommandLine = Annotated[str, Kind("command line", lambda text: shlex.join(shlex.split(text)))]


@frozen
class QueueSettings:
    hide: Optional[bool] = setting(None, "Publish neither the queue nor its jobs.", example="true")
    status: Optional[Literal["production", "queueing", "draining", "closed"]] = setting(
        None, "Publish this status, whatever the batch system says.", example="closed"
    )
    contact: Optional[Name] = setting(
        None,
        "The queue's contact string. By default the jobmanager's and, for GRAM, a hyphen and the "
        "queue's name.",
        example="ce.example.org:2119/jobmanager-slurm-short",
    )
    run_windows: tuple[WindowText, ...] = setting(
        (),
        "When the queue dispatches. Outside these windows it is published as not dispatching.",
        example="['20:00-06:00', 'Fri 19:00-Mon 08:30 Europe/Rome']",
    )
    architecture: tuple[Word, ...] = setting((), "Replaces what the nodes say.", example="x86_64")
    operating_system: tuple[Name, ...] = setting(
        (), "Replaces what the nodes say.", example="AlmaLinux 9"
    )
    priority: Optional[int] = setting(None, "Replaces the queue's priority.", example="10")
    max_wall_time: Optional[Duration] = setting(
        None, "Replaces the wall-clock limit.", example="12:00:00"
    )
    max_cpu_time: Optional[Duration] = setting(None, "Replaces the CPU-time limit.", example="2d")
    max_running_jobs: Optional[Count] = setting(
        None, "Replaces the limit on running jobs.", example="500"
    )
    max_total_jobs: Optional[Count] = setting(
        None, "Replaces the limit on running and waiting jobs together.", example="2000"
    )
    max_memory: Optional[Megabytes] = setting(None, "Replaces the memory limit.", example="64GB")
    offer: Optional[bool] = setting(
        None,
        "False watches the queue without offering it to the grid. By default all are offered "
        "but those that the batch system hides.",
        example="false",
    )
    benchmark: BenchmarkSettings = setting(BenchmarkSettings, "Replaces glue.benchmark.")
    cpu_model: Optional[Name] = setting(None, "The nodes' processor.", example="AMD EPYC 9654")
    cpus_per_socket: Optional[Count] = setting(
        None, "The CPUs of one processor. By default what the nodes say.", example="96"
    )
    swap: Optional[Megabytes] = setting(
        None, "The swap space that jobs may use on a node. By default none.", example="8GB"
    )


@frozen
class JobManagerSettings:
    provider: Optional[ProviderName] = setting(
        None,
        f"{', '.join(built_in())} or a plugin's name. By default the one whose commands answer.",
        example="slurm",
    )
    name: Optional[Name] = setting(
        None, "By default jobmanager-<provider>.", example="jobmanager-slurm"
    )
    contact: Optional[Name] = setting(
        None,
        "Where grid jobs are submitted. By default it follows from glue.endpoint_url.",
        example="ce.example.org:2119/jobmanager-slurm",
    )
    gram_version: Optional[Name] = setting(None, "The gateway's GRAM version.", example="1.10")
    cluster: Optional[Name] = setting(
        None,
        "The cluster's name in the history. By default the batch system's own name for it.",
        example="redfin",
    )
    path: tuple[Path, ...] = setting(
        (), "Folders to search for the batch commands, before PATH.", example="/opt/slurm/bin"
    )
    environment: dict[str, str] = setting(
        dict,
        "Variables that the batch commands need and cron does not set. "
        "With a prefix they travel as arguments, which ps shows.",
        example="{SLURM_CONF: /etc/slurm/slurm.conf}",
    )
    prefix: Optional[CommandLine] = setting(
        None, "A command to put before every batch command.", example="ssh -oBatchMode=yes head"
    )
    prefix_uses_shell: Optional[bool] = setting(
        None,
        "Whether the prefix hands the command to a shell, so that it needs quoting. "
        "By default true for ssh, gsissh and rsh.",
        example="true",
    )
    timeout: Timeout = setting(45, "How long to wait for one batch command.")
    max_output: Megabytes = setting(1024, "The most that one batch command may print.")
    timezone: Optional[Zone] = setting(
        None, "The batch system's time zone. By default this machine's.", example="Europe/Rome"
    )
    queues: dict[str, QueueSettings] = setting(
        dict, "Overrides by queue name. A name may hold `*`; later matches win."
    )
    # The providers' own settings. In the file, each has its provider's name as its key.
    provider_sections: tuple[object, ...] = field(default=(), metadata={"by_provider": True})
    options: dict[str, str] = setting(dict, "For a plugin's provider.", example="{pool: main}")
    max_lost_percent: Count = setting(
        10, "doctor warns where more of the CPUs are on nodes that are down, draining or offline."
    )

    def __post_init__(self) -> None:
        if self.max_lost_percent > 100:
            raise ValueError("max_lost_percent: expected a number from 0 to 100")
        if wrong := [name for name in self.environment if not name.isidentifier()]:
            raise ValueError(f"environment: {wrong[0]!r} is not the name of a variable")

    def overrides_of(self, queue_name: str) -> list[QueueSettings]:
        """Those that apply to a queue. Later ones win."""
        return [one for pattern, one in self.queues.items() if matches(pattern, queue_name)]

    def benchmark_of(self, queue_name: str) -> Optional[BenchmarkSettings]:
        given = (one.benchmark for one in reversed(self.overrides_of(queue_name)))
        return next((one for one in given if one != BenchmarkSettings()), None)

    def section(self, kind: type[_Section]) -> _Section:
        """A provider's own settings, given its `settings_class`: the file's, or the defaults."""
        return (
            next((one for one in self.provider_sections if isinstance(one, kind)), None) or kind()
        )
