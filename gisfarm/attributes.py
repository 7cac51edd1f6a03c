"""The table of the farm schema: every kind of entry, and its attributes.

The LDAP schema, slapd's access rules, the reader, the tables, JSON, CSV, the pages, the names in
`match` and the reference all follow from it. A row's value comes from the kind's template.

Numbers become OIDs, and keys are those of JSON and CSV. Both are promised for good. A new row takes
the next number above all others, which also makes it the last column.
"""

from __future__ import annotations

from functools import cached_property
from typing import Literal, NamedTuple

from gisfarm.frozen import frozen

Syntax = Literal["text", "opaque", "integer", "seconds", "megabytes", "time", "boolean"]
NUMBERS: tuple[Syntax, ...] = ("integer", "seconds", "megabytes")
Privacy = Literal["public", "personal", "testable"]


class Attribute(NamedTuple):
    number: int
    name: str
    syntax: Syntax
    key: str
    # For a page.
    label: str
    meaning: str
    multiple: bool = False
    # Anonymous readers cannot see a personal attribute, and can only test a testable one.
    privacy: Privacy = "public"
    # The server finds its values without reading every entry (slapd's `index` line).
    searchable: bool = False
    # Absent, it means that there is no limit, and not that it is unknown.
    is_limit: bool = False
    # It can be huge, so it is read only on request, and is no column.
    is_bulky: bool = False
    # Between the values in a cell of CSV.
    separator: str = "; "


@frozen
class Kind:
    """An LDAP object class."""

    number: int
    name: str
    noun: str
    meaning: str
    naming: Attribute
    optional: tuple[Attribute, ...] = ()
    # Columns that it takes from the entries above it.
    inherited: tuple[Attribute, ...] = ()
    # The keys of the first columns. The others follow by number.
    leading: str = ""
    # The keys that a plain table has room for.
    brief: str = ""
    # Anonymous readers see no such entry, nor does a dashboard's plain list without personal data.
    is_private: bool = False

    @property
    def plural(self) -> str:
        return f"{self.noun}s"

    @property
    def attributes(self) -> tuple[Attribute, ...]:
        return (self.naming, *self.optional)

    @cached_property
    def columns(self) -> dict[str, Attribute]:
        """By key, in the order of JSON and CSV."""
        ordered = (*self.inherited, self.naming, *sorted(self.optional))
        by_key = {one.key: one for one in ordered if not one.is_bulky}
        return {key: by_key[key] for key in (*self.leading.split(), *by_key)}


# fmt: off
_SITE = Attribute(1, "farmSiteName", "text", "site", "Site", "Name of the site")
_JOBMANAGER = Attribute(2, "farmJobManagerID", "text", "jobmanager", "Jobmanager",
                        "Host name, a slash and the jobmanager name")
_QUEUE = Attribute(30, "farmQueueName", "text", "queue", "Queue", "Name of the queue",
                   searchable=True)
_CONTACT = Attribute(5, "farmContactString", "text", "contact", "Contact",
                     "Where grid jobs are submitted")
_COLLECTED_AT = Attribute(9, "farmCollectedAt", "time", "collected_at", "Collected",
                          "When the batch system last answered")
_VALID_UNTIL = Attribute(10, "farmValidUntil", "time", "valid_until", "Valid until",
                         "When the data ceases to be trustworthy")
_HEALTH = Attribute(11, "farmHealth", "text", "health", "Health",
                    "ok, degraded (incomplete) or stale (old)")
COUNTS = (
    Attribute(20, "farmTotalCPUs", "integer", "total_cpus", "CPUs",
              "CPUs, or slots, on nodes that can take work"),
    Attribute(21, "farmFreeCPUs", "integer", "free_cpus", "Free CPUs",
              "Those CPUs that an ordinary new job could be given now"),
    Attribute(101, "farmUsedCPUs", "integer", "used_cpus", "CPUs in use",
              "CPUs that jobs hold, on draining nodes too"),
    Attribute(22, "farmTotalGPUs", "integer", "total_gpus", "GPUs",
              "GPUs on nodes that can take work"),
    Attribute(23, "farmFreeGPUs", "integer", "free_gpus", "Free GPUs",
              "Those GPUs that an ordinary new job could be given now"),
    Attribute(24, "farmTotalJobs", "integer", "total_jobs", "Jobs",
              "Unfinished jobs, in any state"),
    Attribute(25, "farmRunningJobs", "integer", "running_jobs", "Running",
              "Jobs that run or are exiting"),
    Attribute(26, "farmIdleJobs", "integer", "idle_jobs", "Idle",
              "Jobs that wait for the scheduler"),
    Attribute(27, "farmHeldJobs", "integer", "held_jobs", "Held",
              "Jobs on hold, or waiting for a dependency or a date"),
    Attribute(28, "farmSuspendedJobs", "integer", "suspended_jobs", "Suspended",
              "Jobs that started and were suspended"),
    Attribute(139, "farmTotalNodes", "integer", "total_nodes", "Nodes", "Nodes, in any state"),
    Attribute(140, "farmUsableNodes", "integer", "usable_nodes", "Nodes that can take work",
              "Nodes that can take work"),
    Attribute(141, "farmLostCPUs", "integer", "lost_cpus", "Lost CPUs",
              "CPUs on nodes that are down, draining, offline or in an unknown state"),
)
_GPUS = Attribute(135, "farmGPUs", "integer", "gpus", "GPUs", "GPUs that the job has or asks for")
_GPU_MODELS = (
    Attribute(136, "farmGPUModel", "text", "gpu_models", "GPU models",
              "Model of GPU, as the batch system names it", multiple=True),
    Attribute(137, "farmGPUGroup", "text", "gpu_groups", "GPUs by model",
              "GPUs of one model, such as: 8 x a100, 3 free", multiple=True),
)

SITE = Kind(1, "farmSite", "site", "A site", _SITE)

JOBMANAGER = Kind(
    2, "farmJobManager", "jobmanager", "The front end of one batch system", _JOBMANAGER,
    (
        Attribute(3, "farmHostName", "text", "host", "Host", "Host name of the front end"),
        Attribute(4, "farmJobManagerName", "text", "name", "Name",
                  "By default jobmanager- and the type of the batch system"),
        _CONTACT,
        Attribute(6, "farmLRMSType", "text", "lrms_type", "Batch system",
                  "The name of the provider that reads the batch system"),
        Attribute(7, "farmLRMSVersion", "text", "lrms_version", "Version",
                  "Version of the batch system"),
        Attribute(8, "farmGRAMVersion", "text", "gram_version", "GRAM version",
                  "GRAM version of the gateway"),
        Attribute(13, "farmClusterName", "text", "cluster", "Cluster",
                  "Name of the cluster in the job history"),
        Attribute(113, "farmInboundNetwork", "boolean", "inbound_network", "Inbound network",
                  "Whether the nodes can be reached from outside"),
        Attribute(114, "farmOutboundNetwork", "boolean", "outbound_network", "Outbound network",
                  "Whether the nodes can connect to the outside"),
        *COUNTS,
        *_GPU_MODELS,
        Attribute(142, "farmNodeStateCount", "text", "node_states", "Nodes by state",
                  "Nodes in one state, such as: 2 down", multiple=True),
        _COLLECTED_AT,
        _VALID_UNTIL,
        _HEALTH,
        Attribute(150, "farmReservationCount", "integer", "reservation_count", "Reservations",
                  "Reservations and downtimes; absent where the batch system's are unknown"),
        Attribute(12, "farmHealthInfo", "text", "health_info", "Trouble",
                  "Why the health is not ok", multiple=True),
    ),
    inherited=(_SITE,),
    brief="site jobmanager health used_cpus free_cpus total_cpus running_jobs idle_jobs",
)

QUEUE = Kind(
    3, "farmQueue", "queue", "A queue or partition", _QUEUE,
    (
        Attribute(31, "farmQueueStatus", "text", "status", "Status",
                  "production, queueing, draining, closed or unknown", searchable=True),
        Attribute(102, "farmQueueStatusInfo", "text", "status_info", "Why not in production",
                  "Why the queue is not in production"),
        *COUNTS,
        *_GPU_MODELS,
        Attribute(37, "farmMaxWallClockTime", "seconds", "max_wall_seconds", "Wall-clock time",
                  "Limit on the wall-clock time of a job, seconds", is_limit=True),
        Attribute(36, "farmMaxCPUTime", "seconds", "max_cpu_seconds", "CPU time",
                  "Limit on the CPU time of a job, seconds", is_limit=True),
        Attribute(38, "farmMaxMemoryMB", "megabytes", "max_memory_mb", "Memory",
                  "Limit on the memory of a job, MiB", is_limit=True),
        Attribute(34, "farmMaxRunningJobs", "integer", "max_running_jobs", "Running jobs",
                  "Limit on running jobs", is_limit=True),
        Attribute(35, "farmMaxTotalJobs", "integer", "max_total_jobs", "All jobs",
                  "Limit on running and waiting jobs", is_limit=True),
        Attribute(104, "farmMaxJobCPUs", "integer", "max_job_cpus", "Most CPUs of a job",
                  "The most CPUs that one job can get, by the limits and the nodes together"),
        Attribute(105, "farmMaxJobGPUs", "integer", "max_job_gpus", "Most GPUs of a job",
                  "The most GPUs that one job can get, likewise"),
        Attribute(106, "farmMaxJobNodes", "integer", "max_job_nodes", "Most nodes of a job",
                  "Limit on the nodes of a job"),
        Attribute(107, "farmMaxCPUsPerNode", "integer", "max_cpus_per_node", "Most CPUs on a node",
                  "Limit on the CPUs that a job gets on one node"),
        Attribute(108, "farmMinJobCPUs", "integer", "min_job_cpus", "Fewest CPUs of a job",
                  "A job that asks for fewer CPUs is refused"),
        Attribute(109, "farmMinJobGPUs", "integer", "min_job_gpus", "Fewest GPUs of a job",
                  "A job that asks for fewer GPUs is refused"),
        Attribute(110, "farmMinWallClockTime", "seconds", "min_wall_seconds", "Least time",
                  "A job that asks for less wall-clock time is refused, seconds"),
        Attribute(111, "farmMinMemoryMB", "megabytes", "min_memory_mb", "Least memory",
                  "A job that asks for less memory is refused, MiB"),
        Attribute(115, "farmRoute", "text", "routes", "Routes",
                  "What one destination of a routing queue takes, such as: cpus=2-12 gpus=0-0",
                  multiple=True),
        Attribute(39, "farmRunWindow", "text", "run_windows", "Run windows",
                  "When the queue dispatches", multiple=True),
        Attribute(40, "farmPriority", "integer", "priority", "Priority",
                  "On the scale of the batch system"),
        Attribute(103, "farmNodeCPUs", "integer", "node_cpus", "CPUs of a node",
                  "CPUs of the largest node that can take work"),
        Attribute(51, "farmNodeMemoryMB", "megabytes", "node_memory_mb", "Memory of a node",
                  "Memory of the largest node, MiB"),
        Attribute(112, "farmNodeGroup", "text", "node_groups", "Usable nodes",
                  "Usable nodes of one size, such as: 4 x 32 CPUs, 64000 MB, 2 GPUs",
                  multiple=True),
        Attribute(151, "farmBooking", "text", "bookings", "Booked",
                  "What reservations take from the queue, and when", multiple=True),
        Attribute(152, "farmDefaultWallClockTime", "seconds", "default_wall_seconds",
                  "Default time", "Wall-clock time of a job that states none, seconds"),
        Attribute(32, "farmArchitecture", "text", "architectures", "Architecture",
                  "Of the nodes", multiple=True),
        Attribute(33, "farmOperatingSystem", "text", "operating_systems", "Operating system",
                  "Of the nodes", multiple=True),
        Attribute(41, "farmRestricted", "boolean", "restricted", "Restricted",
                  "TRUE where not everyone may submit"),
        Attribute(42, "farmAuthorizedUser", "opaque", "authorized_subjects", "Subjects",
                  "Certificate subject that may submit",
                  multiple=True, privacy="testable", is_bulky=True),
        Attribute(50, "farmAuthorizedUserCount", "integer", "subject_count", "Subjects admitted",
                  "Number of subjects that may submit, also where they are withheld"),
        Attribute(43, "farmAuthorizedVO", "text", "authorized_vos", "VOs admitted",
                  "Virtual organization that may submit",
                  multiple=True, searchable=True, separator=" "),
        Attribute(44, "farmScratchPath", "text", "scratch_path", "Scratch area",
                  "Path of the scratch area"),
        Attribute(45, "farmScratchFreeMB", "megabytes", "scratch_free_mb", "Free scratch space",
                  "Free space in the scratch area, MiB"),
        Attribute(46, "farmCloseStorageElement", "text", "close_storage_elements", "Close storage",
                  "Storage near the nodes", multiple=True),
        Attribute(47, "farmApplicationEnvironment", "text", "application_environments", "Software",
                  "Software that jobs can use", multiple=True),
        Attribute(48, "farmEstimatedWait", "seconds", "estimated_wait_seconds", "Likely wait",
                  "Median wait of a new job, seconds"),
        Attribute(49, "farmWorstWait", "seconds", "worst_wait_seconds", "Wait at worst",
                  "Wait that 95% of new jobs should stay within, seconds"),
        Attribute(180, "farmWaitTable", "text", "wait_table", "Waits by size",
                  "Waits of a job by its size: gpus=0-0 cpus=2-4 time=0-1800 median=0 bound=600",
                  multiple=True),
        Attribute(181, "farmWaitScore", "text", "wait_scores", "Within the bound",
                  "Jobs of a day that started within their bound: 2027-03-10: 96 of 100",
                  multiple=True),
        Attribute(166, "farmOffered", "boolean", "offered", "Offered to the grid",
                  "FALSE where the queue is only watched, and so has no contact"),
        Attribute(167, "farmCEID", "text", "ce_id", "CE id",
                  "Its id in GLUE 1.3, where that is not its contact"),
        _CONTACT,
        _VALID_UNTIL,
    ),
    inherited=(_SITE, _JOBMANAGER, _HEALTH, _COLLECTED_AT),
    leading="""
        site jobmanager queue status contact total_cpus free_cpus total_gpus free_gpus total_jobs
        running_jobs idle_jobs held_jobs suspended_jobs max_running_jobs max_total_jobs
        max_wall_seconds max_cpu_seconds max_memory_mb priority estimated_wait_seconds
        worst_wait_seconds authorized_vos restricted health collected_at valid_until
    """,
)

JOB = Kind(
    4, "farmJob", "job", "An unfinished job or array task",
    Attribute(60, "farmLocalJobID", "text", "id", "Job",
              "The id as the batch system prints it in full", searchable=True),
    (
        Attribute(61, "farmJobState", "text", "state", "State",
                  "running, idle, held, suspended or unknown", searchable=True),
        Attribute(62, "farmJobQueue", "text", "queues", "Queues",
                  "Every queue that the job is in", multiple=True, separator=" "),
        Attribute(63, "farmJobName", "text", "name", "Name",
                  "As its owner gave it", privacy="personal"),
        Attribute(64, "farmLocalUser", "text", "user", "User",
                  "Local account of the owner", privacy="personal", searchable=True),
        Attribute(65, "farmGridUser", "text", "grid_user", "Subject",
                  "Certificate subject of the owner", privacy="personal", searchable=True),
        Attribute(66, "farmGridJobID", "text", "grid_job_id", "Grid job id",
                  "Id at the grid gateway", privacy="personal", searchable=True),
        Attribute(67, "farmJDL", "text", "description", "Description",
                  "The description as submitted", privacy="personal", is_bulky=True),
        Attribute(68, "farmCPUs", "integer", "cpus", "CPUs", "CPUs that the job has or asks for"),
        _GPUS,
        Attribute(69, "farmPendingReason", "text", "pending_reason", "Why pending",
                  "Why the job has not started"),
        Attribute(190, "farmPendingDetail", "text", "pending_detail", "Whole reason",
                  "The whole reason, where farmPendingReason omits names", privacy="personal"),
        Attribute(70, "farmSubmitTime", "time", "submit_time", "Submitted",
                  "When the job was submitted"),
        Attribute(71, "farmStartTime", "time", "start_time", "Started", "When the job started"),
        Attribute(182, "farmExpectedStart", "time", "expected_start", "Expected start",
                  "When an idle job is likely to start"),
        Attribute(183, "farmLatestStart", "time", "latest_start", "Start at worst",
                  "The time by which 95% of such jobs should have started"),
        Attribute(184, "farmExpectedStartSource", "text", "expected_start_source", "Expected by",
                  "plan (the batch system's own) or estimate (from past waits)"),
        Attribute(72, "farmWallClockTime", "seconds", "wall_seconds", "Ran",
                  "Seconds run so far; may lag by a minute or 5%, whichever is more"),
        Attribute(73, "farmExecHost", "text", "hosts", "Nodes",
                  "A node that the job runs on", multiple=True, separator=" "),
        Attribute(165, "farmVO", "text", "vo", "VO", "Virtual organization that the job runs for"),
    ),
    inherited=(_SITE, _JOBMANAGER, _QUEUE),
    leading="""
        site jobmanager id state queue queues user name cpus pending_reason submit_time start_time
        wall_seconds hosts grid_job_id grid_user
    """,
)

NODE = Kind(
    5, "farmNode", "node", "An execution host",
    Attribute(130, "farmNodeName", "text", "name", "Node", "Name of the node"),
    (
        Attribute(131, "farmNodeState", "text", "state", "State",
                  "idle, busy, reserved, asleep, draining, offline, down or unknown"),
        Attribute(138, "farmNodeUsable", "boolean", "usable", "Usable",
                  "Whether the node can take work"),
        Attribute(132, "farmNodeReason", "text", "reason", "Reason",
                  "Why it is in its state, in the words of an admin or the batch system",
                  privacy="personal"),
        Attribute(133, "farmNodeSince", "time", "since", "Since",
                  "When it entered its state, or else when gisfarm first saw it so"),
        Attribute(134, "farmNodeQueue", "text", "queues", "Queues",
                  "Every queue that may use the node", multiple=True, separator=" "),
        JOB.columns["cpus"]._replace(meaning="CPUs, or slots, that the node has"),
        QUEUE.columns["used_cpus"]._replace(meaning="CPUs that jobs hold"),
        QUEUE.columns["free_cpus"],
        QUEUE.columns["node_memory_mb"]._replace(
            key="memory_mb", label="Memory", meaning="Memory of the node, MiB"),
        _GPUS._replace(meaning="GPUs that the node has"),
        QUEUE.columns["free_gpus"],
        *_GPU_MODELS,
        QUEUE.columns["architectures"]._replace(meaning="Of the node"),
        QUEUE.columns["operating_systems"]._replace(meaning="Of the node"),
    ),
    inherited=(_SITE, _JOBMANAGER),
    leading="""
        site jobmanager name state usable reason since queues cpus used_cpus free_cpus memory_mb
        gpus free_gpus gpu_models gpu_groups
    """,
    is_private=True,
)

RESERVATION = Kind(
    6, "farmReservation", "reservation", "A reservation or downtime, active or to come",
    Attribute(153, "farmReservationName", "text", "name", "Name",
              "Its name, or a stand-in where that would give someone away"),
    (
        Attribute(154, "farmReservationKind", "text", "kind", "Kind", "maintenance or reserved"),
        JOB.columns["start_time"]._replace(key="start", label="Start", meaning="When it starts"),
        Attribute(155, "farmEndTime", "time", "end", "End", "When it ends; absent if never"),
        JOB.columns["cpus"]._replace(meaning="CPUs that it holds"),
        Attribute(156, "farmReservationQueue", "text", "queues", "Queues",
                  "Every queue that it touches", multiple=True, separator=" "),
        Attribute(157, "farmWholeFarm", "boolean", "whole_farm", "Whole farm",
                  "Whether it leaves other jobs nowhere to run"),
        Attribute(158, "farmRecurrence", "text", "recurrence", "Repeats",
                  "Such as: every week (Europe/Rome); or floating, where its start stays ahead"),
        Attribute(159, "farmReservedNodeCount", "integer", "node_count", "Nodes held",
                  "Nodes that it holds, wholly or in part"),
        Attribute(160, "farmReservationInfo", "text", "reason", "Reason",
                  "The reason of a downtime that the site declares"),
        Attribute(161, "farmReservationLocalName", "text", "local_name", "Own name",
                  "Its name in the batch system, where it has a stand-in", privacy="personal"),
        Attribute(162, "farmReservedFor", "text", "reserved_for", "For",
                  "A user, group or account that may use it",
                  multiple=True, privacy="personal", separator=" "),
        Attribute(163, "farmReservedNodes", "text", "nodes", "Nodes",
                  "Its nodes, as a host list", privacy="personal"),
    ),
    inherited=(_SITE, _JOBMANAGER),
    leading="site jobmanager name kind start end cpus queues",
)
# fmt: on

# Further kinds, directly below a jobmanager. For the noun `rack`, each of `Farm.racks` is rendered
# by farm/rack.ldif.j2, and `gisfarm racks`, /racks and /api/racks list them. Such a kind inherits
# the site and the jobmanager.
FARM_PARTS: tuple[Kind, ...] = (RESERVATION,)

KINDS = (SITE, JOBMANAGER, QUEUE, JOB, NODE, *FARM_PARTS)
# The kinds whose command and page are made from this table alone, by their plural.
LISTED_KINDS = {kind.plural: kind for kind in (JOBMANAGER, *FARM_PARTS) if kind is not RESERVATION}
# A kind may give an attribute of an earlier kind its own key and words.
_BY_NAME = {one.name: one for kind in reversed(KINDS) for one in kind.attributes}
ATTRIBUTES = tuple(sorted(_BY_NAME.values()))
